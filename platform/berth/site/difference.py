"""What differs between two states of a site, as lines for a person."""

import json
import re
from collections.abc import Iterator
from typing import Any

from berth.site.keys import Entries, Record
from berth.site.sections import SITE

Shown = dict[str, Any]

_INDENT = "    "


def difference(before: Shown, after: Shown) -> list[str]:
    return list(_record_changes(SITE, before, after))


def _record_changes(record: Record, before: Shown, after: Shown) -> Iterator[str]:
    for key in record.keys:
        old, new = before.get(key.name), after.get(key.name)
        if isinstance(key.kind, Entries):
            # deviceTypes → device type
            noun = re.sub(r"(?=[A-Z])", " ", key.name).lower().removesuffix("s")
            yield from _entry_changes(noun, key.kind, old or [], new or [])
        else:
            yield from _value_changes(key.name, old, new, is_new=not before)


def _entry_changes(noun: str, entries: Entries, before: list[Shown], after: list[Shown]) -> Iterator[str]:
    gone = {each[entries.named_by]: each for each in before}
    details = Record(*entries.record.keys[1:])
    for entry in after:
        name = entry[entries.named_by]
        old = gone.pop(name, {})
        if old != entry:
            yield f"{'changed' if old else 'created'} {noun} {name}"
            yield from (_INDENT + line for line in _record_changes(details, old, entry))
    yield from (f"removed {noun} {name}" for name in gone)


def _value_changes(path: str, old: Any, new: Any, *, is_new: bool) -> Iterator[str]:
    if isinstance(old, dict) or isinstance(new, dict):
        old, new = old or {}, new or {}
        for key in old | new:
            yield from _value_changes(f"{path}.{key}", old.get(key), new.get(key), is_new=is_new)
    elif old == new:
        return
    elif new is None:
        yield f"{path}: removed (was {_spelt(old)})"
    elif not is_new:
        yield f"{path}: {_spelt(old)} → {_spelt(new)}"
    elif new is not False and new != "":
        yield f"{path}: {_spelt(new)}"


def _spelt(value: Any) -> str:
    if value is None or value == "":
        return "(none)"
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value, ensure_ascii=False)
