"""What the tables in `sections.py` are made of. One key serves reading, writing, the difference and the export."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models
from django.utils.translation import gettext as _

from berth.site.tables import NAMED_BY, DesiredSite, ListIndex, Name, Table, Values
from core.api.serializers import unknown_key_message
from core.parsing.documents import Item
from core.parsing.fields import Choice, Flag, Kind, ListOf, Number, Text, Whole, mapping_of


@dataclass
class Entry:
    """The keys that the file gives for one thing, less those that are wrong."""

    item: Item
    values: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Place:
    """Where in a site a record's values are. Its keys may be columns of several tables, whose rows share the name."""

    index: ListIndex
    name: Name

    def values(self, table: Table) -> Values:
        return self.index.site.rows[table].get(self.name, {})

    def under(self, table: Table) -> "list[Place]":
        return [Place(self.index, name) for name in self.index.under(table, self.name)]


@dataclass(frozen=True)
class Key:
    name: str
    kind: Kind
    get: Callable[[Any], Any]  # The stored value, from the record's Place.
    # Notes what the file wants, given the record's name, the value (None if omitted) and its place in the file.
    put: Callable[[DesiredSite, Name, Any, Item], None] | None = None
    field: "models.Field[Any, Any] | None" = None  # For a value that is a column.
    required: bool = False
    kept: bool = False  # Removing it from the file leaves what is stored, where other keys go back to their default.


def column(name: str, attribute: Any, kind: Kind | None = None, *, required: bool = False, kept: bool = False) -> Key:
    """A key for a model's column, given as `Model.column`. Its default and checks are the column's."""
    field = attribute.field
    is_name = field.name in NAMED_BY[field.model]

    def get(place: Place) -> Any:
        return place.name[-1] if is_name else place.values(field.model).get(field.name)

    def put(wanted: DesiredSite, row_name: Name, value: Any, item: Item) -> None:
        if not is_name:
            wanted.row(field.model, row_name, item).set(field.name, value, item, kept=kept)

    return Key(name, kind or _kind_of(field), get, put, field=field, required=required, kept=kept)


def references(name: str, table: Table, attribute: str) -> Key:
    """A key for the names of other rows, in no particular order."""

    def put(wanted: DesiredSite, row_name: Name, names: list[str] | None, item: Item) -> None:
        wanted.row(table, row_name, item).set(attribute, None if names is None else sorted(set(names)), item)

    return Key(name, ListOf(Text()), lambda place: place.values(table)[attribute], put)


def section(name: str, table: Table, record: "Record") -> Key:
    """A key for the one row of `table` that a project may have."""

    def put(wanted: DesiredSite, project: Name, entry: Entry | None, item: Item) -> None:
        wanted.row(table, project, item)
        record.put(wanted, project, entry or Entry(item, {}))

    return Key(name, record, lambda place: place if place.values(table) else None, put)


def rows(name: str, table: Table, entries: "Entries", *, kept: bool = False, pruned: bool = True) -> Key:
    """A key for a list of rows. If it is `pruned`, an entry that is removed from the file is deleted."""

    def put(wanted: DesiredSite, owner: Name, given: list[Entry] | None, item: Item) -> None:
        if pruned and (given is not None or not kept):
            wanted.lists[table, owner] = item
        for entry in given or ():
            row_name = (*owner, entry.values[entries.named_by])
            wanted.row(table, row_name, entry.item).places[NAMED_BY[table][-1]] = entry.item.at(entries.named_by)
            entries.record.put(wanted, row_name, entry)

    return Key(name, entries, lambda place: place.under(table), put, kept=kept)


class Normalized(Text):
    """Text as its model stores it, so that the file and the database can be compared."""

    def __init__(self, normalize: Callable[[str], str]) -> None:
        self._normalize = normalize

    def read(self, item: Item) -> str:
        return self._normalize(super().read(item))


def _kind_of(field: "models.Field[Any, Any]") -> Kind:
    if field.choices:
        return Choice(*(str(value) for value, _label in field.flatchoices))
    kinds = ((models.BooleanField, Flag()), (models.IntegerField, Whole()), (models.FloatField, Number()))
    return next((kind for family, kind in kinds if isinstance(field, family)), Text())


class Record(Kind):
    """Fixed keys. Read as an Entry, and shown from a Place."""

    def __init__(self, *keys: Key) -> None:
        self.keys = keys

    def read(self, item: Item) -> Entry:
        known = [key.name for key in self.keys]
        for name, unknown in mapping_of(item).items():
            if name not in known:
                unknown.error(_unknown_key(name, known))
        values = {key.name: _read_key(key, item.at(key.name)) for key in self.keys}
        return Entry(item, {name: value for name, value in values.items() if value is not None})

    def show(self, value: Any) -> dict[str, Any]:
        stored = ((key, key.get(value)) for key in self.keys)
        shown = ((key, key.kind.show(each)) for key, each in stored if each is not None)
        return {key.name: each for key, each in shown if key.kept or each not in ("", {}, [])}

    def schema(self) -> dict[str, Any]:
        properties = {key.name: key.kind.schema() for key in self.keys}
        required = [key.name for key in self.keys if key.required]
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        return {**schema, "required": required} if required else schema

    def put(self, wanted: DesiredSite, name: Name, entry: Entry) -> None:
        for key in self.keys:
            if key.put:
                key.put(wanted, name, entry.values.get(key.name), entry.item.at(key.name))


class Entries(ListOf):
    """A list of records, each named by its first key."""

    def __init__(self, *keys: Key, ordered: bool = False) -> None:
        self.record = Record(*keys)
        self.ordered = ordered  # Their order means something.
        self.named_by = keys[0].name
        super().__init__(self.record)

    def read(self, item: Item) -> list[Entry]:
        entries: dict[str, Entry] = {}
        for entry in super().read(item):
            name = entry.values.get(self.named_by)
            if name and (first := entries.setdefault(name.casefold(), entry)) is not entry:
                entry.item.at(self.named_by).error(_named_already(first.values[self.named_by], first.item))
        return list(entries.values())


def _named_already(name: str, first: Item) -> str:
    if first.line:
        return f"{name} is already named on line {first.line}."
    return _("%(name)s is already named at %(path)s.") % {"name": name, "path": first.path}


def _read_key(key: Key, item: Item) -> Any:
    value = None if item.value is None else key.kind.read_or_report(item)
    if value in (None, "") and key.required:
        item.error(_("This key is required."))
        return None
    if value not in (None, "") and key.field:
        try:
            # Not run_validators, which rewords a JSON column's errors as "must be valid JSON".
            for validate in key.field.validators:
                validate(value)
        except ValidationError as error:
            item.error(" ".join(error.messages))
            return None
    return value


def _unknown_key(name: str, known: list[str]) -> str:
    if ":" in name or "：" in name:
        return _("Unknown field. Between a key and its value, write a plain colon and a space.")
    message = unknown_key_message(name, known)
    if message != _("Unknown field."):  # It has a guess.
        return message
    return _("Unknown field. Known here: %(names)s.") % {"names": ", ".join(known)}
