"""Converts between the API's values and the form's text. Each `parse_` reads back what its `show_` gives."""

import json
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from core.grids import format_grid, parse_grid

_DEPENDENCY = re.compile(r"(?:(success|failure|any):)?#?([0-9]{1,18})")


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


def show_names(names: Iterable[object]) -> str:
    return ", ".join(map(str, names))


def parse_dependencies(text: str) -> list[dict[str, Any]]:
    """Reads text such as `12, failure:13, any:14`. A bare id waits for that job's success."""
    found = [_DEPENDENCY.fullmatch(each) for each in parse_names(text.lower().replace("：", ":"))]
    if not all(found):
        raise ValidationError(_("Write job ids such as 12, failure:13 or any:14."))
    return [{"job": int(each[2]), "after": each[1] or "success"} for each in found if each]


def show_dependencies(dependencies: list[dict[str, Any]]) -> str:
    return show_names(f"{each['after']}:{each['job']}".removeprefix("success:") for each in dependencies)


def parse_words(text: str) -> list[str]:
    try:
        return shlex.split(text.replace("\r\n", "\n"))
    except ValueError:
        raise ValidationError(_("A quote is not closed, or the line ends in a backslash.")) from None


def parse_percent(text: str) -> str:
    return text.strip().removesuffix("%")


def show_flag(is_set: bool) -> str:
    return "True" if is_set else ""


def parse_grids(text: str) -> list[dict[str, list[str]]]:
    """Each line is a grid."""
    grids = []
    for number, line in enumerate(text.split("\n"), start=1):
        if (grid := parse_grid(line)) is None:
            raise ValidationError(_("Write line %(number)s as NAME=value,value.") % {"number": number})
        grids += [grid] if grid else []
    return grids


def show_grids(grids: list[dict[str, list[str]]]) -> str:
    return "\n".join(map(format_grid, grids))
