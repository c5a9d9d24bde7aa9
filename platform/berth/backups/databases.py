"""Copies the database while it is in use, and loads a copy, with each kind's own tools."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from django.core.management import CommandError
from django.db import connection

from accounts.models import User
from berth.backups.mysql_dumps import loadable_by_mysql
from resources.models import Cluster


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
