"""Guards against what a restored database does not know.

Tokens, sessions and password links may have been revoked after the backup. Ids may have been given out, and must not be
given out again, because objects and folders are named after them.
"""

import secrets
from collections.abc import Iterable

from django.contrib.sessions.models import Session
from django.db import connection
from django.db.models import Max, Model

from accounts.models import Token, User

IDS_TO_SKIP = 100_000


def credentials_suspend() -> None:
    """Ends sessions and password links. Tokens are harder to replace, so they are only suspended."""
    Token.objects.active().update(suspended=True)
    Session.objects.all().delete()
    # Links are signed with the epoch. Raising it by one could reach a value that was in use after the backup.
    User.objects.update(session_epoch=2**20 + secrets.randbelow(2**30))


def ids_skip(model: type[Model], *, seen: Iterable[str], count: int) -> int:
    """Skips `count` ids after the highest that is stored or `seen`, and returns the next. On MySQL it commits."""
    stored = model._default_manager.aggregate(highest=Max("pk"))["highest"] or 0
    last = max([stored, *(int(text) for text in seen if text.isdecimal() and len(text) < 16)]) + count
    table = model._meta.db_table
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [table])
            cursor.execute("INSERT INTO sqlite_sequence (name, seq) VALUES (%s, %s)", [table, last])
        else:
            cursor.execute(f"ALTER TABLE {connection.ops.quote_name(table)} AUTO_INCREMENT = {last + 1}")
    return int(last) + 1
