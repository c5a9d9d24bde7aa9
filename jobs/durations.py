"""A time limit as people type it."""

import re

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

_SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_CLOCK = re.compile(r"(\d{1,9}):([0-5]\d):([0-5]\d)")
_AMOUNT = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)\s*(d|h|min|m|s)\s*")


def parse_duration(text: str) -> int:
    """A bare number is refused: some would mean minutes by it, and others seconds."""
    text = text.strip().lower()
    if clock := _CLOCK.fullmatch(text):
        return int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    if not text or _AMOUNT.sub("", text):
        raise ValidationError(_("Write a time such as 90m, 12h, 2d or 1:30:00."))
    return round(sum(float(count) * _SECONDS_IN[unit[0]] for count, unit in _AMOUNT.findall(text)))


def show_duration(seconds: int) -> str:
    parts = []
    for unit, size in _SECONDS_IN.items():
        count, seconds = divmod(seconds, size)
        if count:
            parts.append(f"{count}{unit}")
    return " ".join(parts)
