"""Validates a job and spells it for the API. The form and job files use the same serializers."""

from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext as _
from rest_framework import serializers

from accounts.models import User
from core.api.serializers import RequestSerializer, cached_serializer
from jobs.codes import RunCode
from jobs.credentials import JobCopy, fields_for_copy
from jobs.models import JOB_FIELDS, Framework, Job
from jobs.models.declaration import JobField, Notation
from jobs.models.fields import MIN_IDLE_SECONDS
from jobs.spec import JobSpec
from jobs.spec.commands import choose_framework
from jobs.spec.field_types import (
    BatchFields,
    Command,
    Dependencies,
    DeviceCount,
    Duration,
    EmailChoices,
    Names,
    Numbers,
    OptionalCommand,
    OptionalText,
    Pairs,
    ShareFields,
    Sweep,
    Variables,
)
from jobs.validators import count_combinations, parse_indices
from planning.request import JobKind

# These columns have a structure or rules of their own.
_OVERRIDES: dict[str, type] = {
    "share": ShareFields,
    "command": Command,
    "setup": OptionalCommand,
    "batch": BatchFields,
    "env": Variables,
    "email_on": EmailChoices,
    "sweep": Sweep,
    "devices_per_node": DeviceCount,
}
_NOTATION_CLASSES: dict[Notation, type] = {
    Notation.NAMES: Names,
    Notation.NUMBERS: Numbers,
    Notation.PAIRS: Pairs,
    Notation.DURATION: Duration,
    Notation.DEPENDENCIES: Dependencies,
}
_BY_API_NAME = {field.api_name: field for field in JOB_FIELDS.values()}


class JobFields(serializers.ModelSerializer[Job]):
    """The fields that a user sets on a job, except for the project and the device type."""

    class Meta:
        model = Job
        fields = list(_BY_API_NAME)
        validators = ()

    def get_field_names(self, declared_fields: Mapping[str, Any], info: Any) -> list[str]:
        """Appends a subclass's own fields, so that it need not list them."""
        return list(dict.fromkeys([*self.Meta.fields, *declared_fields]))

    def build_field(self, field_name: str, *args: Any) -> tuple[type, dict[str, Any]]:
        field = _BY_API_NAME[field_name]
        field_class, options = self.build_standard_field(field.name, field.column)
        for unused in ("label", "style", "encoder", "decoder"):
            options.pop(unused, None)
        if field_class is serializers.CharField and field.column.blank:
            field_class = OptionalText
        chosen = _OVERRIDES.get(field.name) or _NOTATION_CLASSES.get(field.notation, field_class)
        return chosen, options | _declared_options(field)


def _declared_options(field: JobField) -> dict[str, Any]:
    api = field.api
    options: dict[str, Any] = {"help_text": api.help_text or None}
    if field.api_name != field.name:
        options["source"] = field.name
    if api.optional:
        options["required"] = False
    if api.limits:
        options["min_value"], options["max_value"] = api.limits
    if field.notation is Notation.NAMES:
        options |= {"validator": api.validator, "max_length": api.max_names}
    elif field.notation is Notation.NUMBERS:
        options["max_length"] = api.max_names
    elif api.validator:
        options["validators"] = [api.validator]
    return options


class SpecRequest(RequestSerializer, JobFields):
    project = serializers.CharField(max_length=63)
    deviceType = serializers.CharField(source="device_type", max_length=150)

    class Meta(JobFields.Meta):
        fields = ["cpu", "memory", "disk", "project", "deviceType"]

    @classmethod
    def parse_spec(cls, data: Any) -> JobSpec:
        """Raises ValidationError."""
        if data is None:  # Only `is_valid` reports a null body as an error of the whole body.
            cls(data=data).is_valid(raise_exception=True)
        return JobSpec(**cached_serializer(cls).run_validation(data))


class JobBody(SpecRequest):
    class Meta(JobFields.Meta):
        fields = [*SpecRequest.Meta.fields, *JobFields.Meta.fields]

    def to_internal_value(self, data: Any) -> Any:
        if type(self) is JobBody and isinstance(data, Mapping) and data.get("application"):
            return cached_serializer(ForecastBody).to_internal_value(data)  # It needs no name, image or command.
        return super().to_internal_value(data)

    def validate(self, fields: dict[str, Any]) -> dict[str, Any]:
        fields.setdefault("kind", (JobKind.DISTRIBUTED if fields.get("nodes", 1) > 1 else JobKind.REGULAR).value)
        if fields.get("sweep") and not fields.get("array_indices"):
            fields["array_indices"] = _whole_sweep(fields["sweep"])
        if errors := _find_contradictions(JobSpec(**fields)):
            raise serializers.ValidationError(errors)
        return fields


