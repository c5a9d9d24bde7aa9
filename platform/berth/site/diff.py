"""Lists the changes between two versions of a site, both as data and as lines to print."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from berth.site.keys import EntriesField, Key
from berth.site.schema import SITE, Document

_INDENT = "    "


@dataclass(frozen=True)
class Change:
    action: str
    path: tuple[str, ...]  # It consists of keys and the names of entries.
    line: str
    old: Any = None
    new: Any = None


def diff_sites(before: Document, after: Document) -> list[Change]:
    return list(_record_changes(SITE.keys, before, after))


def _record_changes(keys: Iterable[Key], before: Document, after: Document) -> Iterator[Change]:
    for key in keys:
        old, new = before.get(key.name), after.get(key.name)
        if isinstance(key.field, EntriesField):
            yield from _entry_changes(key.name, key.field, old or [], new or [])
        else:
            yield from _value_changes((key.name,), old, new, is_new=not before)


def _entry_changes(key: str, entries: EntriesField, before: list[Document], after: list[Document]) -> Iterator[Change]:
    noun = re.sub(r"(?=[A-Z])", " ", key).lower()  # deviceTypes → device types
    noun = re.sub("ies$", "y", noun).removesuffix("s")
    gone = {each[entries.name_key]: each for each in before}
    for entry in after:
        name = entry[entries.name_key]
        old = gone.pop(name, {})
        if old != entry:
            action = "changed" if old else "created"
            yield Change(action, (key, name), f"{action} {noun} {name}")
            for inner in _record_changes(entries.record.keys[1:], old, entry):
                yield replace(inner, path=(key, name, *inner.path), line=_INDENT + inner.line)
    yield from (Change("deleted", (key, name), f"removed {noun} {name}") for name in gone)
    was, now = ([each[entries.name_key] for each in side] for side in (before, after))
    # The order gets a line of its own, unless the old entries are in their old order and the new ones come last.
    if entries.ordered and now[: len(was) - len(gone)] != [name for name in was if name not in gone]:
        yield Change("changed", (key,), f"{key}: {', '.join(was)} → {', '.join(now)}", was, now)


def _value_changes(path: tuple[str, ...], old: Any, new: Any, *, is_new: bool) -> Iterator[Change]:
    label = ".".join(path)
    if isinstance(old, dict) or isinstance(new, dict):
        # Only a quota can be a number on one side and a mapping on the other.
        old, new = ({"devices": each} if isinstance(each, int) else each or {} for each in (old, new))
        for key in old | new:
            yield from _value_changes((*path, key), old.get(key), new.get(key), is_new=is_new)
    elif old == new:
        return
    elif new is None:
        yield Change("deleted", path, f"{label}: removed (was {_format_value(old)})", old)
    elif not is_new:
        action = "created" if old is None else "changed"
        yield Change(action, path, f"{label}: {_format_value(old)} → {_format_value(new)}", old, new)
    elif new is not False and new != "":
        yield Change("created", path, f"{label}: {_format_value(new)}", new=new)


def _format_value(value: Any) -> str:
    if value is None or value == "":
        return "(none)"
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value, ensure_ascii=False)
