"""Makes sure that every process has the same secret key and the same log storage.

The first process to start leaves a proof of each in the database, and every later one is held to it.
"""

import secrets
from typing import Any

from django.conf import settings
from django.core import signing
from django.core.files.base import ContentFile
from django.core.files.storage import Storage, storages
from django.db import DatabaseError, connection, transaction

from berth.settings.environment import refuse_to_start
from resources.models import Installation, installation_key

_MARKER_TEXT = b"Berth knows its log storage by this file. Keep it with the logs.\n"


class NotShared(Exception):
    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(f"{problem} {fix}")
        self.problem, self.fix = problem, fix


def require_shared_state(**signal_details: Any) -> None:
    """For the start of a web server or a worker."""
    if not settings.BERTH_PRODUCTION:
        return
    try:
        shared_state_join()
    except NotShared as error:
        refuse_to_start(str(error))
    except DatabaseError as error:
        refuse_to_start(f"the database cannot be used: {error}. Run `berth-admin doctor`.")
    finally:
        connection.close()  # A worker forks next.


def shared_state_join(*, adopt_key: bool = False, adopt_logs: bool = False) -> None:
    """What is adopted replaces the proof that the database holds."""
    installation_key()
    with transaction.atomic():
        installation = Installation.objects.select_for_update().get()
        if not adopt_key:
            secret_key_check(installation)
        installation.signed_key = _signer().sign(installation.key)  # After a change of key, by the new one.
        if adopt_logs or not installation.log_marker:
            installation.log_marker = _marker_write()
        elif not adopt_key:  # Both may be lost, and are adopted one by one.
            log_storage_check(installation)
        installation.save()


def secret_key_check(installation: Installation) -> None:
    try:
        if installation.signed_key:
            _signer().unsign(installation.signed_key)
    except signing.BadSignature:
        raise NotShared(
            "BERTH_SECRET_KEY is not the key that this database is used with.",
            "Give every process that key, or list it in BERTH_OLD_SECRET_KEYS. "
            "If it is lost, run `berth-admin adopt secret-key`.",
        ) from None


def log_storage_check(installation: Installation) -> None:
    try:
        found = not installation.log_marker or log_storage().exists(installation.log_marker)
    except Exception as error:  # Each storage has errors of its own.
        raise unusable_storage(error) from None
    if not found:
        raise NotShared(
            f"BERTH_LOG_STORAGE lacks {installation.log_marker}, so it is not the storage that the others use.",
            "Give every process the same volume or bucket. If it is lost, run `berth-admin adopt log-storage`.",
        )


def log_storage() -> Storage:
    """Not the process's own, whose open connections a fork would inherit."""
    return storages.create_storage(settings.STORAGES["logs"])


def unusable_storage(error: Exception) -> NotShared:
    return NotShared(
        f"BERTH_LOG_STORAGE cannot be used: {' '.join(str(error).split())}.",
        "Name a folder that this user may write, or a bucket, with the s3 extra and the AWS_ variables.",
    )


def _marker_write() -> str:
    try:
        return log_storage().save(f"berth-marker-{secrets.token_hex(8)}", ContentFile(_MARKER_TEXT))
    except Exception as error:
        raise unusable_storage(error) from None


def _signer() -> signing.Signer:
    return signing.Signer(salt=__name__)
