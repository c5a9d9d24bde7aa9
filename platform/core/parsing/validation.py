"""Validates a document's items with DRF fields, and records each error on the item that has its line.

DRF alone would stop at the first invalid part of a list or mapping, and a document's scalars are all text. So this
module walks the tree, converts each scalar to its field's type, and then lets the field validate it.
"""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from rest_framework import serializers

from core.api.problems import field_errors
from core.api.serializers import OneOrMany, unknown_key_message
from core.parsing.documents import Item
from core.parsing.text import UNDECODABLE

AnyField = serializers.Field[Any, Any, Any, Any]

_BOOLEANS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
_NUMBER = re.compile(r"[-+]?\d{1,18}(\.\d{0,20})?([eE][+-]?\d{1,2})?")


class ItemField(AnyField):
    """A field whose `to_internal_value` takes the Item itself, because it needs lines or returns partial results."""


def validate(field: AnyField, item: Item) -> Any:
    """Returns the validated value. If the item is invalid, it records the errors and returns None."""
    errors_before = len(item.source.errors)
    try:
        data = _convert(field, item)
        return field.run_validation(data) if len(item.source.errors) == errors_before else None
    except (ValidationError, serializers.ValidationError) as error:
        for each in field_errors(serializers.as_serializer_error(error)):
            _find(item, each["field"]).error(each["message"])
        return None


def validate_keys(fields: Mapping[str, AnyField], item: Item) -> dict[str, Any]:
    """Validates a mapping with fixed keys. The result omits keys that are invalid or have no value."""
    values = {}
    for key, child in _as_mapping(item).items():
        if key in fields:
            values[key] = None if child.value is None else validate(fields[key], child)
        elif ":" in key or "：" in key:
            child.error(_("Unknown field. Between a key and its value, write a plain colon and a space."))
        else:
            child.error(unknown_key_message(key, fields))
    return {key: value for key, value in values.items() if value is not None}


def validate_dict(field: AnyField, item: Item) -> dict[str, Any]:
    """Validates each value of a mapping whose keys are data, such as labels. The result omits invalid values."""
    values = {key: validate(field, child) for key, child in _as_mapping(item).items()}
    return {key: value for key, value in values.items() if value is not None}


def validate_list(field: AnyField, item: Item) -> list[Any]:
    """Validates each entry of a list. The result omits invalid entries."""
    if not isinstance(item.value, list):
        raise _expected(_("a list, with - before each entry") if item.line else _("a list"), item)
    return [value for child in item.value if (value := validate(field, child)) is not None]


def read_text(item: Item, expected: str = "") -> str:
    """Returns a scalar, trimmed and in Unicode's composed form. `expected` names the right type in the error."""
    if not isinstance(item.value, str):
        raise _expected(expected or _("text"), item)
    if UNDECODABLE in item.value:
        raise ValidationError(_("This text is not UTF-8. Save the file as UTF-8."))
    if re.search(r"[\x00-\x08\x0b-\x1f\x7f]", item.value):
        raise ValidationError(_("This text holds a control character."))
    return unicodedata.normalize("NFC", item.value.strip())


def _convert(field: AnyField, item: Item) -> Any:
    """Returns the data that the field expects, as JSON would give it."""
    match field:
        case ItemField():
            return item
        case serializers.Serializer():
            return validate_keys(field.fields, item)
        case OneOrMany() if not isinstance(item.value, list):
            return validate(field.child, item)
        case serializers.ListField():
            return validate_list(field.child, item)
        case serializers.DictField():
            return validate_dict(field.child, item)
        case serializers.BooleanField():
            return _read_choice(item, _BOOLEANS, _("true or false"))
        case serializers.ChoiceField():
            expected = _("one of %(choices)s") % {"choices": ", ".join(field.choices)}
            return _read_choice(item, field.choice_strings_to_values, expected)
        case serializers.IntegerField(min_value=int(least), max_value=int(most)):
            expected = _("a whole number from %(least)s to %(most)s") % {"least": least, "most": most}
            number = _read_number(item, least, most, expected)
            # Some programs write 8 as 8.0, but 1.000 may mean a thousand.
            if number % 1 or str(item.value).endswith(".000"):
                raise _expected(expected, item)
            return int(number)
        case serializers.FloatField(min_value=int(least), max_value=int(most)):
            return _read_number(item, least, most, _("a number such as 1.2, up to %(most)s") % {"most": most})
        case serializers.CharField(trim_whitespace=False):
            if item.value is None:
                raise ValidationError(_('There is no value. For an empty one, write "".'))
            read_text(item)
            return item.value
    return read_text(item)


def _read_choice(item: Item, choices: Mapping[str, Any], expected: str) -> Any:
    if (text := read_text(item, expected).lower()) not in choices:
        raise _expected(expected, item)
    return choices[text]


def _read_number(item: Item, least: int, most: int, expected: str) -> Decimal:
    if not _NUMBER.fullmatch(text := read_text(item, expected)) or not least <= Decimal(text) <= most:
        raise _expected(expected, item)
    return Decimal(text)


def _as_mapping(item: Item) -> dict[str, Item]:
    if not isinstance(item.value, dict):
        raise _expected(_("keys with values, as in `key: value`"), item)
    return item.value


def _find(item: Item, path: str) -> Item:
    """Returns the item at the path of a DRF error, such as `0.job`."""
    for step in filter(None, path.split(".")):
        item = item.value[int(step)] if isinstance(item.value, list) else item.at(step)
    return item


def _expected(expected: str, item: Item) -> ValidationError:
    found = {list: _("a list"), dict: _("keys with values"), type(None): _("nothing")}.get(type(item.value))
    message = _("Expected %(wanted)s, but found %(found)s.")
    return ValidationError(message % {"wanted": expected, "found": found or repr(str(item.value)[:60])})
