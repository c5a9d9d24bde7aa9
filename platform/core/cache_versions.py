"""Tells each process when what it remembers of the database may no longer be true.

Writes are noticed in the SQL itself, so that none slips past: not `QuerySet.update()`, a bulk insert or a cascade.
A process that dies between its commit and the stamp leaves others behind, so whoever remembers also sets a time limit.
"""

import re
import secrets
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from functools import lru_cache
from itertools import count
from typing import Any

from django.db import IntegrityError
from django.db.backends.base.base import BaseDatabaseWrapper

from resources.models import CacheVersion


class Topic(StrEnum):
    SITE = "site"  # What administrators and managers set.
    WORK = "work"  # What becomes of jobs. Not their submission, which the highest id tells at no cost.


_TABLES = {  # Each also stands for the tables whose names begin with it.
    Topic.SITE: (
        *("accounts_user", "accounts_project", "accounts_membership", "accounts_secret"),
        *("resources_installation", "resources_cluster", "resources_devicetype", "reservations_reservation"),
        *("quotas_project", "quotas_memberquota", "quotas_quotaraise"),
        *("jobs_projectpolicy", "jobs_volume", "jobs_image"),
    ),
    Topic.WORK: ("jobs_job", "jobs_obstacle", "quotas_allocation"),
}
_WRITE = re.compile(r"(?:INSERT(?: OR IGNORE| IGNORE)? INTO|UPDATE|DELETE(?: FROM)?) .(\w+)")
_OF_NO_ACCOUNT = re.compile(r"INSERT INTO .jobs_job|UPDATE \S+ SET .(last_login|reasons). = %s( WHERE|$)")

_counter = count(1)
_written_here = dict.fromkeys(Topic, 0)


def local_write_count(topic: Topic) -> int:
    """Changes with each write by this process, also one that is not committed yet."""
    return _written_here[topic]


def watch_writes(*, connection: BaseDatabaseWrapper, **signal: Any) -> None:
    if _notice not in connection.execute_wrappers:
        connection.execute_wrappers.insert(0, _notice)  # Django takes temporary ones off the other end.


def _notice(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: dict[str, Any]) -> Any:
    result = execute(sql, params, many, context)
    topic = None if sql.startswith("SELECT") else _topic_of(sql[:120])
    if topic and (context["cursor"].rowcount or sql.startswith("INSERT")):
        _written_here[topic] = next(_counter)
        connection, stamp = context["connection"], _STAMPERS[topic]
        if all(waiting is not stamp for _, waiting, _ in connection.run_on_commit):
            connection.on_commit(stamp, robust=True)
    return result


@lru_cache(maxsize=1024)
def _topic_of(beginning: str) -> Topic | None:
    write = _WRITE.match(beginning)
    if write is None or _OF_NO_ACCOUNT.match(beginning):
        return None
    return next((topic for topic, tables in _TABLES.items() if write[1].startswith(tables)), None)


def _stamper(topic: Topic) -> Callable[[], None]:
    def stamp() -> None:
        token = secrets.token_hex(8)
        # No transaction may begin here: on SQLite, an insert whose reply is still unread may be under way.
        while not CacheVersion.objects.filter(topic=topic).update(token=token):
            with suppress(IntegrityError):
                CacheVersion.objects.create(topic=topic)

    return stamp


_STAMPERS = {topic: _stamper(topic) for topic in Topic}
