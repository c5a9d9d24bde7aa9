"""Writes a backup's folder, and reads one back."""

import hashlib
import os
import shutil
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec
from django.conf import settings
from django.core.files.storage import FileSystemStorage, storages
from django.core.management import CommandError
from django.db import connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.utils import timezone
from django.utils.crypto import salted_hmac

from berth.backups.databases import copy_name, database_load, database_save, is_unused
from berth.home import stored_secret_key
from berth.production import secret_key_forget

_CONTENTS, _KEY, _LOGS = "backup.json", "secret-key", "logs"


class Contents(msgspec.Struct):
    """Written last, so a folder without it is no backup."""

    taken_at: datetime
    database: str
    database_sha256: str
    migrations: list[tuple[str, str]]
    key_fingerprint: str
    has_key: bool
    has_logs: bool


def backup_write(folder: Path, *, with_logs: bool) -> Contents:
    if is_unused():
        raise CommandError("This database has no users and no clusters. Check BERTH_HOME and DATABASE_URL.")
    logs = _log_folder() if with_logs else None
    if logs and folder.resolve().is_relative_to(logs.resolve()):
        raise CommandError(f"{folder} is inside the log storage. Choose another place.")
    if folder.exists():
        raise CommandError(f"{folder} exists already. Name a new folder.")
    folder.mkdir(mode=0o700, parents=True)
    try:
        return _fill(folder, logs)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def backup_load(folder: Path, *, without_key: bool) -> Contents:
    """Checks everything before it changes anything."""
    contents = _read_contents(folder)
    if not is_unused():
        raise CommandError("This database is in use, and nothing was changed. Restore into a new, empty one.")
    key_fits = contents.key_fingerprint in map(_fingerprint, [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS])
    key_comes_back = not key_fits and contents.has_key and _uses_generated_key()
    if not (key_fits or key_comes_back or without_key):
        where = f"the key in {folder / _KEY}" if contents.has_key else "the key of that time"
        raise CommandError(
            f"The backup was taken with another secret key. Set BERTH_SECRET_KEY to {where}. "
            "If it is lost, pass --without-key: users' and webhooks' secrets must then be set again."
        )
    if key_comes_back:
        key = (folder / _KEY).read_bytes()
        own = settings.BERTH_HOME / _KEY
        shutil.copy2(own, own.with_name(f"{_KEY}.before-{timezone.now():%Y%m%d-%H%M%S}"))
        own.write_bytes(key)
        settings.SECRET_KEY = stored_secret_key(settings.BERTH_HOME)  # The migrations that follow may encrypt.
    if contents.has_logs and (logs := _log_folder()):
        _copy_missing(folder / _LOGS, logs)
    database_load(folder / contents.database)
    if not (key_fits or key_comes_back):
        secret_key_forget()
    return contents


def _fill(folder: Path, logs: Path | None) -> Contents:
    taken_at, copy = timezone.now(), folder / copy_name()
    migrations = sorted(MigrationRecorder(connection).applied_migrations())
    database_save(copy)
    if has_key := _uses_generated_key():
        shutil.copy2(settings.BERTH_HOME / _KEY, folder / _KEY)
    if logs:  # After the database, so that every file that it names is there.
        _copy_missing(logs, folder / _LOGS)
    fingerprint = _fingerprint(settings.SECRET_KEY)
    contents = Contents(taken_at, copy.name, _digest(copy), migrations, fingerprint, has_key, logs is not None)
    (folder / _CONTENTS).write_bytes(msgspec.json.encode(contents))
    return contents


def _read_contents(folder: Path) -> Contents:
    try:
        contents = msgspec.json.decode((folder / _CONTENTS).read_bytes(), type=Contents)
    except (OSError, msgspec.DecodeError) as error:
        raise CommandError(f"{folder} is not a whole backup: {error}") from None
    if contents.database != copy_name():
        raise CommandError("A backup of SQLite can be restored only to SQLite, and one of MariaDB or MySQL only there.")
    if _digest(folder / contents.database) != contents.database_sha256:
        raise CommandError(f"{folder / contents.database} is damaged: it is not what was written.")
    loader = MigrationLoader(None)
    if any(each[0] in loader.migrated_apps and each not in loader.graph.nodes for each in contents.migrations):
        raise CommandError("The backup is of a newer release of Berth. Restore it with that one.")
    return contents


def _copy_missing(source: Path, target: Path) -> None:
    """A log's file never changes, but may be deleted at any moment."""
    for place, _, names in os.walk(source, onerror=_raise_unless_gone):
        (there := target / Path(place).relative_to(source)).mkdir(parents=True, exist_ok=True)
        for name in names:
            original, copy = Path(place, name), there / name
            with suppress(FileNotFoundError):
                if not copy.exists() or copy.stat().st_size < original.stat().st_size:
                    shutil.copy2(original, copy)


def _raise_unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _log_folder() -> Path | None:
    storage = storages["logs"]
    return Path(storage.location) if isinstance(storage, FileSystemStorage) else None


def _uses_generated_key() -> bool:
    path = settings.BERTH_HOME / _KEY
    return not os.environ.get("BERTH_SECRET_KEY") and path.exists()


def _fingerprint(key: str | bytes) -> str:
    return salted_hmac("berth.backups", "fingerprint", secret=key, algorithm="sha256").hexdigest()[:16]


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
