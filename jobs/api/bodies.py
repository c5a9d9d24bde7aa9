"""What clients send. The browser form is checked by these too."""

import re
from typing import Any

from django.core.exceptions import ValidationError as DjangoValidationError
from django.utils.translation import gettext as _
from rest_framework import serializers

from berth.api.serializers import Body
from jobs.environment import validate_variable_name
from jobs.models import JOB_KINDS
from jobs.spec import JobSpec
from jobs.states import State
from planning.request import JobKind
from resources.validators import parse_cpu, parse_memory

MAX_COUNT = 1_000_000
# Linux passes no single argument or variable longer than 128 KiB.
MAX_COMMAND_BYTES = 100_000
MAX_ENV_BYTES = 100_000

_PATH_PART = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_IMAGE = re.compile(
    rf"(?:(?:[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+|localhost|[A-Za-z0-9-]+(?=:\d+/))(?::\d+)?/)?{_PATH_PART}(?:/{_PATH_PART})*"
    r"(?::\w[\w.-]{0,127})?(?:@[a-z0-9]+:[0-9a-f]{32,})?",
    re.ASCII,
)


def validate_image(image: str) -> None:
    if not _IMAGE.fullmatch(image):
        raise DjangoValidationError(_("Write an image name in lower case, such as pytorch/pytorch:latest."))


class Amounts(Body):
    cpu = serializers.CharField(
        max_length=32, required=False, allow_blank=True, allow_null=True, help_text="On each node, such as 16 or 500m."
    )
    memory = serializers.CharField(
        max_length=32, required=False, allow_blank=True, allow_null=True, help_text="On each node, such as 64Gi."
    )

    def validate_cpu(self, text: str | None) -> str:
        return self._positive(text, parse_cpu(text or "1"))

    def validate_memory(self, text: str | None) -> str:
        return self._positive(text, parse_memory(text or "1Gi"))

    def _positive(self, text: str | None, amount: int) -> str:
        if not amount:
            raise serializers.ValidationError(_("Ask for more than zero, or leave it out for a default."))
        return text or ""


class ChoicesQuery(Amounts):
    project = serializers.CharField(max_length=63)
    deviceType = serializers.CharField(source="device_type", max_length=150)

    def spec(self) -> JobSpec:
        """Raises ValidationError."""
        self.is_valid(raise_exception=True)
        return JobSpec(**self.validated_data)


class ForecastBody(ChoicesQuery):
    kind = serializers.ChoiceField(JOB_KINDS, required=False, help_text="Omitted: distributed if nodes is above 1.")
    nodes = serializers.IntegerField(min_value=1, max_value=MAX_COUNT, default=1)
    devicesPerNode = serializers.IntegerField(source="devices_per_node", min_value=0, max_value=MAX_COUNT)
    name = serializers.CharField(max_length=255, required=False, allow_blank=True)
    image = serializers.CharField(max_length=512, required=False, allow_blank=True, validators=[validate_image])
    command = serializers.CharField(required=False, allow_blank=True, trim_whitespace=False, help_text="Shell text.")
    env = serializers.DictField(child=serializers.CharField(allow_blank=True, trim_whitespace=False), required=False)

    def validate_command(self, command: str) -> str:
        if self.fields["command"].required and not command.strip():
            raise serializers.ValidationError(self.fields["command"].error_messages["blank"], code="blank")
        if len(command.encode()) > MAX_COMMAND_BYTES:
            raise serializers.ValidationError(_("The command is too long. Put it in a script and run that."))
        return command.replace("\r\n", "\n")  # A shell would take the \r for part of the last word.

    def validate_env(self, variables: dict[str, str]) -> dict[str, str]:
        if sum(len(f"{name}={value}".encode()) for name, value in variables.items()) > MAX_ENV_BYTES:
            raise serializers.ValidationError(_("The variables are too large. Put the data in a file."))
        errors = {}
        for name in variables:
            try:
                validate_variable_name(name)
            except DjangoValidationError as error:
                errors[name[:80]] = error.messages
        if errors:
            raise serializers.ValidationError(errors)
        return variables

    def validate(self, fields: dict[str, Any]) -> dict[str, Any]:
        fields.setdefault("kind", (JobKind.DISTRIBUTED if fields["nodes"] > 1 else JobKind.REGULAR).value)
        return fields


class JobBody(ForecastBody):
    name = serializers.CharField(max_length=255)
    image = serializers.CharField(max_length=512, validators=[validate_image])
    command = serializers.CharField(trim_whitespace=False, help_text="Shell text.")


class JobFilter(serializers.Serializer[Any]):
    project = serializers.CharField(max_length=63, required=False)
    user = serializers.CharField(max_length=150, required=False)
    state = serializers.ChoiceField(State.choices, required=False)


class LogQuery(serializers.Serializer[Any]):
    attempt = serializers.IntegerField(
        source="attempt_number", min_value=1, max_value=MAX_COUNT, required=False, help_text="Omitted: the latest."
    )
    worker = serializers.IntegerField(min_value=0, required=False, help_text="Omitted: the one that failed, else 0.")
    offset = serializers.IntegerField(min_value=0, max_value=2**62, required=False, help_text="The last nextOffset.")
