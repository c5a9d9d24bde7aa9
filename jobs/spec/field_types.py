"""The serializer fields for the parts of a job that have a structure or rules of their own."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from django.core.exceptions import ValidationError as DjangoValidationError
from django.utils.functional import lazy
from django.utils.translation import gettext as _
from rest_framework import serializers

from core.api.serializers import OneOrMany, RequestSerializer
from jobs.credentials import MAX_PRIVATE_VARIABLES, is_credential
from jobs.models import After, BatchSystem, EmailOn, RunOn
from jobs.models.fields import MAX_COUNT, time_range_message
from jobs.validators import (
    MAX_ARRAY_JOBS,
    count_combinations,
    validate_card_memory,
    validate_not_hidden,
    validate_printable,
    validate_variable_name,
)
from planning.snapshot import DeviceKind
from resources.models import DeviceType

MAX_TASKS_PER_NODE = 4096
# Linux passes no single argument or variable longer than 128 KiB.
MAX_COMMAND_BYTES = 100_000
MAX_ENV_BYTES = 100_000
MAX_SWEEP_BYTES = 20_000  # Each job of the array has a copy.


class OptionalText(serializers.CharField):
    """Text that is stored as empty where the API has null."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"required": False, "allow_blank": True, "allow_null": True, **options})

    def run_validation(self, data: Any = serializers.empty) -> Any:
        return super().run_validation(data) or ""

    def to_representation(self, value: str) -> Any:
        return value or None


class Duration(serializers.IntegerField):
    """A number of seconds. A job file may also give it as text, such as 12h."""

    default_error_messages = dict.fromkeys(("min_value", "max_value"), lazy(time_range_message, str)())


class DeviceCount(serializers.IntegerField):
    """Only a job of a CPU-only type may omit it."""

    _MISSING = object()

    def get_value(self, dictionary: Mapping[str, Any]) -> Any:
        if (value := super().get_value(dictionary)) is not serializers.empty:
            return value
        name = dictionary.get("deviceType")
        cpu_only = DeviceType.objects.filter(kind=DeviceKind.CPU).values_list("name", flat=True)
        return 0 if isinstance(name, str) and name.strip() in cpu_only else self._MISSING

    def to_internal_value(self, data: Any) -> int:
        if data is self._MISSING:
            self.fail("required")
        return super().to_internal_value(data)


class Command(serializers.CharField):
    def __init__(self, **options: Any) -> None:
        super().__init__(trim_whitespace=False, **options)

    def to_internal_value(self, data: Any) -> str:
        command = super().to_internal_value(data)
        if not command.strip() and not self.allow_blank:
            self.fail("blank")
        if len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
            raise serializers.ValidationError(_("The command is too long. Put it in a script and run that."))
        validate_not_hidden(command)
        return command.replace("\r\n", "\n")  # A shell would take the \r for part of the last word.


class OptionalCommand(Command, OptionalText):
    def to_internal_value(self, data: Any) -> str:
        command = super().to_internal_value(data)
        return command if command.strip() else ""


class Names(serializers.ListField):
    def __init__(self, validator: Callable[[str], Any] | None, **options: Any) -> None:
        child = serializers.CharField(max_length=317, validators=[validator] if validator else [])
        super().__init__(child=child, **options)

    def to_internal_value(self, data: Any) -> list[str]:
        return list(dict.fromkeys(super().to_internal_value(data)))


class Numbers(serializers.ListField):
    def __init__(self, min_value: int, max_value: int, **options: Any) -> None:
        super().__init__(child=serializers.IntegerField(min_value=min_value, max_value=max_value), **options)

    def to_internal_value(self, data: Any) -> list[int]:
        return list(dict.fromkeys(super().to_internal_value(data)))


class Pairs(serializers.DictField):
    child = serializers.CharField(allow_blank=True)


class Variables(serializers.DictField):
    child = serializers.CharField(allow_blank=True, trim_whitespace=False)

    def to_internal_value(self, data: Any) -> dict[str, str]:
        variables = super().to_internal_value(data)
        if sum(len(f"{name}={value}".encode()) for name, value in variables.items()) > MAX_ENV_BYTES:
            raise serializers.ValidationError(_("The variables are too large. Put the data in a file."))
        if sum(is_credential(name, value) for name, value in variables.items()) > MAX_PRIVATE_VARIABLES:
            message = _("A job can have %(most)s variables that look like credentials. Put them in a file.")
            raise serializers.ValidationError(message % {"most": MAX_PRIVATE_VARIABLES})
        errors = {}
        for name, value in variables.items():
            try:
                validate_variable_name(name)
                validate_not_hidden(value)
            except DjangoValidationError as error:
                errors[name[:80]] = error.messages
        if errors:
            raise serializers.ValidationError(errors)
        return variables

    def to_representation(self, value: dict[str, Any]) -> dict[str, Any]:
        return value  # `jobs.credentials.fields_for_reader` decrypts or hides the private values afterwards.


