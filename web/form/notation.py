"""How the API's values are typed into the form. Each `show_` gives text that its `parse_` reads back unchanged."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

_SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DEPENDENCY = re.compile(r"(?:(success|failure|any):)?#?([0-9]{1,18})")
_CLOCK = re.compile(r"(\d{1,9}):([0-5]\d):([0-5]\d)")
_AMOUNT = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)\s*(d|h|min|m|s)\s*")


def parse_pairs(text: str) -> dict[str, str]:
    """NAME=value takes the rest of its line as it is. NAME:="value" is a JSON string, which can hold line breaks."""
    pairs: dict[str, str] = {}
    for number, line in enumerate(text.replace("\r\n", "\n").split("\n"), start=1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        name, equals, value = line.partition("=")
        if name.endswith(":"):
            name, value = name[:-1], _unquoted(value, number)
        name = name.strip()
        if not (name and equals):
            raise ValidationError(_("Write line %(number)s as NAME=value.") % {"number": number})
        if name in pairs:
            raise ValidationError(_("%(name)s is set twice.") % {"name": name})
        pairs[name] = value
    return pairs


def show_pairs(pairs: dict[str, str]) -> str:
    return "\n".join(
        f"{name}:={json.dumps(value, ensure_ascii=False)}" if {"\n", "\r"} & set(value) else f"{name}={value}"
        for name, value in pairs.items()
    )


def _unquoted(text: str, line_number: int) -> str:
    if text.lstrip().startswith('"'):
        with suppress(ValueError):
            return str(json.loads(text))
    raise ValidationError(_("In line %(number)s, write a JSON string after :=.") % {"number": line_number})


def parse_names(text: str) -> list[str]:
    return re.findall(r"[^\s,，]+", text)


def show_names(names: Iterable[str]) -> str:
    return ", ".join(names)


def parse_dependencies(text: str) -> list[dict[str, Any]]:
    """`12, failure:13, any:14`. A bare id means after its success."""
    found = [_DEPENDENCY.fullmatch(each) for each in parse_names(text.lower().replace("：", ":"))]
    if not all(found):
        raise ValidationError(_("Write job ids such as 12, failure:13 or any:14."))
    return [{"job": int(each[2]), "after": each[1] or "success"} for each in found if each]


def show_dependencies(dependencies: list[dict[str, Any]]) -> str:
    return show_names(f"{each['after']}:{each['job']}".removeprefix("success:") for each in dependencies)


def parse_percent(text: str) -> str:
    return text.strip().removesuffix("%")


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
