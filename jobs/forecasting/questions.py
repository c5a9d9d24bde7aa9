"""What a user would get, before they submit. Nothing here is stored."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from django.utils.translation import gettext as _

from accounts.models import Membership, Role, User
from core.errors import BerthError, InvalidField
from jobs.codes import RunCode
from jobs.forecasting.outlook_cache import history_of, outlook_of
from jobs.forecasting.rosters import rosters_at
from jobs.forecasting.substitutes import can_stand_in
from jobs.lifecycle.dependencies import dependencies_check
from jobs.lifecycle.run_history import work_key
from jobs.messages import explain, reason_message
from jobs.models import Job
from jobs.policy import EffectivePolicy, priority_violation
from jobs.scheduler.marks import CacheVersions, read_marks
from jobs.scheduler.positions import moment_of
from jobs.spec import JobSpec, build_request
from jobs.spec.shares import ResolvedShare, resolve_share
from jobs.validators import parse_indices
from kube.quantities import format_amount, parse_amount
from planning.choices import Choices, list_choices
from planning.forecast import Forecast, forecast
from planning.ordering import Ordering
from planning.outlook import CyclePlan
from planning.published_outlook import PublishedOutlook
from planning.quota import Limits
from planning.reasons import Code, Reason, reason
from planning.request import Request, worker_needs
from planning.snapshot import CPU, MEMORY, Pool
from quotas.models import ProjectCluster
from quotas.selectors import QuotaStatus, build_quota_status, get_owner, load_primary_link
from resources.models import Cluster, DeviceType


class Refused(BerthError):
    def __init__(self, why: Reason, **extra: Any) -> None:
        super().__init__(str(why.code), reason_message(why), details=dict(why.details), **extra)


@dataclass(frozen=True)
class Offer:
    pool: Pool
    quota: QuotaStatus
    choices: Choices


@dataclass(frozen=True)
class Question:
    """One user's job beside its cluster's present outlook. Choices and forecast from one Question agree."""

    membership: Membership
    cluster: Cluster
    request: Request
    outlook: CyclePlan | PublishedOutlook
    grants: EffectivePolicy
    other_types: dict[str, tuple[Limits, ResolvedShare]]  # Those that are open to the user and can run the image.
    shared_memory: int
    notes: tuple[Reason, ...]
    links: tuple[ProjectCluster, ...] = ()  # All the project's, its home first.
    marks: dict[int, CacheVersions] | None = None
    device_type: DeviceType | None = None

    @property
    def share(self) -> dict[str, Any] | None:
        return ResolvedShare(self.request.share).stored

    def job_from(self, spec: JobSpec) -> Job:
        """Not yet stored."""
        return Job(
            project=self.membership.project,
            user=self.membership.user,
            cluster=self.cluster,
            device_type=self.device_type or DeviceType.objects.get(name=spec.device_type),
            awaiting=self.request.delay is not None,
            work_key=work_key(self.request.owner, spec.image, spec.command),
            **replace(spec, share=self.share).columns(),
        )

    def offer(self) -> Offer:
        request = self.request
        pool = self.outlook.before.snapshot.pools.get(request.device_type)
        if request.limits is None or pool is None:
            raise Refused(reason(Code.DEVICE_TYPE_NOT_ALLOWED, deviceType=request.device_type))
        with self.outlook.lock:
            quota = build_quota_status(
                request.owner, pool.name, request.limits, self.outlook.after.usage, pool.card_memory
            )
            return Offer(pool, quota, list_choices(request, self.outlook))

    def forecast(self) -> dict[str, Any]:
        """In the form that is stored with a job; `explain_forecast` adds the sentences."""
        request = self.request
        elsewhere = [
            request.replace(device_type=name, limits=limits, plugin_limit=terms.plugin_limit)
            for name, (limits, terms) in self.other_types.items()
        ]
        with self.outlook.lock:
            answer = forecast(request, self.outlook, elsewhere, self.holds_shared_memory)
        answer = replace(answer, notes=(*answer.notes, *self.notes))
        return {**_as_json(answer, request), "share": self.share, "timeLimitSeconds": self.grants.time_limit_seconds}

    def holds_shared_memory(self, request: Request) -> bool:
        return not self.shared_memory or self.shared_memory <= self.memory_of(request)

    def memory_of(self, request: Request) -> int:
        return worker_needs(request, self.outlook.before.snapshot.pools[request.device_type])[MEMORY]


def ask(
    *, user: User, spec: JobSpec, cluster: Cluster | None = None, marks: dict[int, CacheVersions] | None = None
) -> Question:
    """By default in the project's home cluster. To ask a further one without a query, pass the first one's `marks`."""
    marks = marks or read_marks()
    roster, membership = rosters_at(next(iter(marks.values()), CacheVersions())).of_member(user, spec.project)
    cluster = cluster or (roster.links[0] if roster.links else load_primary_link(membership.project)).cluster
    owner, book, policies = get_owner(membership), roster.limits, roster.policies
    limits, grants = book.limits(owner, spec.device_type), policies.effective(spec, owner)
    as_manager = user.is_superuser or membership.role == Role.MANAGER
    objection = policies.objection(spec, owner, spec.device_type)
    if limits and (objection := objection or priority_violation(spec.priority, grants.policy, as_manager=as_manager)):
        raise InvalidField(objection.details["field"], reason_message(objection))
    here = marks.get(cluster.pk, CacheVersions())
    outlook, inventory = outlook_of(cluster, here)
    terms = resolve_share(spec.share, spec.device_type, inventory)
    request = build_request(
        spec,
        owner=owner,
        device_type=spec.device_type,
        limits=limits,
        terms=terms,
        delay=dependencies_check(user, spec.dependencies),
        time_limit=grants.time_limit_seconds,
        history=history_of(cluster, here, owner.project, work_key(owner, spec.image, spec.command)),
        grace=grants.policy.grace_seconds,
    )
    entry = policies.catalogue.entry_for(spec.image) if spec.image else None
    other_types = {
        name: (theirs, there)
        for name in book.open_types(owner.project)
        if can_stand_in(name, spec.device_type, inventory, entry) and (theirs := book.limits(owner, name))
        if (there := resolve_share(terms.stored or spec.share, name, inventory)).share == terms.share
        and not there.refusal
    }
    question = Question(
        membership=membership,
        cluster=cluster,
        request=request,
        outlook=outlook,
        grants=grants,
        other_types=other_types,
        shared_memory=parse_amount(MEMORY, spec.shared_memory) if spec.shared_memory else 0,
        notes=tuple(_notes(spec, grants, cluster)),
        links=roster.links,
        marks=marks,
        device_type=inventory.types.get(spec.device_type),
    )
    if limits and question.device_type and not question.holds_shared_memory(request):
        message = _("Shared memory is part of the job's memory, %(memory)s, so it cannot be larger.")
        raise InvalidField("sharedMemory", message % {"memory": format_amount(MEMORY, question.memory_of(request))})
    return question


def _notes(spec: JobSpec, grants: EffectivePolicy, cluster: Cluster) -> Iterator[Reason]:
    if grants.output_volume is None:
        yield reason(RunCode.NO_OUTPUT_FOLDER)
    if spec.priority and cluster.ordering != Ordering.PRIORITY:
        yield reason(RunCode.PRIORITY_UNUSED)
    if spec.preemptible:
        yield reason(RunCode.MAY_BE_PREEMPTED, seconds=grants.policy.grace_seconds)
    if spec.array_indices:
        yield reason(RunCode.FIRST_OF_ARRAY, size=len(parse_indices(spec.array_indices)))


def explain_forecast(stored: dict[str, Any]) -> dict[str, Any]:
    sentences = {name: explain(stored[name], to_owner=True) for name in ("reasons", "notes")}
    return {**stored, **sentences, "estimateBasis": explain([stored["estimateBasis"]])[0]}


def _as_json(answer: Forecast, asked: Request) -> dict[str, Any]:
    start = moment_of(answer.start.at)
    return {
        "verdict": str(answer.verdict),
        "reasons": [each.as_json() for each in answer.reasons],
        "notes": [each.as_json() for each in answer.notes],
        "alternatives": [_overlay(each, asked) for each in answer.alternatives],
        "position": answer.start.position,
        "estimatedStart": start and start.isoformat().replace("+00:00", "Z"),
        "estimateBasis": reason(answer.start.basis).as_json(),
        "cpu": format_amount(CPU, answer.cpu) if answer.cpu else None,
        "memory": format_amount(MEMORY, answer.memory) if answer.memory else None,
    }


def _overlay(alternative: Request, asked: Request) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "deviceType": alternative.device_type,
        "kind": str(alternative.kind),
        "nodes": alternative.nodes,
        "devicesPerNode": alternative.devices_per_node,
    }
    for resource, amount, before in ((CPU, alternative.cpu, asked.cpu), (MEMORY, alternative.memory, asked.memory)):
        if amount and amount != before:
            fields[resource] = format_amount(resource, amount)
    if alternative.time_limit != asked.time_limit:
        fields["timeLimitSeconds"] = alternative.time_limit
    return fields
