"""The text of a sweep's grid, such as `LR=0.1,0.01 LAYERS=[64,64],"a, b"`. The client has a copy of this file."""

import json
import re
from collections.abc import Mapping, Sequence

# A value is in quotes, or is bare with commas and spaces only between brackets.
_BRACKETS = r"[(\[{](?:[^()\[\]{}]|[(\[{][^()\[\]{}]*+[)\]}])*+[)\]}]"
_VALUE = re.compile(
    rf"""\s*+(?:("(?:\\.|[^"\\])*+")|'([^']*+)'|((?:{_BRACKETS}|[^\s,，"'()\[\]{{}}])++))\s*+([,，]?)"""
)
_NAME = re.compile(r"\s*+([^\s=,]++)=")


def parse_grid(text: str) -> dict[str, list[str]] | None:
    """Returns None if the text is unclear."""
    grid: dict[str, list[str]] = {}
    at, text = 0, text.rstrip()
    while at < len(text):
        if not (name := _NAME.match(text, at)) or name[1] in grid:
            return None
        values = grid[name[1]] = []
        at, goes_on = name.end(), True
        while goes_on:
            # In A=1,B=2 the second name is not meant as a value.
            if not (found := _VALUE.match(text, at)) or (values and "=" in (found[3] or "") and "=" not in values[0]):
                return None
            try:
                values.append(json.loads(found[1]) if found[1] else found[3] or found[2])
            except ValueError:
                return None
            at, goes_on = found.end(), bool(found[4])
    return grid


def format_grid(grid: Mapping[str, Sequence[str]]) -> str:
    return " ".join(f"{name}={','.join(map(_format_value, values))}" for name, values in grid.items())


def _format_value(value: str) -> str:
    return value if re.fullmatch(r"[\w./:+-]+", value) else json.dumps(value, ensure_ascii=not value.isprintable())