class ForecastBody(JobBody):
    class Meta(JobBody.Meta):
        extra_kwargs = {name: {"required": False, "allow_blank": True} for name in ("name", "image", "command")}


class CorrectionBody(RequestSerializer, JobFields):
    class Meta(JobFields.Meta):
        fields = ["image", "command", "env"]
        extra_kwargs = {
            "image": {"required": False},
            "command": {"required": False},
            "env": {"help_text": "Replaces all the variables."},
        }


def copy_job_body(job: Job, *, by: User, alone: bool = False) -> JobCopy:
    """Returns a body that submits the job again. An array's first job gives the array, any other its own index."""
    body = _to_body(job, job.project.name, job.device_type.name) | {"resumeFrom": None}
    if job.application:  # The application gives these again.
        body |= {"command": "", "ports": [port for port in job.ports if port != job.application_port]}
    if not _names_its_framework(job):  # It then follows a change of the command or the size.
        del body["framework"]
    if job.array_id and (alone or not job.leads_array):
        body |= {"arrayIndices": str(job.array_index), "arrayMaxRunning": None}
    return fields_for_copy(body, by_owner=by.pk == job.user_id)


def build_template_body(spec: JobSpec) -> dict[str, Any]:
    """Leaves out the fields that name other jobs or a snapshot, since a template outlives those."""
    left_out: dict[str, Any] = {"dependencies": [], "resumeFrom": None, "codeSnapshot": None}
    body = _to_body(spec, spec.project, spec.device_type) | left_out
    return {name: value for name, value in body.items() if value or name != "framework"}


def _names_its_framework(job: Job) -> bool:
    if any(note["code"] == RunCode.FRAMEWORK_CHOSEN for note in job.forecast.get("notes", ())):
        return False
    return job.framework != Framework.PLAIN or bool(choose_framework(job.command, nodes=job.nodes, batch=job.batch))


def _whole_sweep(grids: list[dict[str, list[str]]]) -> str:
    return f"0-{count_combinations(grids) - 1}"


def _to_body(job: Any, project: str, device_type: str) -> dict[str, Any]:
    body = {"project": project, "deviceType": device_type, **cached_serializer(JobFields).to_representation(job)}
    if job.sweep and job.array_indices == _whole_sweep(job.sweep):  # The indices then follow a change of the sweep.
        body["arrayIndices"] = None
    return body


def _find_contradictions(spec: JobSpec) -> dict[str, str]:
    errors = {}
    if spec.parameter_servers and spec.framework != Framework.TENSORFLOW:
        errors["parameterServers"] = _("Only TensorFlow jobs have parameter servers.")
    if (spec.git_revision or spec.git_secret) and not spec.git_repository:
        errors["gitRepository"] = _("Name the repository too.")
    if spec.code_snapshot and spec.git_repository:
        errors["codeSnapshot"] = _("Give either a snapshot or a git repository.")
    if spec.array_max_running and not spec.array_indices:
        errors["arrayIndices"] = _("Give the array's indices too.")
    if spec.application and (spec.command.strip() or spec.batch):
        errors["command"] = _("Give either an application or a command.")
    if spec.application and spec.array_indices:
        errors["arrayIndices"] = _("A session cannot be an array.")
    if (spec.idle_timeout_seconds or spec.tensorboard_jobs) and not spec.application:
        errors["application"] = _("Name the application too.")
    if spec.idle_timeout_seconds and spec.idle_timeout_seconds < MIN_IDLE_SECONDS:
        errors["idleTimeoutSeconds"] = _("Write a time of at least %(least)s s.") % {"least": MIN_IDLE_SECONDS}
    if spec.sweep and parse_indices(spec.array_indices)[-1] >= count_combinations(spec.sweep):
        message = _("The sweep's jobs have the indices %(indices)s. Leave this out to run them all.")
        errors["arrayIndices"] = message % {"indices": _whole_sweep(spec.sweep)}
    if swept := [name for grid in spec.sweep for name in grid if name in spec.secrets]:
        errors["sweep"] = _("%(name)s is set twice.") % {"name": swept[0]}
    if twice := [name for name in spec.secrets if name in spec.env]:
        errors["secrets"] = _("%(name)s is set twice.") % {"name": twice[0]}
    return errors
