"""A job's own fields, declared once for what is sent and what is answered."""

import re
from collections.abc import Callable
from typing import Any

from django.core.exceptions import ValidationError as DjangoValidationError
from django.utils.translation import gettext as _
from rest_framework import serializers

from accounts.models import MAX_UNIX_ID, User
from core.api.serializers import RequestSerializer, cached_serializer
from jobs.credentials import (
    HIDDEN,
    MAX_PRIVATE_VARIABLES,
    JobCopy,
    fields_for_copy,
    is_credential,
)
from jobs.models import JOB_KINDS, After, BatchSystem, Framework, Job
from jobs.spec import JobSpec
from jobs.validators import (
    parse_indices,
    validate_image,
    validate_repository,
    validate_revision,
    validate_variable_name,
)
from planning.request import JobKind
from resources.validators import (
    parse_cpu,
    parse_disk,
    parse_memory,
    validate_label_key,
    validate_labels,
    validate_object_name,
)

MAX_COUNT = 1_000_000
MAX_RETRIES = 100
MAX_TASKS_PER_NODE = 4096
MAX_PRIORITY = 1_000_000
MAX_TIME_LIMIT_SECONDS = 366 * 24 * 3600
# Linux passes no single argument or variable longer than 128 KiB.
MAX_COMMAND_BYTES = 100_000
MAX_ENV_BYTES = 100_000


class OptionalText(serializers.CharField):
    """Stored as empty where the API has null."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{"required": False, "allow_blank": True, "allow_null": True, **options})

    def run_validation(self, data: Any = serializers.empty) -> Any:
        return super().run_validation(data) or ""

    def to_representation(self, value: str) -> Any:
        return value or None


def _validate_not_hidden(text: str) -> None:
    """A copy of someone else's job must not run with the placeholder."""
    if HIDDEN in text:
        message = _("%(hidden)s stands for someone else's token or password. Put your own in its place.")
        raise DjangoValidationError(message % {"hidden": HIDDEN})


class Command(serializers.CharField):
    def __init__(self, **options: Any) -> None:
        super().__init__(**{"trim_whitespace": False, "help_text": "Shell text.", **options})

    def to_internal_value(self, data: Any) -> str:
        command = super().to_internal_value(data)
        if not command.strip() and not self.allow_blank:
            self.fail("blank")
        if len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
            raise serializers.ValidationError(_("The command is too long. Put it in a script and run that."))
        _validate_not_hidden(command)
        return command.replace("\r\n", "\n")  # A shell would take the \r for part of the last word.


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
                _validate_not_hidden(value)
            except DjangoValidationError as error:
                errors[name[:80]] = error.messages
        if errors:
            raise serializers.ValidationError(errors)
        return variables

    def to_representation(self, value: dict[str, Any]) -> dict[str, Any]:
        return value  # `jobs.credentials` turns the stored form into what a reader gets.


class Names(serializers.ListField):
    def __init__(self, validator: Callable[[str], None], *, most: int = 100, **options: Any) -> None:
        child = serializers.CharField(max_length=317, validators=[validator])
        super().__init__(**{"child": child, "max_length": most, "required": False, **options})

    def to_internal_value(self, data: Any) -> list[str]:
        return list(dict.fromkeys(super().to_internal_value(data)))


def _above_zero(parse: Callable[[str], int]) -> Callable[[str], None]:
    def validate(text: str) -> None:
        if not parse(text):
            raise serializers.ValidationError(_("Ask for more than zero, or leave it out for a default."))

    return validate


def _cpu(help_text: str, **options: Any) -> OptionalText:
    return OptionalText(max_length=32, validators=[_above_zero(parse_cpu)], help_text=help_text, **options)


def _memory(help_text: str, **options: Any) -> OptionalText:
    return OptionalText(max_length=32, validators=[_above_zero(parse_memory)], help_text=help_text, **options)


def _number(least: int, most: int, **options: Any) -> serializers.IntegerField:
    return serializers.IntegerField(min_value=least, max_value=most, required=False, **options)


def _validate_selector(labels: dict[str, str]) -> None:
    if len(labels) > 20:
        raise serializers.ValidationError(_("Give at most 20 labels."))
    validate_labels(labels)


