"""What the audit trail knows of a site's rows: who changed them, and what a file set before it had a record."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, fields
from datetime import datetime
from itertools import starmap
from typing import Any

from django.contrib.contenttypes.models import ContentType
from django.utils import timezone
from django.utils.translation import gettext as _

from berth.site.last_applied import Applier
from berth.site.tables import NAMED_BY, Name, StoredSite, Table, Values, column_defaults, owner_tables
from core.audit.models import Entry
from core.audit.origin import Source
from core.audit.selectors import change_lines
from core.parsing.documents import Item, Problem
from jobs.models import Volume
from quotas.models import ProjectCluster

UNKNOWN: Any = object()  # Equal to no value.
_CHART = "chart"  # The name that the Helm chart applies its file under. Before there were records, it gave none.


@dataclass(slots=True)
class Event:
    """An audit entry. The fields are its columns, and many of these load faster than as many models."""

    action: int
    object_id: int
    object_repr: str
    project_name: str
    changes: dict[str, Any]
    source: str
    actor_name: str
    additional_data: dict[str, str] | None
    timestamp: datetime

    @property
    def creates(self) -> bool:
        return bool(self.action == Entry.Action.CREATE)

    @property
    def deletes(self) -> bool:
        return bool(self.action == Entry.Action.DELETE)

    @property
    def is_automatic(self) -> bool:
        """Discovery or a sign-in filled these values in. Nobody chose them."""
        discovered = self.changes.get("declared") == [None, False]
        return self.source == Source.SIGN_IN or (self.creates and (self.source == Source.SERVER or discovered))

    @property
    def file(self) -> str | None:
        """The name of the applier that made it."""
        return (self.additional_data or {}).get("file")

    def renames(self, table: Table) -> bool:
        return self.action == Entry.Action.UPDATE and NAMED_BY[table][-1] in self.changes

    def label(self, table: Table) -> str:
        if table is Volume:
            return audit_label((self.project_name, self.object_repr))
        return self.project_name if table is ProjectCluster else self.object_repr


class History:
    """A table's entries are read in one query, when they are first needed."""

    def __init__(self, stored: StoredSite, applier: Applier) -> None:
        self._stored, self._applier = stored, applier
        self._tables: dict[Table, dict[int | str, list[Event]]] = {}

    def last(self, table: Table, name: Name, column: str = "") -> Event | None:
        """The newest entry about the row, or about that column of it."""
        events = reversed(self._events(table, name))
        any_column = column in ("", "further_clusters")
        return next((each for each in events if any_column or each.creates or column in each.changes), None)

    def removed_by_others(self, table: Table, name: Name) -> bool:
        """For a row that is not stored: whether someone deleted or renamed one of that name."""
        last = self.last(table, name)
        return last is not None and not self._is_own(last) and (last.deletes or last.renames(table))

    def deleted_by_caller(self, table: Table, name: Name) -> bool:
        """With `DELETE /site/{section}/{name}`, which is how a caller of `PUT /site` removes an entry."""
        last = None if owner_tables(table) or not self._applier.user else self.last(table, name)
        return last is not None and last.deletes and (last.source, last.actor_name) == (Source.API, self._applier.user)

    def base_of(self, table: Table, name: Name, column: str) -> Any:
        """For a column that the file gives and the record lacks. It is the stored value if nobody else chose that."""
        stored, last = self._stored.rows[table][name][column], self.last(table, name, column)
        if last is None or last.is_automatic or (last.creates and stored == column_defaults(table)[column]):
            return stored
        if table is ProjectCluster:  # Its entries are about single clusters, so they do not tell the row's values.
            return stored if self._is_own(last) else UNKNOWN
        return (self.own_values(table, name) or {}).get(column, UNKNOWN)

    def own_values(self, table: Table, name: Name) -> Values | None:
        """What the applier last wrote to the row. None if it wrote nothing."""
        values: Values | None = None
        for each in filter(self._is_own, self._events(table, name)):
            earlier = column_defaults(table) if each.creates else values or {}
            written = {column: new for column, (_old, new) in each.changes.items() if column in column_defaults(table)}
            if written.get("also_in"):
                written["also_in"] = self._stored.cluster_names(written["also_in"])
            values = None if each.deletes else earlier | written
        return values

    def set_before_records(self, table: Table, name: Name, column: str) -> bool:
        """Whether the applier set this value with a version of Berth that kept no record."""
        last = self.last(table, name, column)
        if last is None or last.is_automatic or not self._is_own_before_records(last):
            return False
        return bool(self.base_of(table, name, column) == self._stored.rows[table][name][column])

    def created_before_records(self, table: Table, name: Name) -> bool:
        """Whether the applier created the row, under this name, with a version of Berth that kept no record."""
        first = next(iter(self._events(table, name)), None)
        if first is None or not first.creates or not self._is_own_before_records(first):
            return False
        return first.label(table) == audit_label(name)

    def _is_own(self, event: Event) -> bool:
        return event.file == self._applier.name or self._is_own_before_records(event)

    def _is_own_before_records(self, event: Event) -> bool:
        is_earlier = event.source == Source.SITE_FILE and event.file is None
        return is_earlier and self._applier.file in ("", _CHART) and event.actor_name == self._applier.user

    def _events(self, table: Table, name: Name) -> list[Event]:
        """Oldest first. A stored row's are found by its id, which outlasts renaming, and others by name."""
        if table not in self._tables:
            self._tables[table] = _read(table)
        row = self._stored.models[table].get(name)
        return self._tables[table].get(row.pk if row else audit_label(name), [])


