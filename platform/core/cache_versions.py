"""Cache versions tell each process when what it has cached from the database may be out of date.

A model whose rows are cached derives from `VersionedModel` and names a `Topic`. Each write through the ORM then changes
that topic's version. Code that writes such a table with SQL of its own must call `record_write`. So must code that
writes a many-to-many field's `through` model directly, for which Django sends no signal.

A version has two parts, and a reader compares both: the token in `CacheVersion`, which is replaced after the commit,
and `local_write_count`. A process that dies between its commit and the new token leaves the others with old data, so
each cache also needs a time limit.
"""

import secrets
import threading
from collections.abc import Collection, Iterable
from contextlib import suppress
from enum import StrEnum
from itertools import count
from typing import Any, ClassVar, Self, TypeVar

from django.db import IntegrityError, models, transaction
from django.db.models.signals import m2m_changed, post_save
from django.dispatch import receiver

from core.database import without_flushing

M = TypeVar("M", bound=models.Model)


class Topic(StrEnum):
    SITE = "site"  # What administrators and managers set: members, limits, grants, clusters and device types.
    WORK = "work"  # What happens to jobs after their submission.


class CacheVersion(models.Model):
    topic = models.CharField(max_length=16, primary_key=True)
    token = models.CharField(max_length=16)

    class Meta:
        app_label = "resources"  # That app's migrations create the table.
        db_table = "resources_stamp"

    def __str__(self) -> str:
        return self.topic


class _WriteLog:
    """This process's writes to each topic."""

    def __init__(self) -> None:
        self.counts = dict.fromkeys(Topic, 0)
        self._counter = count(1)
        self._unannounced = threading.local()  # Each thread has its own connection, and so its own transaction.

    def add(self, topic: Topic) -> None:
        self.counts[topic] = next(self._counter)
        setattr(self._unannounced, topic, True)
        # Each write gets a hook of its own, because the rollback of a savepoint discards the hooks made inside it.
        transaction.on_commit(lambda: self._announce(topic), robust=True)

    def _announce(self, topic: Topic) -> None:
        """The first hook after a commit replaces the token. The others find nothing left to do."""
        if not getattr(self._unannounced, topic):
            return
        setattr(self._unannounced, topic, False)
        with without_flushing():  # A power failure empties the caches too.
            while not CacheVersion.objects.filter(topic=topic).update(token=secrets.token_hex(8)):
                with suppress(IntegrityError):  # Another process has created the row.
                    CacheVersion.objects.create(topic=topic)


_writes = _WriteLog()


def local_write_count(topic: Topic) -> int:
    """Returns a number that changes with each write by this process, even before that write is committed."""
    return _writes.counts[topic]


def record_change(topic: Topic) -> None:
    """Changes a topic's version, for a table in which only some writes concern the caches."""
    _writes.add(topic)


def get_topic(model: type[models.Model]) -> Topic | None:
    """The table behind a many-to-many field has the topic of the model that declares the field."""
    return getattr(model._meta.auto_created or model, "cache_topic", None)


def record_write(model: type[models.Model], *, inserted: bool = False, fields: Collection[str] | None = None) -> None:
    """Changes the version of the model's topic, if it has one. `fields` are those written, if not all were."""
    if (topic := get_topic(model)) is None:
        return
    if issubclass(model, VersionedModel):
        if inserted and not model.inserts_change_version:
            return
        if fields and model.uncached_fields.issuperset(fields):
            return
    _writes.add(topic)


def _record_deletion(model: type[models.Model], deleted: tuple[int, dict[str, int]]) -> tuple[int, dict[str, int]]:
    """Django reports the deleted rows by model, cascades included. Deletion signals would cost queries instead."""
    for label, rows in deleted[1].items():
        if rows:
            record_write(model._meta.apps.get_model(label))
    return deleted


class VersionedQuerySet(models.QuerySet[M]):
    def update(self, **values: Any) -> int:
        """Django also carries out `bulk_update` and SET_NULL through this method."""
        if rows := super().update(**values):
            record_write(self.model, fields=values)
        return rows

    def bulk_create(self, objs: Iterable[M], *args: Any, **options: Any) -> list[M]:
        if rows := super().bulk_create(objs, *args, **options):
            record_write(self.model, inserted=not options.get("update_conflicts"))
        return rows

    def delete(self) -> tuple[int, dict[str, int]]:
        return _record_deletion(self.model, super().delete())

    delete.queryset_only = True  # type: ignore[attr-defined]  # As in Django, a manager must not offer it.


class VersionedManager(models.Manager[M]):
    def get_queryset(self) -> VersionedQuerySet[M]:
        return VersionedQuerySet(self.model, using=self._db)


class VersionedModel(models.Model):
    """List it first among a model's bases. A manager that replaces `objects` must return a `VersionedQuerySet`."""

    # None is for a model that is not cached itself, but whose deletion cascades to one that is.
    cache_topic: ClassVar[Topic | None]
    # A write to only these fields leaves the version as it is.
    uncached_fields: ClassVar[frozenset[str]] = frozenset()
    # False is for a model whose readers notice new rows by themselves.
    inserts_change_version: ClassVar[bool] = True

    objects: ClassVar[models.Manager[Self]] = VersionedManager()

    class Meta:
        abstract = True
        base_manager_name = "objects"  # SET_NULL and related managers write through the base manager.

    def delete(self, *args: Any, **options: Any) -> tuple[int, dict[str, int]]:
        return _record_deletion(type(self), super().delete(*args, **options))


@receiver(post_save)
def _record_save(sender: type[models.Model], created: bool, update_fields: frozenset[str] | None, **_: Any) -> None:
    record_write(sender, inserted=created, fields=update_fields)


@receiver(m2m_changed)
def _record_link_change(sender: type[models.Model], action: str, pk_set: set[Any] | None, **_: Any) -> None:
    if action == "post_clear" or (action.startswith("post_") and pk_set):
        record_write(sender)
