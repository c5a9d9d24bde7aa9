"""The kinds of value that a key can have: how each is read from the file and written back."""

import os
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

from django.core.exceptions import ValidationError

from berth.site.items import Item
from berth.site.reading import UNDECODABLE
from kube.quantities import format_amount

_FLAGS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)


class Kind:
    def read(self, item: Item) -> Any:
        """The value as it is stored. Raises ValidationError."""
        raise NotImplementedError

    def show(self, value: Any) -> Any:
        """The stored value as the file has it."""
        return value

    def read_or_report(self, item: Item) -> Any:
        try:
            return self.read(item)
        except ValidationError as error:
            item.error(" ".join(error.messages))
            return None


class Text(Kind):
    def read(self, item: Item) -> str:
        return _scalar(item, "text")


class Whole(Kind):
    def __init__(self, most: int = 2**31 - 1) -> None:
        self._most = most

    def read(self, item: Item) -> int:
        wanted = f"a whole number from 0 to {self._most}"
        number = _number(item, wanted)
        # 8.0 is how some programs write 8, but 1.000 may be a thousand.
        if number > self._most or number % 1 or str(item.value).endswith(".000"):
            raise _expected(wanted, item)
        return int(number)


class Number(Kind):
    def read(self, item: Item) -> float:
        wanted = "a number such as 1.2, up to 1000000"
        if (number := _number(item, wanted)) > 1_000_000:
            raise _expected(wanted, item)
        return float(number)


class Flag(Kind):
    def read(self, item: Item) -> bool:
        if (flag := _FLAGS.get(_scalar(item, "true or false").lower())) is None:
            raise _expected("true or false", item)
        return flag


class Choice(Kind):
    def __init__(self, *choices: str) -> None:
        self._choices = choices

    def read(self, item: Item) -> str:
        wanted = f"one of {', '.join(self._choices)}"
        if (text := _scalar(item, wanted).lower()) not in self._choices:
            raise _expected(wanted, item)
        return text

    def show(self, value: Any) -> str:
        return str(value)


class Quantity(Kind):
    def __init__(self, resource: str, parse: Callable[[str], int]) -> None:
        self._resource, self._parse = resource, parse

    def read(self, item: Item) -> int:
        return self._parse(_scalar(item, "an amount"))

    def show(self, value: int) -> int | str:
        text = format_amount(self._resource, value)
        return int(text) if text.isdecimal() else text


class FilePaths(Kind):
    """One path, or several joined as in KUBECONFIG. A relative one starts from the site file."""

    def read(self, item: Item) -> str:
        paths = [
            path if path.startswith(("/", "~/")) else os.path.normpath(item.source.folder / path)
            for path in _scalar(item, "a path").split(os.pathsep)
            if path
        ]
        for path in paths:
            if not os.access(Path(path).expanduser(), os.R_OK):
                item.warn(f"There is no readable file at {path} on this host.")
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


class ListOf(Kind):
    def __init__(self, kind: Kind) -> None:
        self._kind = kind

    def read(self, item: Item) -> list[Any]:
        if not isinstance(item.value, list):
            raise _expected("a list, with - before each entry", item)
        return [value for each in item.value if (value := self._kind.read_or_report(each)) is not None]

    def show(self, value: list[Any]) -> list[Any]:
        return [self._kind.show(each) for each in value]


def mapping_of(item: Item) -> dict[str, Item]:
    if not isinstance(item.value, dict):
        raise _expected("keys with values, as in `key: value`", item)
    return item.value


def _scalar(item: Item, wanted: str) -> str:
    if not isinstance(item.value, str):
        raise _expected(wanted, item)
    if UNDECODABLE in item.value:
        raise ValidationError("This text is not UTF-8. Save the file as UTF-8.")
    if re.search(r"[\x00-\x08\x0b-\x1f\x7f]", item.value):
        raise ValidationError("This text holds a control character.")
    return unicodedata.normalize("NFC", item.value.strip())


def _number(item: Item, wanted: str) -> Decimal:
    if not re.fullmatch(r"\+?\d{1,18}(\.\d{0,20})?([eE][+-]?\d{1,2})?", text := _scalar(item, wanted)):
        raise _expected(wanted, item)
    return Decimal(text)


def _expected(wanted: str, item: Item) -> ValidationError:
    found = {list: "a list", dict: "keys with values", type(None): "nothing"}.get(type(item.value))
    return ValidationError(f"Expected {wanted}, but found {found or repr(str(item.value)[:60])}.")
