"""Checks what Berth itself runs on: the database, Redis, the log storage and the site's state."""

from collections.abc import Iterator

from django.conf import settings
from django.core.files.base import ContentFile
from django.db import DatabaseError, connection
from kombu import Connection

from accounts.models import User
from accounts.sign_in.identities import identities_without_groups
from berth.doctor import Finding, failed, ok, warning
from core.database import migrations_pending
from resources.installation import SharedStateError, log_storage, log_storage_check, secret_key_check, unusable_storage
from resources.models import Installation
from resources.pause import PauseCause, pause_cause

_PROBE = b"Written by berth-admin doctor, and safe to delete.\n"
RECONCILE = "To make a restored or copied database the real site's, stop any other and run `berth-admin reconcile`."


def check_database() -> Iterator[Finding]:
    try:
        pending = migrations_pending()
    except DatabaseError as error:
        fix = "Check that its server is up, and the host, user, password and database in DATABASE_URL."
        yield failed(f"The database does not answer: {error}", fix)
        return
    yield ok(f"{connection.display_name} {'.'.join(map(str, connection.get_database_version()))} answers")
    if pending:
        yield failed(f"The database lacks {pending} of the migrations", "Run `berth-admin migrate`.")


def check_redis() -> Iterator[Finding]:
    if not settings.REDIS_URL:
        yield ok("No REDIS_URL: `berth-admin serve` does the background work itself")
        return
    try:
        # Celery's own library reads the URL as the workers will.
        with Connection(settings.REDIS_URL, transport_options=settings.CELERY_BROKER_TRANSPORT_OPTIONS) as broker:
            broker.connect()
    except Exception as error:  # Each transport has errors of its own.
        yield failed(f"Redis does not answer: {error}", "Check that it is up, and the host and password in REDIS_URL.")
    else:
        yield ok("Redis answers")


def check_log_storage() -> Iterator[Finding]:
    try:
        storage = log_storage()
        name = storage.save("berth-doctor", ContentFile(_PROBE))
        with storage.open(name) as file:
            file.read()
        storage.delete(name)
    except Exception as error:
        unusable = unusable_storage(error)
        yield failed(unusable.problem, unusable.fix)
    else:
        yield ok("The log storage can be written, read and cleared")


def check_site() -> Iterator[Finding]:
    """Call this only if the database works."""
    if (cause := pause_cause()) == PauseCause.MOVED:
        fix = f"If it was only moved, run `berth-admin reconcile --exact`. {RECONCILE}"
        yield failed(
            f"Berth is paused: its database was last used at {Installation.objects.get().database_address}", fix
        )
    elif cause:
        fix = f"{RECONCILE} That ends all API tokens, unless you add --keep-tokens."
        yield failed("Berth is paused: its database was restored or copied, and is not reconciled", fix)
    if settings.BERTH_PRODUCTION:
        yield from _check_production()
    if not User.objects.filter(is_superuser=True, is_active=True).exists():
        yield warning("There is no administrator", "Run `berth-admin invite admin --admin`.")
    if names := sorted({identity.user.username for identity in identities_without_groups()}):
        yield warning(
            f"Users whose last sign-in came without their groups ({len(names)}): {', '.join(names[:10])}",
            "Check the settings for groups. If these users have no groups left, remove them from their projects.",
        )


def _check_production() -> Iterator[Finding]:
    installation = Installation.objects.first() or Installation()
    for what, proof, check in (
        ("secret key", installation.signed_key, secret_key_check),
        ("log storage", installation.log_marker, log_storage_check),
    ):
        try:
            check(installation)
        except SharedStateError as error:
            yield failed(error.problem, error.fix)
        else:
            yield ok(f"The {what} is the one that all processes share" if proof else f"No process has a {what} yet")
