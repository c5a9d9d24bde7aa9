"""The queries and replies of the job routes. A job's own fields are in `jobs.spec.serializers`."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from accounts.models import User
from core.api.serializers import RequestSerializer, ResponseSerializer, cached_serializer
from jobs.codes import State
from jobs.credentials import fields_for_reader, private_ciphertexts
from jobs.forecasting.candidate import Offer, explain_forecast
from jobs.lifecycle.arrays import ArraySummary, load_array_summaries
from jobs.lists.awaited import load_awaited_by
from jobs.lists.filters import ORDERS
from jobs.lists.notes import load_notes
from jobs.messages import explain
from jobs.messages.impact import impact_message, offer_message
from jobs.models import JOB_KINDS, Attempt, Event, Job, JobImpact, Results
from jobs.models.fields import MAX_COUNT, MAX_PRIORITY, MAX_TIME_LIMIT
from jobs.scheduler.impacts import load_impact
from jobs.scheduler.positions import QueuePositions
from jobs.scheduler.promised import PromisedStarts
from jobs.spec.field_types import Duration, OptionalText, ShareFields, share_cores, share_memory
from jobs.spec.serializers import JobFields, SpecRequest
from planning.reasons import Verdict
from quotas.serializers import DevicesField, Quota
from resources.models import RULES
from resources.validators import validate_one_line

VERDICTS = [verdict.value for verdict in Verdict]
POSITION = "Among the jobs that wait for the same device type, from 1."
BASIS = "What the estimate rests on, or why there is none."
ESTIMATED_START = "The likely start. It can move either way."
LATEST_START = "The promised start: the job runs by then. It only moves earlier, unless the owner is told why."
PROMISE_BASIS = "What the promise includes, or why a waiting job has none."


class ChoicesQuery(SpecRequest):
    shareCores = share_cores()
    shareMemory = share_memory()

    def validate(self, fields: dict[str, Any]) -> dict[str, Any]:
        parts = {"cores": fields.pop("shareCores", None), "memory": fields.pop("shareMemory", None)}
        return {**fields, "share": {name: value for name, value in parts.items() if value is not None} or None}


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
    deviceType = serializers.CharField(source="device_type", max_length=150, required=False)
    node = serializers.CharField(
        max_length=253, required=False, help_text="Jobs that are on it, or ended after a run on it."
    )
    array = serializers.IntegerField(min_value=1, max_value=2**62, required=False, help_text="Only this array's jobs.")
    foldArrays = serializers.BooleanField(
        source="fold_arrays", required=False, help_text="List only the first job of each array that has a match."
    )
    order = serializers.ChoiceField(ORDERS, required=False)


class ArrayScopeQuery(serializers.Serializer[Any]):
    alone = serializers.BooleanField(
        default=False, help_text="An array's first job stands for the whole array, unless this is set."
    )


class MayQueueQuery(serializers.Serializer[Any]):
    mayQueue = serializers.BooleanField(
        source="may_queue", default=True, help_text="False: a job that would have to wait gets 409 and is not stored."
    )


class PriorityBody(RequestSerializer):
    priority = serializers.IntegerField(min_value=-MAX_PRIORITY, max_value=MAX_PRIORITY)


class TimeLimitBody(RequestSerializer):
    timeLimitSeconds = Duration(
        source="seconds", min_value=1, max_value=MAX_TIME_LIMIT, help_text="Counted from the start of each attempt."
    )
    mayStop = serializers.BooleanField(
        source="may_stop", default=True, help_text="False: a limit that would stop the job within a minute gets 409."
    )


class ExtensionBody(RequestSerializer):
    seconds = Duration(min_value=1, max_value=MAX_TIME_LIMIT, help_text="Added to the time limit.")


class ReasonBody(RequestSerializer):
    reason = serializers.CharField(
        source="explanation",
        max_length=200,
        allow_blank=True,
        required=False,
        validators=[validate_one_line],
        help_text="The job's owner sees it.",
    )


class Reason(ResponseSerializer):
    code = serializers.CharField()
    message = serializers.CharField()
    details = serializers.DictField(help_text="The numbers behind it: CPU in thousandths, memory in bytes.")


@extend_schema_field(Reason(many=True))
class ReasonsField(serializers.Field[Any, Any, Any, Any]):
    def to_representation(self, value: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return explain(value)


class Alternative(ResponseSerializer):
    deviceType = serializers.CharField()
    kind = serializers.ChoiceField(JOB_KINDS)
    nodes = serializers.IntegerField()
    devicesPerNode = serializers.IntegerField()
    cpu = serializers.CharField(required=False)
    memory = serializers.CharField(required=False)
    timeLimitSeconds = serializers.IntegerField(required=False)


class ForecastCharge(ResponseSerializer):
    devices = DevicesField(help_text="What the job adds to its owner's quota in use, the surcharge included.")
    surcharge = DevicesField(help_text="The part that is charged for CPU or memory.")


class ForecastCost(ResponseSerializer):
    hours = serializers.FloatField(help_text="The most that one attempt can cost. Its admission reserves this much.")
    left = serializers.FloatField(help_text="What the tighter budget has left for this job.")
    totalHours = serializers.FloatField(help_text="The most for a whole array, with all retries or the total time.")


class Forecast(ResponseSerializer):
    verdict = serializers.ChoiceField(VERDICTS)
    cluster = serializers.CharField(help_text="Where the job goes.")
    reasons = Reason(many=True)
    notes = Reason(many=True, help_text="Caveats that do not change the verdict.")
    alternatives = Alternative(many=True, help_text="Laid over the body, each is a job that starts now.")
    position = serializers.IntegerField(allow_null=True, help_text=POSITION)
    estimatedStart = serializers.DateTimeField(allow_null=True, help_text=ESTIMATED_START)
    estimateBasis = Reason(help_text=BASIS)
    latestStart = serializers.DateTimeField(
        allow_null=True, help_text="What the job is promised if it is submitted now."
    )
    promiseBasis = Reason(allow_null=True, help_text=PROMISE_BASIS)
    cpu = serializers.CharField(allow_null=True, help_text="On each node, the default filled in.")
    memory = serializers.CharField(allow_null=True, help_text="On each node, the default filled in.")
    leastCpu = serializers.CharField(allow_null=True, help_text="Set if a job that waits may get less than `cpu`.")
    leastMemory = serializers.CharField(allow_null=True, help_text="Likewise for `memory`.")
    charge = ForecastCharge(allow_null=True, help_text="Null for a preemptible job, and on a CPU-only type.")
    cost = ForecastCost(allow_null=True, help_text="Null if no budget applies.")
    share = ShareFields(allow_null=True, help_text="Of each card, as it is charged and sent.")
    timeLimitSeconds = serializers.IntegerField(allow_null=True, help_text="The project's default filled in.")

    def to_representation(self, instance: dict[str, Any]) -> dict[str, Any]:
        return explain_forecast(instance)


class RegularChoice(ResponseSerializer):
    devices = serializers.IntegerField()
    verdict = serializers.ChoiceField(VERDICTS)


class Regular(ResponseSerializer):
    choices = RegularChoice(source="choices.regular", many=True)


class DistributedSize(ResponseSerializer):
    devicesPerNode = serializers.IntegerField()
    maxNodes = serializers.IntegerField()
    maxNodesThatFit = serializers.IntegerField()
    maxNodesNow = serializers.IntegerField()


class Distributed(ResponseSerializer):
    enabled = serializers.BooleanField(source="choices.distributed_enabled")
    reason = serializers.SerializerMethodField()
    sizes = DistributedSize(source="choices.distributed", many=True)

    @extend_schema_field(Reason(allow_null=True))
    def get_reason(self, offer: Offer) -> dict[str, Any] | None:
        hidden = offer.choices.distributed_hidden
        return explain([hidden.as_json()])[0] if hidden else None


class Choices(ResponseSerializer):
    rule = serializers.ChoiceField(RULES, source="pool.rule")
    quota = Quota()
    regular = Regular(source="*")
    distributed = Distributed(source="*")


class Worker(ResponseSerializer):
    index = serializers.IntegerField()
    role = serializers.CharField(help_text="worker, or ps for a parameter server.")
    pod = serializers.CharField()
    node = serializers.CharField(allow_blank=True)
    phase = serializers.CharField(help_text="The pod's phase, or Deleted.")
    exitCode = serializers.IntegerField(allow_null=True)

    def to_representation(self, worker: dict[str, Any]) -> dict[str, Any]:
        return {name: worker.get(name) for name in self._declared_fields}  # Workers are stored in camel case.


class JobAttempt(ResponseSerializer):
    number = serializers.IntegerField()
    cluster = serializers.SerializerMethodField()
    namespace = serializers.CharField()
    volcanoJob = serializers.CharField(source="name")
    plannedNodes = serializers.SerializerMethodField()
    workers = Worker(many=True)
    cpu = serializers.CharField(source="worker_amounts.cpu", allow_null=True, help_text="What each worker has.")
    memory = serializers.CharField(source="worker_amounts.memory", allow_null=True, help_text="What each worker has.")
    outcome = OptionalText(required=True, help_text="The state that this attempt leaves the job in.")
    reasons = ReasonsField()
    exitCode = serializers.IntegerField(allow_null=True)
    timeLimitSeconds = serializers.IntegerField(allow_null=True)
    outputFolder = OptionalText(required=True)
    admittedAt = serializers.DateTimeField()
    startedAt = serializers.DateTimeField(allow_null=True)
    endedAt = serializers.DateTimeField(allow_null=True)

    def get_cluster(self, attempt: Attempt) -> str:
        is_jobs_cluster = attempt.cluster_id == attempt.job.cluster_id  # That one is loaded, which saves a query.
        return (attempt.job.cluster if is_jobs_cluster else attempt.cluster).name

    def get_plannedNodes(self, attempt: Attempt) -> list[str]:
        return list(dict.fromkeys(pod["node"] for pod in attempt.assignments))


class JobEvent(Reason):
    at = serializers.DateTimeField()
    attempt = serializers.IntegerField(allow_null=True)

    def to_representation(self, event: Event) -> dict[str, Any]:
        described = explain([{"code": event.code, "details": event.details}])[0]
        return {"at": self.fields["at"].to_representation(event.at), "attempt": event.attempt, **described}


class QueuedJob(ResponseSerializer):
    id = serializers.IntegerField()
    name = serializers.CharField()
    user = serializers.CharField(source="user.username")
    project = serializers.CharField(source="project.name")
    priority = serializers.IntegerField()
    arrayIndex = serializers.IntegerField(allow_null=True)


class AwaitedJob(ResponseSerializer):
    job = QueuedJob(allow_null=True, help_text="Null for another project's.")
    nodes = serializers.IntegerField()
    devicesPerNode = serializers.IntegerField()
    deviceKind = serializers.CharField(help_text="gpu, npu or cpu.")
    share = ShareFields(allow_null=True, help_text="Of each card. Null: whole cards.")
    startedAt = serializers.DateTimeField(allow_null=True)
    endsBy = serializers.DateTimeField(
        allow_null=True, help_text="When it reaches its time limit, if it runs with one."
    )


class AwaitedJobs(ResponseSerializer):
    """The jobs that must end before a waiting job starts, or the job ahead that must start first."""

    jobs = AwaitedJob(many=True)
    more = serializers.BooleanField(help_text="There are further ones.")


class LimitOffer(ResponseSerializer):
    timeLimitSeconds = serializers.IntegerField(source="offered_limit", help_text="Counted from the job's start.")
    stopsAt = serializers.DateTimeField(help_text="When the job would reach that limit.")
    startsBy = serializers.DateTimeField(
        allow_null=True, help_text="Null if other jobs without a limit are in the way."
    )
    startingJobs = serializers.IntegerField(help_text="How many of the waiting jobs would be promised that start.")
    message = serializers.SerializerMethodField()

    def get_message(self, impact: JobImpact) -> str:
        return offer_message(impact)


class Impact(ResponseSerializer):
    """What a running job costs the waiting ones."""

    deviceType = serializers.CharField(help_text="That of the idle devices.")
    idleDevices = serializers.IntegerField()
    waitingJobs = serializers.IntegerField()
    otherJobs = serializers.IntegerField(help_text="The further running jobs that those wait for.")
    message = serializers.SerializerMethodField()
    offer = serializers.SerializerMethodField(help_text="A time limit that would help them.")

    def get_message(self, impact: JobImpact) -> str:
        return impact_message(impact)

    @extend_schema_field(LimitOffer(allow_null=True))
    def get_offer(self, impact: JobImpact) -> Any:
        return cached_serializer(LimitOffer).to_representation(impact) if impact.has_offer else None


class CollectedResults(ResponseSerializer):
    """The output folder of a job without an output volume, as Berth last collected it."""

    files = serializers.SerializerMethodField()
    size = serializers.SerializerMethodField(help_text="In bytes.")
    expired = serializers.BooleanField()
    problems = ReasonsField(help_text="Why the latest attempt's results are missing or incomplete.")

    def get_files(self, results: Results) -> int:
        return results.tree.file_count if results.tree else 0

    def get_size(self, results: Results) -> int:
        return results.tree.size if results.tree else 0


class JobArray(ResponseSerializer):
    id = serializers.IntegerField(help_text="That of its first job.")
    size = serializers.IntegerField()
    states = serializers.DictField(child=serializers.IntegerField(), help_text="How many of its jobs are in each.")


class JobSummary(ResponseSerializer, JobFields):
    """A job with its state and queue position."""

    id = serializers.IntegerField()
    state = serializers.ChoiceField(State.choices)
    held = serializers.BooleanField(help_text="It is not admitted, nor tried again, until it is released.")
    reasons = ReasonsField(help_text="Why it waits, or ended as it did.")
    exitCode = serializers.IntegerField(allow_null=True)
    user = serializers.CharField(source="user.username")
    project = serializers.CharField(source="project.name")
    cluster = serializers.CharField(source="cluster.name")
    deviceType = serializers.CharField(source="device_type.name")
    createdAt = serializers.DateTimeField()
    startedAt = serializers.DateTimeField(allow_null=True)
    finishedAt = serializers.DateTimeField(allow_null=True)
    position = serializers.SerializerMethodField(help_text=f"While it is queued. {POSITION}")
    estimatedStart = serializers.SerializerMethodField(help_text=ESTIMATED_START)
    estimateBasis = serializers.SerializerMethodField(help_text=BASIS)
    latestStart = serializers.SerializerMethodField(help_text=LATEST_START)
    promiseBasis = serializers.SerializerMethodField(help_text=PROMISE_BASIS)
    array = serializers.SerializerMethodField()
    arrayIndex = serializers.IntegerField(allow_null=True)
    sweepValues = serializers.DictField(child=serializers.CharField(), help_text="Its own combination of `sweep`.")
    resumedBy = serializers.IntegerField(allow_null=True, help_text="The job that goes on in its output folder.")
    privateVariables = serializers.SerializerMethodField(help_text="Those of `env` that only the job's owner can read.")

    _reader: User
    _positions: QueuePositions
    _promises: PromisedStarts
    _arrays: dict[int, ArraySummary]

    @classmethod
    def serialize(cls, job: Any, *, reader: User, just_submitted: bool = False) -> dict[str, Any]:
        return cls.serialize_many([job], reader=reader, just_submitted=just_submitted)[0]

    @classmethod
    def serialize_many(cls, jobs: Sequence[Job], *, reader: User, just_submitted: bool = False) -> list[dict[str, Any]]:
        serializer = cached_serializer(cls)
        serializer._reader = reader
        serializer._positions = QueuePositions(just_submitted_to=jobs[0].cluster_id if just_submitted else None)
        serializer._promises = PromisedStarts(jobs, just_submitted=just_submitted)
        serializer._arrays = load_array_summaries(jobs)
        return [serializer.to_representation(job) for job in jobs]

    def to_representation(self, job: Job) -> dict[str, Any]:
        return fields_for_reader(super().to_representation(job), to_owner=job.user_id == self._reader.pk)

    def get_privateVariables(self, job: Job) -> list[str]:
        return list(private_ciphertexts(job.env))

    def get_position(self, job: Job) -> int | None:
        found = self._positions.get(job)
        return found.position if found else None

    def get_estimatedStart(self, job: Job) -> datetime | None:
        found = self._positions.get(job)
        return found.start if found else None

    @extend_schema_field(Reason(allow_null=True))
    def get_estimateBasis(self, job: Job) -> dict[str, Any] | None:
        found = self._positions.get(job)
        return found.explained if found else None

    def get_latestStart(self, job: Job) -> datetime | None:
        return self._promises.get(job, self._positions.get(job)).latest

    @extend_schema_field(Reason(allow_null=True))
    def get_promiseBasis(self, job: Job) -> dict[str, Any] | None:
        return self._promises.get(job, self._positions.get(job)).explained

    @extend_schema_field(JobArray(allow_null=True))
    def get_array(self, job: Job) -> Any:
        if job.array_id is None:
            return None
        return cached_serializer(JobArray).to_representation(self._arrays[job.array_id])

    def get_fields(self) -> dict[str, Any]:
        fields = super().get_fields()
        for field in fields.values():
            field.required = True  # A reply has every field, including those that a request may omit.
        return fields


class JobDetail(JobSummary):
    """A job with its forecast, attempts and timeline."""

    forecast = Forecast(help_text="As it was at submission.")
    attempts = JobAttempt(many=True)
    events = JobEvent(many=True, help_text="The timeline, oldest first.")
    notes = serializers.SerializerMethodField(help_text="Reservations that it may run into, or a session's near end.")
    impact = serializers.SerializerMethodField(help_text="While it runs and keeps others waiting.")
    waitsFor = serializers.SerializerMethodField(help_text="While it is queued.")
    results = serializers.SerializerMethodField(help_text="Null if its output is on a volume, or it has left no files.")

    @extend_schema_field(CollectedResults(allow_null=True))
    def get_results(self, job: Job) -> Any:
        may_have_any = job.resume_from or not isinstance(job, _NewJob)
        results = Results.objects.select_related("tree").filter(job=job.pk).first() if may_have_any else None
        return results and cached_serializer(CollectedResults).to_representation(results)

    @extend_schema_field(AwaitedJobs(allow_null=True))
    def get_waitsFor(self, job: Job) -> Any:
        awaited = load_awaited_by(self._reader, job, self._positions.get(job))
        return awaited and cached_serializer(AwaitedJobs).to_representation(awaited)

    @extend_schema_field(Impact(allow_null=True))
    def get_impact(self, job: Job) -> Any:
        impact = load_impact(job)
        return impact and cached_serializer(Impact).to_representation(impact)

    @extend_schema_field(Reason(many=True))
    def get_notes(self, job: Job) -> list[dict[str, Any]]:
        return [] if isinstance(job, _NewJob) else load_notes(job)

    @classmethod
    def serialize_new(cls, job: Job, events: list[Event], attempts: Sequence[Attempt]) -> dict[str, Any]:
        """Serializes a job that was stored just now, without querying for its attempts and events."""
        return cls.serialize(_NewJob(job, events, attempts), reader=job.user, just_submitted=True)


class _NewJob:
    """Wraps a new job, and supplies its events and its attempts from memory."""

    def __init__(self, job: Job, events: list[Event], attempts: Sequence[Attempt]) -> None:
        self._job, self.events, self.attempts = job, events, attempts

    def __getattr__(self, name: str) -> Any:
        return getattr(self._job, name)


class Manifest(ResponseSerializer):
    yaml = serializers.CharField()
    exact = serializers.BooleanField(help_text="False before admission: the id and the planned hosts may differ.")