def validate_printable(text: str) -> None:
    if not text.isprintable():
        raise serializers.ValidationError(_("Write it on one line."))


def _validate_indices(text: str) -> None:
    parse_indices(text)


def _validate_card_memory(text: str) -> None:
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3})?%", text):
        parse_memory(text)


def share_cores() -> serializers.IntegerField:
    return _number(0, MAX_COUNT, help_text="Percent of each card. Omitted: the same fraction as of its memory.")


def share_memory() -> serializers.CharField:
    about = "Of each card, such as 2Gi or 25%. Omitted: the same fraction as of its cores."
    return serializers.CharField(max_length=32, required=False, validators=[_validate_card_memory], help_text=about)


class ShareFields(RequestSerializer):
    cores = share_cores()
    memory = share_memory()

    def validate(self, fields: dict[str, Any]) -> dict[str, Any]:
        if not fields:
            raise serializers.ValidationError(_("Give the cores, the memory or both."))
        return fields


class BatchFields(RequestSerializer):
    system = serializers.ChoiceField(BatchSystem.choices, help_text="Whose variables the script is given.")
    tasksPerNode = _number(1, MAX_TASKS_PER_NODE, help_text="As told in those variables and the node file. Omitted: 1.")
    arguments = serializers.ListField(
        child=serializers.CharField(
            allow_blank=True, trim_whitespace=False, max_length=4096, validators=[_validate_not_hidden]
        ),
        max_length=100,
        required=False,
        help_text="The script's $1, $2 and so on.",
    )


class Dependency(RequestSerializer):
    job = serializers.IntegerField(min_value=1, max_value=2**62, help_text="An array's id stands for all its jobs.")
    after = serializers.ChoiceField(After.choices, default=After.SUCCESS.value)


class AmountFields(serializers.Serializer[Any]):
    cpu = _cpu("On each node, such as 16 or 500m.")
    memory = _memory("On each node, such as 64Gi.")
    disk = OptionalText(
        max_length=32,
        validators=[_above_zero(parse_disk)],
        help_text="Local scratch space on each node, such as 200Gi. It is set aside, and is also a limit.",
    )


class JobFields(AmountFields):
    """All but the project and the device type. Each has its column's name as its source."""

    kind = serializers.ChoiceField(JOB_KINDS, required=False, help_text="Omitted: distributed if nodes is above 1.")
    nodes = _number(1, MAX_COUNT)
    devicesPerNode = serializers.IntegerField(source="devices_per_node", min_value=0, max_value=MAX_COUNT)
    share = ShareFields(required=False, allow_null=True, help_text="Omitted or null: whole cards.")
    sharedMemory = _memory("The size of /dev/shm, which counts as memory. Omitted: half.", source="shared_memory")

    name = serializers.CharField(max_length=255)
    image = serializers.CharField(max_length=512, validators=[validate_image])
    command = Command()
    batch = BatchFields(required=False, allow_null=True, help_text="The command is a batch script, with its own #!.")
    env = Variables(required=False, help_text="One that looks like a credential is hidden from all but its owner.")
    secrets = Names(validate_variable_name, help_text="The caller's secrets, each as a variable of its name.")
    framework = serializers.ChoiceField(Framework.choices, required=False)
    parameterServers = _number(0, 1000, source="parameter_servers", help_text="TensorFlow only.")
    parameterServerCpu = _cpu("For each parameter server.", source="parameter_server_cpu")
    parameterServerMemory = _memory("For each parameter server.", source="parameter_server_memory")

    gitRepository = OptionalText(source="git_repository", max_length=512, validators=[validate_repository])
    gitRevision = OptionalText(source="git_revision", max_length=255, validators=[validate_revision])
    gitSecret = OptionalText(source="git_secret", max_length=100, help_text="A secret that holds a token or a key.")
    workingDirectory = OptionalText(source="working_directory", max_length=1024, validators=[validate_printable])
    volumes = Names(validate_object_name, allow_null=True, help_text="Omitted or null: all of the project's.")
    runAsUser = _number(0, MAX_UNIX_ID, source="run_as_user", allow_null=True)
    runAsGroup = _number(0, MAX_UNIX_ID, source="run_as_group", allow_null=True)

    nodeSelector = serializers.DictField(
        source="node_selector",
        child=serializers.CharField(allow_blank=True),
        required=False,
        validators=[_validate_selector],
    )
    avoidNodes = Names(validate_object_name, most=1000, source="avoid_nodes")
    tolerations = Names(validate_label_key, help_text="Keys of taints, from those that the project was granted.")
    topologyKey = OptionalText(
        source="topology_key",
        max_length=317,
        validators=[validate_label_key],
        help_text="A node label, such as a rack's or a zone's, that must be the same on all the job's nodes.",
    )

    timeLimitSeconds = _number(1, MAX_TIME_LIMIT_SECONDS, source="time_limit_seconds", allow_null=True)
    retries = _number(0, MAX_RETRIES, help_text="Further attempts after a worker fails.")

    priority = _number(-MAX_PRIORITY, MAX_PRIORITY, help_text="Higher goes first, where the cluster orders by it.")
    preemptible = serializers.BooleanField(required=False, help_text="Borrow idle devices beyond the quotas.")
    dependencies = serializers.ListField(child=Dependency(), max_length=100, required=False)
    arrayIndices = OptionalText(
        source="array_indices",
        max_length=255,
        validators=[_validate_indices],
        help_text="Such as 0-9, 1,3,7 or 0-100:10. One job is made for each, with it in BERTH_ARRAY_INDEX.",
    )
    arrayMaxRunning = _number(1, MAX_COUNT, source="array_max_running", allow_null=True)


