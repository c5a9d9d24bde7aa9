"""Copies the database while it is in use, and loads a copy, with each kind's own tools."""

import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path
from typing import IO

from django.core.management import CommandError
from django.db import connection

from accounts.models import User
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
    with path.open("wb") as sink:
        _run_client(("mariadb-dump", "mysqldump"), "--single-transaction", "--hex-blob", "--no-tablespaces", sink=sink)


def database_load(path: Path) -> None:
    """In place of whatever tables there are. If it fails, there are none."""
    if connection.vendor == "sqlite":
        connection.ensure_connection()
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as copy:
            copy.backup(connection.connection)
        return
    _drop_tables()
    try:
        with path.open("rb") as source:
            _run_client(("mariadb", "mysql"), source=source)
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


def _run_client(
    programs: tuple[str, str], *options: str, source: IO[bytes] | None = None, sink: IO[bytes] | None = None
) -> None:
    """`programs` are MariaDB's and MySQL's. The password goes through the environment, where `ps` does not show it."""
    program = programs[0 if getattr(connection, "mysql_is_mariadb", False) else 1]
    if shutil.which(program) is None:
        raise CommandError(f"{program} is not on PATH. Install the database's client programs.")
    if (mode := connection.settings_dict["OPTIONS"].get("ssl_mode", "")).startswith("VERIFY"):
        # Django passes on only the certificates. `loose` lets each maker's program ignore the other's option.
        options = ("--loose-ssl-verify-server-cert", f"--loose-ssl-mode={mode}", *options)
    (_, *arguments), environment = connection.client.settings_to_cmd_args_env(connection.settings_dict, options)
    done = subprocess.run(
        [program, *arguments],
        env={**os.environ, **(environment or {})},
        stdin=source or subprocess.DEVNULL,
        stdout=sink or subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    if done.returncode:
        raise CommandError(f"{program} failed: {done.stderr.decode(errors='replace').strip()[-500:]}")
