"""Reads and writes durations as people type them.

The `berth` command cannot import the server, so `frontend_contract/update` copies this module into it. It must
therefore use only the standard library.
"""

import re

_SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_CLOCK = re.compile(r"(\d{1,9}):([0-5]\d):([0-5]\d)")
_AMOUNT = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)\s*(d|h|min|m|s)\s*")


def parse_seconds(text: str) -> int | None:
    """Returns None for invalid text. A bare number is invalid, since it is minutes in Slurm and seconds in PBS."""
    text = text.strip().lower()
    if clock := _CLOCK.fullmatch(text):
        return int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    if not text or _AMOUNT.sub("", text):
        return None
    return round(sum(float(count) * _SECONDS_IN[unit[0]] for count, unit in _AMOUNT.findall(text)))


def split_seconds(seconds: float, parts: int = 4) -> list[tuple[int, str]]:
    """Returns counts with their units. Only `parts` adjacent units are used, starting at the largest that fits."""
    counts: list[tuple[int, str]] = []
    left = max(0, round(seconds))
    for unit, length in _SECONDS_IN.items():
        count, left = divmod(left, length)
        if count or counts:
            counts.append((count, unit))
    return [(count, unit) for count, unit in counts[:parts] if count] or [(0, "s")]


def compact_duration(seconds: float, parts: int = 4, separator: str = " ") -> str:
    """Writes text such as `1h 30m`, which `parse_seconds` reads back."""
    return separator.join(f"{count}{unit}" for count, unit in split_seconds(seconds, parts))
