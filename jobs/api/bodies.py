"""What clients send. The browser form is checked by these too."""

from typing import Any

from django.utils.translation import gettext as _
from rest_framework import serializers

from accounts.models import User
from core.api.serializers import Body, ready
from jobs.api.fields import (
    MAX_COUNT,
    MAX_PRIORITY,
    AmountFields,
    Command,
    JobFields,
    Variables,
    share_cores,
    share_memory,
)
from jobs.lists.finding import ORDERS
from jobs.models import Framework, Job
from jobs.private_variables import Copy, fields_copied
from jobs.spec import JobSpec
from jobs.states import State
from jobs.validators import validate_image
from planning.request import JobKind


class _Asking(Body, AmountFields):
    project = serializers.CharField(max_length=63)
    deviceType = serializers.CharField(source="device_type", max_length=150)

    @classmethod
    def spec_of(cls, data: Any) -> JobSpec:
        """Raises ValidationError."""
        if data is None:  # Only `is_valid` words this one as an error of the whole body.
            cls(data=data).is_valid(raise_exception=True)
        return JobSpec(**ready(cls).run_validation(data))


class ChoicesQuery(_Asking):
    shareCores = share_cores()
    shareMemory = share_memory()

    def validate(self, fields: dict[str, Any]) -> dict[str, Any]:
        parts = {"cores": fields.pop("shareCores", None), "memory": fields.pop("shareMemory", None)}
        return {**fields, "share": {name: value for name, value in parts.items() if value is not None} or None}


class JobBody(_Asking, JobFields):
    def validate(self, fields: dict[str, Any]) -> dict[str, Any]:
        fields.setdefault("kind", (JobKind.DISTRIBUTED if fields.get("nodes", 1) > 1 else JobKind.REGULAR).value)
        if errors := _contradictions(JobSpec(**fields)):
            raise serializers.ValidationError(errors)
        return fields


class ForecastBody(JobBody):
    name = serializers.CharField(max_length=255, required=False, allow_blank=True)
    image = serializers.CharField(max_length=512, required=False, allow_blank=True, validators=[validate_image])
    command = Command(required=False, allow_blank=True)


class CorrectionBody(Body):
    image = serializers.CharField(max_length=512, required=False, validators=[validate_image])
    command = Command(required=False)
    env = Variables(required=False, help_text="Replaces all the variables.")


def body_of(job: Job, *, by: User) -> Copy:
    """What would submit the job again. An array's first job stands for the array, and any other for itself."""
    body = {"project": job.project.name, "deviceType": job.device_type.name, **JobFields(job).data}
    if job.array_id and not job.leads_array:
        body |= {"arrayIndices": str(job.array_index), "arrayMaxRunning": None}
    return fields_copied(body, by_owner=by.pk == job.user_id)


def body_of_spec(spec: JobSpec) -> dict[str, Any]:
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


class AttemptQuery(serializers.Serializer[Any]):
    attempt = serializers.IntegerField(
        source="attempt_number", min_value=1, max_value=MAX_COUNT, required=False, help_text="Omitted: the latest."
    )


class JobFilter(serializers.Serializer[Any]):
    search = serializers.CharField(
        max_length=200, required=False, help_text="Words to find in the name, the image or the owner; or an id."
    )
    project = serializers.CharField(max_length=63, required=False)
    user = serializers.CharField(max_length=150, required=False)
    state = serializers.MultipleChoiceField(
        source="states", choices=State.choices, required=False, allow_blank=True, help_text="Repeat it for several."
    )
    array = serializers.IntegerField(min_value=1, max_value=2**62, required=False, help_text="Only this array's jobs.")
    foldArrays = serializers.BooleanField(
        source="fold_arrays", required=False, help_text="List only the first job of each array that has a match."
    )
    order = serializers.ChoiceField(ORDERS, required=False)


class Reach(serializers.Serializer[Any]):
    alone = serializers.BooleanField(
        default=False, help_text="An array's first job stands for the whole array, unless this is set."
    )


class Patience(serializers.Serializer[Any]):
    mayQueue = serializers.BooleanField(
        source="may_queue", default=True, help_text="False: a job that would have to wait gets 409 and is not stored."
    )


class PriorityBody(Body):
    priority = serializers.IntegerField(min_value=-MAX_PRIORITY, max_value=MAX_PRIORITY)


class JobIds(Body, Reach):
    ids = serializers.ListField(
        child=serializers.IntegerField(min_value=1, max_value=2**62), min_length=1, max_length=500
    )
