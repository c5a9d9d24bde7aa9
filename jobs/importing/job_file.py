"""Parses a job file: the body of `POST /jobs` as YAML or JSON, validated by the API's own fields."""

from typing import Any

from django.core.exceptions import ValidationError
from rest_framework import serializers

from core.api.serializers import cached_serializer, unknown_key_message
from core.parsing.documents import DocumentError, Item, Problem, SizeLimits, read_document
from core.parsing.validation import validate_keys
from core.units import parse_duration
from jobs.importing.results import LineProblem, ParseError, ParseResult
from jobs.spec.field_types import Duration
from jobs.spec.serializers import JobBody

JOB_FILE_LIMITS = SizeLimits(bytes=256 * 2**10, items=5000)

# The `berth` command and other schedulers use these names. Their spelling alone would not suggest the right field.
_MEANT_FIELDS = {
    **dict.fromkeys(("gpus", "devices"), "devicesPerNode"),
    **dict.fromkeys(("time", "walltime"), "timeLimitSeconds"),
}


class JobFile(JobBody):
    code = serializers.CharField(
        required=False, max_length=4096, help_text="A folder for the client to upload, relative to the job file."
    )


def parse_job_file(content: bytes) -> ParseResult:
    """Returns only the fields that the file gives. Raises ParseError."""
    try:
        root = read_document(content, limits=JOB_FILE_LIMITS)
        job = _validate_job(root)
        root.source.raise_errors()
    except DocumentError as error:
        problems = (LineProblem(each.line or None, str(Problem(each.message, each.path))) for each in error.problems)
        raise ParseError(problems) from None
    return ParseResult(job, [])


def _validate_job(root: Item) -> dict[str, Any]:
    fields = cached_serializer(JobFile).fields
    for key, meant in _MEANT_FIELDS.items():
        if isinstance(root.value, dict) and key in root.value:
            root.at(key).error(unknown_key_message(meant, fields))
    for name, field in fields.items():
        if isinstance(field, Duration):
            _convert_duration(root.at(name))
    try:
        return validate_keys(fields, root)
    except ValidationError as error:
        root.error(error.messages[0])
        return {}


def _convert_duration(item: Item) -> None:
    """Replaces a duration such as 12h or 12:00:00 with its seconds."""
    if isinstance(item.value, str) and not item.value.strip().replace(".", "").isdecimal():
        try:
            item.value = str(parse_duration(item.value.strip()))
        except ValidationError as error:
            item.error(" ".join(error.messages))
