"""What differs between two states of a site, for a program and as lines for a person."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from berth.site.keys import Entries, Record
from berth.site.schema import SITE

Document = dict[str, Any]

_INDENT = "    "


@dataclass(frozen=True)
class Change:
    action: str
    path: tuple[str, ...]  # Keys, and the names of entries.
    line: str
    old: Any = None
    new: Any = None


def diff_sites(before: Document, after: Document) -> list[Change]:
    return list(_record_changes(SITE, before, after))


def _record_changes(record: Record, before: Document, after: Document) -> Iterator[Change]:
    for key in record.keys:
        old, new = before.get(key.name), after.get(key.name)
        if isinstance(key.kind, Entries):
            yield from _entry_changes(key.name, key.kind, old or [], new or [])
        else:
            yield from _value_changes((key.name,), old, new, is_new=not before)


def _entry_changes(key: str, entries: Entries, before: list[Document], after: list[Document]) -> Iterator[Change]:
    noun = re.sub(r"(?=[A-Z])", " ", key).lower()  # deviceTypes → device types
    noun = re.sub("ies$", "y", noun).removesuffix("s")
    gone = {each[entries.named_by]: each for each in before}
    details = Record(*entries.record.keys[1:])
    for entry in after:
        name = entry[entries.named_by]
        old = gone.pop(name, {})
        if old != entry:
            action = "changed" if old else "created"
            yield Change(action, (key, name), f"{action} {noun} {name}")
            for inner in _record_changes(details, old, entry):
                yield replace(inner, path=(key, name, *inner.path), line=_INDENT + inner.line)
    yield from (Change("deleted", (key, name), f"removed {noun} {name}") for name in gone)
    was, now = ([each[entries.named_by] for each in side] for side in (before, after))
    # Told unless the lines above say it all: those that stay are as they were, and new ones follow them.
    if entries.ordered and now[: len(was) - len(gone)] != [name for name in was if name not in gone]:
        yield Change("changed", (key,), f"{key}: {', '.join(was)} → {', '.join(now)}", was, now)


def _value_changes(path: tuple[str, ...], old: Any, new: Any, *, is_new: bool) -> Iterator[Change]:
    place = ".".join(path)
    if isinstance(old, dict) or isinstance(new, dict):
        # Only a quota is now a number and now keys.
        old, new = ({"devices": each} if isinstance(each, int) else each or {} for each in (old, new))
        for key in old | new:
            yield from _value_changes((*path, key), old.get(key), new.get(key), is_new=is_new)
    elif old == new:
        return
    elif new is None:
        yield Change("deleted", path, f"{place}: removed (was {_spelt(old)})", old)
    elif not is_new:
        yield Change("created" if old is None else "changed", path, f"{place}: {_spelt(old)} → {_spelt(new)}", old, new)
    elif new is not False and new != "":
        yield Change("created", path, f"{place}: {_spelt(new)}", new=new)


def _spelt(value: Any) -> str:
    if value is None or value == "":
        return "(none)"
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value, ensure_ascii=False)