class SpecRequest(RequestSerializer, AmountFields):
    project = serializers.CharField(max_length=63)
    deviceType = serializers.CharField(source="device_type", max_length=150)

    @classmethod
    def parse_spec(cls, data: Any) -> JobSpec:
        """Raises ValidationError."""
        if data is None:  # Only `is_valid` words this one as an error of the whole body.
            cls(data=data).is_valid(raise_exception=True)
        return JobSpec(**cached_serializer(cls).run_validation(data))


class JobBody(SpecRequest, JobFields):
    def validate(self, fields: dict[str, Any]) -> dict[str, Any]:
        fields.setdefault("kind", (JobKind.DISTRIBUTED if fields.get("nodes", 1) > 1 else JobKind.REGULAR).value)
        if errors := _contradictions(JobSpec(**fields)):
            raise serializers.ValidationError(errors)
        return fields


class ForecastBody(JobBody):
    name = serializers.CharField(max_length=255, required=False, allow_blank=True)
    image = serializers.CharField(max_length=512, required=False, allow_blank=True, validators=[validate_image])
    command = Command(required=False, allow_blank=True)


class CorrectionBody(RequestSerializer):
    image = serializers.CharField(max_length=512, required=False, validators=[validate_image])
    command = Command(required=False)
    env = Variables(required=False, help_text="Replaces all the variables.")


def copy_job_body(job: Job, *, by: User) -> JobCopy:
    """What would submit the job again. An array's first job stands for the array, and any other for itself."""
    body = {"project": job.project.name, "deviceType": job.device_type.name, **JobFields(job).data}
    if job.array_id and not job.leads_array:
        body |= {"arrayIndices": str(job.array_index), "arrayMaxRunning": None}
    return fields_for_copy(body, by_owner=by.pk == job.user_id)


def build_template_body(spec: JobSpec) -> dict[str, Any]:
    """For a template, which outlives the jobs that it would depend on."""
    return {"project": spec.project, "deviceType": spec.device_type, **JobFields(spec).data, "dependencies": []}


def _contradictions(spec: JobSpec) -> dict[str, str]:
    errors = {}
    if spec.parameter_servers and spec.framework != Framework.TENSORFLOW:
        errors["parameterServers"] = _("Only TensorFlow jobs have parameter servers.")
    if (spec.git_revision or spec.git_secret) and not spec.git_repository:
        errors["gitRepository"] = _("Name the repository too.")
    if spec.array_max_running and not spec.array_indices:
        errors["arrayIndices"] = _("Give the array's indices too.")
    if twice := [name for name in spec.secrets if name in spec.env]:
        errors["secrets"] = _("%(name)s is set twice.") % {"name": twice[0]}
    return errors
