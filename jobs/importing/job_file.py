"""A job's body as a YAML or JSON file. The API's own fields say what each key may hold."""

from typing import Any

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from rest_framework import serializers

from core.api.problems import field_errors
from core.api.serializers import cached_serializer, unknown_key_message
from core.parsing import fields
from core.parsing.documents import DocumentError, Item, Problem, SizeLimits, read_document
from core.units import parse_duration
from jobs.importing.results import LineProblem, ParseError, ParseResult
from jobs.spec.serializers import JobBody, Variables

JOB_FILE_LIMITS = SizeLimits(bytes=256 * 2**10, items=5000)
# What the command's options and other schedulers call them. No likeness of spelling would find these.
_OTHER_NAMES = dict.fromkeys(("gpus", "devices"), "devicesPerNode") | dict.fromkeys(("time", "walltime"), "timeLimit")

AnyField = serializers.Field[Any, Any, Any, Any]


def parse_job_file(content: bytes) -> ParseResult:
    try:
        root = read_document(content, bounds=JOB_FILE_LIMITS)
        job = _Record(cached_serializer(JobBody)).read_or_report(root)
        root.source.raise_errors()
    except DocumentError as error:
        raise ParseError(
            LineProblem(each.line or None, str(Problem(each.message, each.path))) for each in error.problems
        ) from None
    return ParseResult(job, [])


class _Record(fields.Kind):
    def __init__(self, body: serializers.Serializer[Any]) -> None:
        self._fields = body.fields

    def read(self, item: Item) -> dict[str, Any]:
        found = {}
        for key, each in fields.mapping_of(item).items():
            if key not in self._fields:
                each.error(unknown_key_message(_OTHER_NAMES.get(key, key), self._fields))
            elif each.value is not None:
                found[key] = _Checked(self._fields[key]).read_or_report(each)
        return found


class _Checked(fields.Kind):
    def __init__(self, field: AnyField) -> None:
        self._field = field

    def read(self, item: Item) -> Any:
        faults_before = len(item.source.errors)
        value = _kind_of(self._field).read(item)
        if len(item.source.errors) == faults_before:
            try:
                return self._field.run_validation(value)
            except serializers.ValidationError as error:
                for each in field_errors(error.detail):
                    _place_of(item, each["field"]).error(each["message"])
        return None


class _Seconds(fields.Kind):
    def read(self, item: Item) -> int:
        text = fields.Text().read(item)
        return fields.Whole().read(item) if text.replace(".", "").isdecimal() else parse_duration(text)


class _VariableValue(fields.Verbatim):
    def read(self, item: Item) -> str:
        if item.value is None:
            raise ValidationError(_('There is no value. For an empty one, write "".'))
        return super().read(item)


def _kind_of(field: AnyField) -> fields.Kind:
    match field:
        case serializers.Serializer():
            return _Record(field)
        case serializers.ListField():
            return fields.ListOf(_kind_of(field.child))
        case Variables():
            return fields.MapOf(_VariableValue())
        case serializers.DictField():
            return fields.MapOf(fields.Text())
        case serializers.BooleanField():
            return fields.Flag()
        case serializers.IntegerField(field_name="timeLimitSeconds"):
            return _Seconds()
        case serializers.IntegerField(min_value=int(least), max_value=int(most)):
            return fields.Whole(most, least=least)
        case serializers.ChoiceField():
            return fields.Choice(*field.choices)
        case serializers.CharField(trim_whitespace=False):
            return fields.Verbatim()
    return fields.Text()


def _place_of(item: Item, path: str) -> Item:
    """`path` is a serializer's, such as `0.job`."""
    for step in filter(None, path.split(".")):
        item = item.value[int(step)] if isinstance(item.value, list) else item.at(step)
    return item