def audit_label(name: Name) -> str:
    """As the audit trail names a row."""
    return " / ".join(name)


def _read(table: Table) -> dict[int | str, list[Event]]:
    events: defaultdict[int | str, list[Event]] = defaultdict(list)
    entries = Entry.objects.filter(content_type=ContentType.objects.get_for_model(table)).order_by("pk")
    for event in starmap(Event, entries.values_list(*(each.name for each in fields(Event)))):
        label = event.label(table)
        events[event.object_id].append(event)
        events[label].append(event)
        if event.renames(table):
            old, new = event.changes[NAMED_BY[table][-1]]
            events[label.removesuffix(new) + old].append(event)
    return events


# An edit that a site file did not make, as a sentence: who changed what, when and where.


@dataclass
class Edit:
    item: Item  # The place in the file that says otherwise.
    table: Table
    name: Name
    event: Event | None  # None if the audit trail does not have it.
    columns: Collection[str] = ()  # Empty: the whole row.

    @property
    def remark(self) -> Problem:
        return Problem(self._sentence(), self.item.path, self.item.line)

    def _sentence(self) -> str:
        event, kind = self.event, self.table._meta.verbose_name
        if event is None:
            message = _("The %(kind)s %(name)s was changed, and the audit trail does not say by whom.")
            return message % {"kind": kind, "name": audit_label(self.name)}
        source = str(Source(event.source).label)
        if event.file and (file := event.file.partition("file:")[2]):
            source = f"{source} {file}"
        changes = {column: pair for column, pair in event.changes.items() if column in self.columns} or event.changes
        entry = Entry(action=event.action, changes=changes, content_type=ContentType.objects.get_for_model(self.table))
        parts = {
            "kind": kind,
            "name": event.object_repr,
            "who": f"{event.actor_name} ({source})" if event.actor_name else source,
            "when": f"{timezone.localtime(event.timestamp):%Y-%m-%d %H:%M %Z}",
            "values": "; ".join(change_lines(entry)),
        }
        if event.deletes:
            return _("%(who)s deleted the %(kind)s %(name)s on %(when)s.") % parts
        if event.creates and not self.columns:
            return _("%(who)s added the %(kind)s %(name)s on %(when)s.") % parts
        return _("%(who)s changed the %(kind)s %(name)s on %(when)s. %(values)s") % parts
