"""The kinds of value that a key can have: how each is read from the file and written back."""

import os
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from core.parsing.documents import Item
from core.parsing.text import UNDECODABLE
from kube.quantities import format_amount

_FLAGS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)


class Kind:
    def read(self, item: Item) -> Any:
        """The value as it is stored. Raises ValidationError."""
        raise NotImplementedError

    def show(self, value: Any) -> Any:
        """The stored value as the file has it."""
        return value

    def schema(self) -> dict[str, Any]:
        """The JSON Schema of what `show` gives, for the OpenAPI document."""
        return {"type": "string"}

    def read_or_report(self, item: Item) -> Any:
        try:
            return self.read(item)
        except ValidationError as error:
            item.error(" ".join(error.messages))
            return None


class Text(Kind):
    def read(self, item: Item) -> str:
        return _scalar(item, _("text"))


class Verbatim(Kind):
    """Text in which every space counts."""

    def read(self, item: Item) -> str:
        _scalar(item, _("text"))
        return str(item.value)


class Whole(Kind):
    def __init__(self, most: int = 2**31 - 1, *, least: int = 0) -> None:
        self._least, self._most = least, most

    def read(self, item: Item) -> int:
        wanted = _("a whole number from %(least)s to %(most)s") % {"least": self._least, "most": self._most}
        number = _number(item, wanted)
        # 8.0 is how some programs write 8, but 1.000 may be a thousand.
        if not self._least <= number <= self._most or number % 1 or str(item.value).endswith(".000"):
            raise _expected(wanted, item)
        return int(number)

    def schema(self) -> dict[str, Any]:
        return {"type": "integer", "minimum": self._least, "maximum": self._most}


class Number(Kind):
    def read(self, item: Item) -> float:
        wanted = _("a number such as 1.2, up to 1000000")
        if not 0 <= (number := _number(item, wanted)) <= 1_000_000:
            raise _expected(wanted, item)
        return float(number)

    def schema(self) -> dict[str, Any]:
        return {"type": "number", "minimum": 0}


class Flag(Kind):
    def read(self, item: Item) -> bool:
        if (flag := _FLAGS.get(_scalar(item, _("true or false")).lower())) is None:
            raise _expected(_("true or false"), item)
        return flag

    def schema(self) -> dict[str, Any]:
        return {"type": "boolean"}


class Choice(Kind):
    def __init__(self, *choices: str) -> None:
        self._choices = choices

    def read(self, item: Item) -> str:
        wanted = _("one of %(choices)s") % {"choices": ", ".join(self._choices)}
        if (text := _scalar(item, wanted).lower()) not in self._choices:
            raise _expected(wanted, item)
        return text

    def show(self, value: Any) -> str:
        return str(value)

    def schema(self) -> dict[str, Any]:
        return {"type": "string", "enum": list(self._choices)}


class Quantity(Kind):
    def __init__(self, resource: str, parse: Callable[[str], int]) -> None:
        self._resource, self._parse = resource, parse

    def read(self, item: Item) -> int:
        return self._parse(_scalar(item, _("an amount")))

    def show(self, value: int) -> int | str:
        text = format_amount(self._resource, value)
        return int(text) if text.isdecimal() else text

    def schema(self) -> dict[str, Any]:
        return {"type": ["string", "number"], "description": "A Kubernetes quantity, such as 64 or 512Gi."}


class FilePaths(Kind):
    """One path, or several joined as in KUBECONFIG. A relative one starts from the file that names it."""

    def read(self, item: Item) -> str:
        paths = [_whole_path(path, item.source.folder) for path in _scalar(item, _("a path")).split(os.pathsep) if path]
        for path in paths:
            if not os.access(Path(path).expanduser(), os.R_OK):
                item.warn(_("There is no readable file at %(path)s on this host.") % {"path": path})
        return os.pathsep.join(paths)


class MapOf(Kind):
    """Keys that are data, such as labels or the names of device types."""

    def __init__(self, kind: Kind) -> None:
        self._kind = kind

    def read(self, item: Item) -> dict[str, Any]:
        values = {key: self._kind.read_or_report(each) for key, each in mapping_of(item).items()}
        return {key: value for key, value in values.items() if value is not None}

    def show(self, value: dict[str, Any]) -> dict[str, Any]:
        return {key: self._kind.show(each) for key, each in sorted(value.items())}

    def schema(self) -> dict[str, Any]:
        return {"type": "object", "additionalProperties": self._kind.schema()}


class ListOf(Kind):
    def __init__(self, kind: Kind) -> None:
        self._kind = kind

    def read(self, item: Item) -> list[Any]:
        if not isinstance(item.value, list):
            raise _expected(_("a list, with - before each entry") if item.line else _("a list"), item)
        return [value for each in item.value if (value := self._kind.read_or_report(each)) is not None]

    def show(self, value: list[Any]) -> list[Any]:
        return [self._kind.show(each) for each in value]

    def schema(self) -> dict[str, Any]:
        return {"type": "array", "items": self._kind.schema()}


def mapping_of(item: Item) -> dict[str, Item]:
    if not isinstance(item.value, dict):
        raise _expected(_("keys with values, as in `key: value`"), item)
    return item.value


def _whole_path(path: str, folder: Path | None) -> str:
    if path.startswith(("/", "~/")):
        return path
    if folder is None:
        raise ValidationError(_("Give the whole path, beginning with / or ~/."))
    return os.path.normpath(folder / path)


def _scalar(item: Item, wanted: str) -> str:
    if not isinstance(item.value, str):
        raise _expected(wanted, item)
    if UNDECODABLE in item.value:
        raise ValidationError(_("This text is not UTF-8. Save the file as UTF-8."))
    if re.search(r"[\x00-\x08\x0b-\x1f\x7f]", item.value):
        raise ValidationError(_("This text holds a control character."))
    return unicodedata.normalize("NFC", item.value.strip())


def _number(item: Item, wanted: str) -> Decimal:
    if not re.fullmatch(r"[-+]?\d{1,18}(\.\d{0,20})?([eE][+-]?\d{1,2})?", text := _scalar(item, wanted)):
        raise _expected(wanted, item)
    return Decimal(text)


def _expected(wanted: str, item: Item) -> ValidationError:
    found = {list: _("a list"), dict: _("keys with values"), type(None): _("nothing")}.get(type(item.value))
    message = _("Expected %(wanted)s, but found %(found)s.")
    return ValidationError(message % {"wanted": wanted, "found": found or repr(str(item.value)[:60])})
