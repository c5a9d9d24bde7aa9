from collections.abc import Sequence

from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.models import Model


def migrations_pending() -> int:
    executor = MigrationExecutor(connection)
    return len(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def migrate_if_needed() -> None:
    """Quietly, so that commands whose output is data can call it too."""
    if migrations_pending():
        call_command("migrate", verbosity=0, interactive=False)


def insert_with_ids(rows: Sequence[Model]) -> None:
    """Rows of one model. MySQL, unlike MariaDB and SQLite, tells a new row's id only if it is inserted alone."""
    if rows and connection.features.can_return_rows_from_bulk_insert:
        type(rows[0])._default_manager.bulk_create(rows, batch_size=50)
    else:
        for row in rows:
            row.save(force_insert=True)
