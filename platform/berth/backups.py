"""A backup is a folder: the database, the generated secret key and the kept logs."""

import hashlib
import os
import re
import shutil
import sqlite3
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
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

from accounts.models import User
from berth.home import stored_secret_key
from resources.installation import secret_key_forget
from resources.models import Cluster

# Writes a backup's folder, and reads one back.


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


# Copies the database while it is in use, and loads a copy, with each kind's own tools.


def copy_name() -> str:
    return "database.sqlite3" if connection.vendor == "sqlite" else "database.sql"


def database_save(path: Path) -> None:
    """As it was at one moment. Writers are not held up."""
    if connection.vendor == "sqlite":
        connection.ensure_connection()
        with closing(sqlite3.connect(path)) as copy:
            connection.connection.backup(copy)
            copy.execute("PRAGMA journal_mode=DELETE")  # One file, which read-only storage can serve.
        return
    options = ["--single-transaction", "--hex-blob", "--no-tablespaces"]
    if not _is_mariadb():  # Otherwise MySQL's program adds the server's replication state, and loading that fails.
        options.append("--loose-set-gtid-purged=OFF")
    with path.open("wb") as sink, _client("mariadb-dump", "mysqldump", *options, stdout=subprocess.PIPE) as dump:
        assert dump.stdout
        sink.writelines(_for_this_server(dump.stdout))


def database_load(path: Path) -> None:
    """In place of whatever tables there are. If it fails, there are none."""
    if connection.vendor == "sqlite":
        connection.ensure_connection()
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as copy:
            copy.backup(connection.connection)
        return
    _drop_tables()
    try:
        with path.open("rb") as source, _client("mariadb", "mysql", stdin=subprocess.PIPE) as client:
            assert client.stdin
            with suppress(BrokenPipeError), client.stdin:  # It ends at its first error, and says why.
                client.stdin.writelines(_for_this_server(source))
    except BaseException:
        _drop_tables()
        raise


def is_unused() -> bool:
    """It may have its tables: deployments migrate before anything else."""
    tables = connection.introspection.table_names()
    return not any(model._meta.db_table in tables and model._default_manager.exists() for model in (User, Cluster))


def _drop_tables() -> None:
    with connection.constraint_checks_disabled(), connection.cursor() as cursor:
        for table in connection.introspection.table_names():
            cursor.execute(f"DROP TABLE {connection.ops.quote_name(table)}")


def _is_mariadb() -> bool:
    return bool(getattr(connection, "mysql_is_mariadb", False))


def _for_this_server(dump: Iterable[bytes]) -> Iterable[bytes]:
    return dump if _is_mariadb() else loadable_by_mysql(dump)


@contextmanager
def _client(
    mariadbs: str, mysqls: str, *options: str, stdin: int = subprocess.DEVNULL, stdout: int = subprocess.DEVNULL
) -> Iterator[subprocess.Popen[bytes]]:
    """MariaDB's programs serve MySQL too. The password goes through the environment, where `ps` does not show it."""
    programs = [mariadbs] if _is_mariadb() else [mysqls, mariadbs]
    if (program := next(filter(shutil.which, programs), None)) is None:
        raise CommandError(f"{programs[0]} is not on PATH. Install the database's client programs.")
    if (mode := connection.settings_dict["OPTIONS"].get("ssl_mode", "")).startswith("VERIFY"):
        # Django passes on only the certificates. `loose` lets each maker's program ignore the other's option.
        options = ("--loose-ssl-verify-server-cert", f"--loose-ssl-mode={mode}", *options)
    (_, *arguments), variables = connection.client.settings_to_cmd_args_env(connection.settings_dict, options)
    command, environment = [program, *arguments], {**os.environ, **(variables or {})}
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(command, env=environment, stdin=stdin, stdout=stdout, stderr=errors) as process:
            yield process
            process.wait()
        if process.returncode:
            errors.seek(0)
            raise CommandError(f"{program} failed: {errors.read().decode(errors='replace').strip()[-500:]}")


# Makes what MariaDB's dump program writes of a MySQL database loadable by MySQL.


_TABLE = re.compile(rb"CREATE TABLE (`\w+`)")
_GENERATED = re.compile(rb"  ((`\w+` .+?) GENERATED ALWAYS AS .+ STORED.*?)(,?)\n")
_ONLY_FOR_MARIADB = re.compile(rb"/\*M?!999999\\- ")  # MySQL's client takes it for an unknown command.


def loadable_by_mysql(lines: Iterable[bytes]) -> Iterator[bytes]:
    """The rows hold values for generated columns, which MySQL refuses. So those are plain until the rows are in.

    A value is never taken for such a line, since dumps escape newlines. A second pass changes nothing.
    """
    table, alterations = b"", []
    for line in lines:
        if created := _TABLE.match(line):
            table = created[1]
        elif column := _GENERATED.fullmatch(line):
            definition, plain, comma = column.groups()
            alterations.append(b"ALTER TABLE %s MODIFY %s;\n" % (table, definition))
            line = b"  %s%s\n" % (plain, comma)
        elif _ONLY_FOR_MARIADB.match(line):
            continue
        yield line
    yield from alterations