class Sweep(OneOrMany):
    """Each grid maps the names of variables to their values."""

    def __init__(self, **options: Any) -> None:
        value = serializers.CharField(allow_blank=True, trim_whitespace=False, max_length=4096)
        values = OneOrMany(child=value, allow_empty=False, max_length=MAX_ARRAY_JOBS)
        grid = serializers.DictField(child=values, allow_empty=False)
        super().__init__(child=grid, max_length=MAX_ARRAY_JOBS, **options)

    def to_internal_value(self, data: Any) -> list[dict[str, list[str]]]:
        grids = super().to_internal_value(data)
        pairs = [(name, value) for grid in grids for name, values in grid.items() for value in values]
        if len(json.dumps(grids)) > MAX_SWEEP_BYTES:
            raise serializers.ValidationError(_("The sweep is too large. Keep the values in a file, and use an array."))
        if count_combinations(grids) > MAX_ARRAY_JOBS:
            raise serializers.ValidationError(_("An array has at most %(most)s jobs.") % {"most": MAX_ARRAY_JOBS})
        for name, value in pairs:
            try:
                validate_variable_name(name)
                if is_credential(name, value):
                    raise DjangoValidationError(_("Teammates can read a sweep. Give a credential as a secret."))
            except DjangoValidationError as error:
                raise serializers.ValidationError(f"{ascii(name[:80])[1:-1]}: {error.messages[0]}") from None
        return grids


class EmailChoices(serializers.ListField):
    def __init__(self, validator: None, **options: Any) -> None:
        super().__init__(child=serializers.ChoiceField(EmailOn.choices), **options)

    def to_internal_value(self, data: Any) -> list[str]:
        chosen = list(dict.fromkeys(super().to_internal_value(data)))
        if EmailOn.NEVER in chosen and len(chosen) > 1:
            raise serializers.ValidationError(_("Choose either never or the others."))
        return chosen


def share_cores() -> serializers.IntegerField:
    about = "Percent of each card. Omitted: the same fraction as of its memory."
    return serializers.IntegerField(min_value=0, max_value=MAX_COUNT, required=False, help_text=about)


def share_memory() -> serializers.CharField:
    about = "Of each card, such as 2Gi or 25%. Omitted: the same fraction as of its cores."
    return serializers.CharField(max_length=32, required=False, validators=[validate_card_memory], help_text=about)


class ShareFields(RequestSerializer):
    cores = share_cores()
    memory = share_memory()

    def validate(self, fields: dict[str, Any]) -> dict[str, Any]:
        if not fields:
            raise serializers.ValidationError(_("Give the cores, the memory or both."))
        return fields


def _file_pattern(about: str) -> serializers.CharField:
    return serializers.CharField(max_length=1024, required=False, validators=[validate_printable], help_text=about)


class BatchFields(RequestSerializer):
    system = serializers.ChoiceField(BatchSystem.choices, help_text="Whose variables and commands the script is given.")
    runOn = serializers.ChoiceField(
        RunOn.choices,
        required=False,
        help_text="On the first node, the script starts its tasks with srun, pbsdsh or mpirun. Omitted, or with a "
        "framework: on each node, where srun runs its command once.",
    )
    tasksPerNode = serializers.IntegerField(
        min_value=1,
        max_value=MAX_TASKS_PER_NODE,
        required=False,
        help_text="How many tasks srun starts on each node, and the node file lists. Omitted: 1.",
    )
    tasks = serializers.IntegerField(
        min_value=1,
        max_value=MAX_COUNT,
        required=False,
        help_text="The job's total, if the last nodes have one task fewer than `tasksPerNode`.",
    )
    output = _file_pattern("A file in the output folder that gets a copy of the log, as a pattern such as %x-%j.out.")
    error = _file_pattern("The same for the errors. Omitted: they go to `output`.")
    signalScriptOnly = serializers.BooleanField(
        required=False, help_text="The signal before the limit goes to the script and not to its tasks, as with B:."
    )
    arguments = serializers.ListField(
        child=serializers.CharField(
            allow_blank=True, trim_whitespace=False, max_length=4096, validators=[validate_not_hidden]
        ),
        max_length=100,
        required=False,
        help_text="The script's $1, $2 and so on.",
    )


class Dependency(RequestSerializer):
    job = serializers.IntegerField(min_value=1, max_value=2**62, help_text="An array's id stands for all its jobs.")
    after = serializers.ChoiceField(After.choices, default=After.SUCCESS.value)


class Dependencies(serializers.ListField):
    def __init__(self, **options: Any) -> None:
        super().__init__(child=Dependency(), max_length=100, **options)
