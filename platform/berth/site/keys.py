"""What the tables in `sections.py` are made of. One key serves reading, writing, the difference and the export."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models
from django.utils.translation import gettext as _

from berth.api.serializers import unknown_key_message
from berth.documents.items import Item
from berth.documents.values import Choice, Flag, Kind, ListOf, Number, Text, Whole, mapping_of


@dataclass
class Entry:
    """The keys that the file gives for one thing, less those that are wrong."""

    item: Item
    values: dict[str, Any]


@dataclass(frozen=True)
class Key:
    name: str
    kind: Kind
    get: Callable[[Any], Any]  # The stored value, from the section's row.
    # For a value with rows of its own: stores it, given the saved row, the value (None if omitted) and its place.
    put: Callable[[Any, Any, Item], None] | None = None
    field: "models.Field[Any, Any] | None" = None  # For a value that is a column.
    required: bool = False
    kept: bool = False  # Omitting it leaves what is stored, where other keys go back to their default.


def column(
    name: str,
    attribute: Any,
    kind: Kind | None = None,
    *,
    of: Callable[[Any], models.Model] = lambda row: row,
    required: bool = False,
    kept: bool = False,
) -> Key:
    """A key for a model's column, given as `Model.column`. Its default and checks are the column's.

    `of` leads from the section's row to the one that has the column.
    """
    field = attribute.field

    def get(row: Any) -> Any:
        return getattr(of(row), field.name)

    return Key(name, kind or _kind_of(field), get, field=field, required=required, kept=kept)


def _kind_of(field: "models.Field[Any, Any]") -> Kind:
    if field.choices:
        return Choice(*(str(value) for value, _label in field.flatchoices))
    kinds = ((models.BooleanField, Flag()), (models.IntegerField, Whole()), (models.FloatField, Number()))
    return next((kind for family, kind in kinds if isinstance(field, family)), Text())


class Record(Kind):
    """Fixed keys. Read as an Entry, and shown from a row."""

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

    def fill(self, row: models.Model, entry: Entry | None, *, keep: Sequence[str] = ()) -> None:
        """Set the columns that belong to `row`'s model."""
        given = entry.values if entry else {}
        for key in self.keys:
            if key.field is None or not isinstance(row, key.field.model):
                continue
            if key.name in given:
                setattr(row, key.field.name, given[key.name])
            elif not (key.kept or key.name in keep):
                setattr(row, key.field.name, key.field.get_default())

    def put_rest(self, row: models.Model | None, entry: Entry) -> None:
        """Store the keys that have rows of their own."""
        for key in self.keys:
            if key.put and (key.name in entry.values or not key.kept):
                with self.reporting(entry.item.at(key.name)):
                    key.put(row, entry.values.get(key.name), entry.item.at(key.name))

    @contextmanager
    def reporting(self, item: Item) -> Iterator[None]:
        """Report a service's refusal at the key that it is about."""
        try:
            yield
        except ValidationError as error:
            names = {key.field.name if key.field else key.name: key.name for key in self.keys}
            for about, messages in (
                error.message_dict if hasattr(error, "error_dict") else {"": error.messages}
            ).items():
                (item.at(names[about]) if about in names else item).error(" ".join(messages))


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
