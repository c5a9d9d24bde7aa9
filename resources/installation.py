"""Checks that every process has the same secret key and the same log storage.

The first process to start records a signature and a marker file's name in the database. Every later process must accept
that signature and find that file.
"""

import secrets

from django.conf import settings
from django.core import signing
from django.core.files.base import ContentFile
from django.core.files.storage import Storage, storages
from django.core.management import CommandError
from django.db import connection, transaction

from resources.models import Installation, installation_key

_MARKER_TEXT = b"Berth knows its log storage by this file. Keep it with the logs.\n"


class SharedStateError(CommandError):
    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(f"{problem} {fix}")
        self.problem, self.fix = problem, fix


def installation_join() -> None:
    """Checks this process's key and storage, and records them if it is the first. Raises SharedStateError."""
    key = installation_key()
    with transaction.atomic():
        installation = Installation.objects.select_for_update().get(key=key)
        secret_key_check(installation)
        log_storage_check(installation)
        secret_key_adopt()  # If a fallback key passed the check, the new key takes over.
        if not installation.log_marker:
            log_storage_adopt()


def secret_key_adopt() -> None:
    key = installation_key()
    Installation.objects.filter(key=key).update(signed_key=_signer().sign(key))


def secret_key_forget() -> None:
    """Clears the signature of a lost key. A migration that encrypts would otherwise refuse the new key."""
    if Installation._meta.db_table in connection.introspection.table_names():
        Installation.objects.update(signed_key="")


def log_storage_adopt() -> None:
    try:
        marker = log_storage().save(f"berth-marker-{secrets.token_hex(8)}", ContentFile(_MARKER_TEXT))
    except Exception as error:
        raise unusable_storage(error) from None
    Installation.objects.filter(key=installation_key()).update(log_marker=marker)


def secret_key_check(installation: Installation) -> None:
    try:
        if installation.signed_key:
            _signer().unsign(installation.signed_key)
    except signing.BadSignature:
        raise SharedStateError(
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
        raise SharedStateError(
            f"BERTH_LOG_STORAGE lacks {installation.log_marker}, so it is not the storage that the others use.",
            "Give every process the same volume or bucket. If it is lost, run `berth-admin adopt log-storage`.",
        )


def log_storage() -> Storage:
    """Returns a new storage object. A fork would inherit the open connections of the shared one."""
    return storages.create_storage(settings.STORAGES["logs"])


def unusable_storage(error: Exception) -> SharedStateError:
    return SharedStateError(
        f"BERTH_LOG_STORAGE cannot be used: {' '.join(str(error).split())}.",
        "Name a folder that this user may write, or a bucket, with the s3 extra and the AWS_ variables.",
    )


def _signer() -> signing.Signer:
    return signing.Signer(salt="berth.production")  # Signatures in existing databases depend on this salt.
