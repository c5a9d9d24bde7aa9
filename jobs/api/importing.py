from typing import Any

from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from accounts.authentication import caller
from core.api.problems import MEDIA_TYPE
from core.api.schema import Problem
from core.api.serializers import JSONParser, MultiPartParser, RequestSerializer, ResponseSerializer
from core.api.views import APIView
from jobs.importing.device_types import find_type_names, load_open_types
from jobs.importing.job_file import JOB_FILE_LIMITS, JobFile, parse_job_file
from jobs.importing.script import MAX_SCRIPT_BYTES, parse_script
from jobs.models import Framework, RunOn
from jobs.models.fields import MAX_COUNT

_OVERRIDE = "What you will submit it with, whatever the script says. It shapes the reading and the warnings."


class ScriptBody(RequestSerializer):
    script = serializers.CharField(required=False, trim_whitespace=False, help_text="A PBS or Slurm script.")
    file = serializers.FileField(required=False, allow_empty_file=True, help_text="The same as it was saved.")
    project = serializers.CharField(required=False, max_length=63, help_text=_OVERRIDE)
    deviceType = serializers.CharField(required=False, max_length=150, help_text=_OVERRIDE)
    nodes = serializers.IntegerField(required=False, min_value=1, max_value=MAX_COUNT, help_text=_OVERRIDE)
    framework = serializers.ChoiceField(Framework.choices, required=False, help_text=_OVERRIDE)
    runOn = serializers.ChoiceField(RunOn.choices, required=False, help_text=_OVERRIDE)

    def validate(self, fields: dict[str, Any]) -> dict[str, Any]:
        if ("script" in fields) == ("file" in fields):
            raise serializers.ValidationError({"script": _("Give either the script's text or a file.")})
        return fields


class JobFileBody(RequestSerializer):
    file = serializers.FileField(allow_empty_file=True, help_text="A job's fields as YAML or JSON.")


class FoundJob(JobFile):
    def get_fields(self) -> dict[str, Any]:
        fields = super().get_fields()
        for field in fields.values():
            field.required = False
        return fields


@extend_schema_field(FoundJob)
class FoundFields(serializers.ReadOnlyField):
    """The parsers already return the fields in the API's spelling."""


class LineFault(ResponseSerializer):
    line = serializers.IntegerField(allow_null=True, help_text="From 1. Null: about the file as a whole.")
    message = serializers.CharField()


class LineWarning(LineFault):
    code = serializers.CharField()


class ImportedJob(ResponseSerializer):
    job = FoundFields(help_text="Only the fields that the file gives. Add the rest, and submit it.")
    warnings = LineWarning(many=True)


class UnreadableFile(Problem):
    faults = LineFault(many=True, required=False)


class TypeQuery(serializers.Serializer[Any]):
    name = serializers.CharField(max_length=150, help_text="A device type's name, or a model such as a100.")
    project = serializers.CharField(max_length=150, default="", help_text="Omitted: all the caller's projects.")


class TypeNames(ResponseSerializer):
    names = serializers.ListField(child=serializers.CharField())


_RESPONSES = {200: ImportedJob, (400, MEDIA_TYPE): UnreadableFile}


class ScriptParseView(APIView):
    parser_classes = [JSONParser, MultiPartParser]

    @extend_schema(request=ScriptBody, responses=_RESPONSES)
    def post(self, request: Request) -> Response:
        """The job that a PBS or Slurm script describes. Nothing is stored."""
        fields = self.validated_body()
        content = fields.pop("script", None) or fields.pop("file").read(MAX_SCRIPT_BYTES + 1)
        return self.respond(parse_script(content, load_open_types(caller(request)), **fields))


class JobFileParseView(APIView):
    parser_classes = [MultiPartParser]

    @extend_schema(request=JobFileBody, responses=_RESPONSES)
    def post(self, request: Request) -> Response:
        """The job that a YAML or JSON file describes. Nothing is stored."""
        return self.respond(parse_job_file(self.validated_body()["file"].read(JOB_FILE_LIMITS.bytes + 1)))


class TypeMatchView(APIView):
    @extend_schema(parameters=[TypeQuery], responses=TypeNames)
    def get(self, request: Request) -> Response:
        """The device types that a name means, as in a script's `gpu:a100`."""
        query = self.validated_query()
        return self.respond({"names": find_type_names(caller(request), query["name"], project=query["project"])})
