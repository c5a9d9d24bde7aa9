"""A job that has not been submitted, in one cluster: its checks, the sizes on offer and its forecast."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import inf
from typing import Any

from django.conf import settings
from django.utils.translation import gettext as _

from accounts.models import Membership, Role, User
from core.errors import BerthError, InvalidField
from jobs.codes import RunCode, SessionCode
from jobs.forecasting.cache import CachedProject, CurrentPlan, forecast_cache
from jobs.lifecycle.dependencies import dependencies_check
from jobs.lifecycle.parents import forecast_parent_notes
from jobs.lifecycle.promises import to_iso
from jobs.lifecycle.resumes import CannotResume, Resume, load_resume
from jobs.lifecycle.run_history import work_key
from jobs.manifests.environment import session_folder
from jobs.messages import explain, reason_message
from jobs.policy import CatalogueEntry, EffectivePolicy, priority_violation
from jobs.scheduler.positions import to_datetime
from jobs.scheduler.promised import PromisedStart, no_promise, promised_start
from jobs.scheduler.published import CacheVersions
from jobs.spec import JobSpec, build_request
from jobs.spec.shares import ResolvedShare, resolve_share
from jobs.validators import parse_indices
from kube.quantities import format_amount
from planning.budgets import as_hours
from planning.checks import Decision
from planning.cluster_state import Placement
from planning.defaults import full_amounts
from planning.forecast import Choices, Cost, Forecast, forecast, list_choices
from planning.ordering import Ordering
from planning.quota import as_devices
from planning.reasons import Code, Reason, Verdict, reason
from planning.request import Request
from planning.snapshot import CPU, MEMORY, Pool
from quotas.selectors import QuotaStatus, build_quota_status, get_owner
from resources.devices.types import vendor_resource
from resources.models import Cluster
from resources.snapshot import InventorySnapshot

# A stored forecast may lack these.
_LATER_FIELDS = dict.fromkeys(("leastCpu", "leastMemory", "charge", "latestStart", "cost"))


class Refused(BerthError):
    def __init__(self, why: Reason, **extra: Any) -> None:
        super().__init__(str(why.code), reason_message(why), details=dict(why.details), **extra)


@dataclass(frozen=True)
class Offer:
    pool: Pool
    quota: QuotaStatus
    choices: Choices


@dataclass(frozen=True)
class Candidate:
    """All its answers come from one plan, so they agree with each other."""

    spec: JobSpec
    membership: Membership
    project: CachedProject
    policy: EffectivePolicy
    cluster: Cluster
    plan: CurrentPlan
    request: Request
    resume: Resume | None
    notes: Sequence[Reason]  # These hold at every size.

    @property
    def pool(self) -> Pool | None:
        return self.plan.inventory.snapshot.pools.get(self.request.device_type)

    @property
    def share(self) -> dict[str, Any] | None:
        return ResolvedShare(self.request.share).stored

    @property
    def indices(self) -> list[int]:
        """An array has a job for each. For a resume they may be fewer than those that were asked for."""
        if self.resume:
            return self.resume.indices
        return parse_indices(self.spec.array_indices) if self.spec.array_indices else []

    @property
    def size(self) -> int:
        """The number of jobs, which is more than one for an array."""
        return len(self.indices) or 1

    def with_request(self, request: Request) -> "Candidate":
        """The result has the time limit that the budgets cover at that size."""
        if not request.default_limit:
            return replace(self, request=request)
        with self.plan.lock:
            request = self.plan.view.within_budget(request)
        return replace(self, request=request, policy=replace(self.policy, time_limit_seconds=request.time_limit))

    def decide(self, request: Request | None = None) -> Decision:
        with self.plan.lock:
            return self.plan.view.decide(request or self.request)

    def verdict(self) -> Verdict:
        with self.plan.lock:
            return self.plan.view.verdict(self.request)

    def offer(self) -> Offer:
        request, pool, view = self.request, self.pool, self.plan.view
        if request.limits is None or pool is None:
            raise Refused(reason(Code.DEVICE_TYPE_NOT_ALLOWED, deviceType=request.device_type))
        with self.plan.lock:
            quota = build_quota_status(request.owner, pool.name, request.limits, view.after.usage, pool.card_memory)
            return Offer(pool, replace(quota, kind=pool.kind), list_choices(request, view))

    def forecast(self) -> "JobForecast":
        view, inventory, load_estimator, lock = self.plan
        is_valid = partial(fits_shared_memory, inventory=inventory)
        with lock:
            result = forecast(self.request, view, load_estimator, self._on_other_types(), is_valid)
            placements = view.place_array(self.request, self.size) if self.size > 1 else []
        notes = (*result.notes, *self._notes(whole_array_starts=bool(placements)))
        return JobForecast(**vars(result) | {"notes": notes}, candidate=self, array_placements=placements)

    def _on_other_types(self) -> Iterator[Request]:
        """Yields the same job on each other device type that is open to the user and can run its image."""
        request, inventory, limits = self.request, self.plan.inventory, self.project.limits
        entry = self.project.policies.catalogue.entry_for(self.spec.image) if self.spec.image else None
        others = limits.open_types(self.project.id)
        compatible = (name for name in others if _is_compatible(name, request.device_type, inventory, entry))
        for name in sorted(compatible, key=partial(_rank_by_card_memory, request.device_type, inventory)):
            type_limits = limits.limits(request.owner, name)
            share = resolve_share(self.share or self.spec.share, name, inventory)
            spec, policies = self.spec.replace(device_type=name), self.project.policies
            limit, longest = (
                policies.time_limit(spec, request.owner),
                policies.time_limits(spec, self.project.id).longest,
            )
            if type_limits and share.share == request.share and not share.refusal and (limit or 0) <= (longest or inf):
                times = {"time_limit": limit, "default_limit": request.default_limit and limit}
                yield request.replace(device_type=name, limits=type_limits, plugin_limit=share.plugin_limit, **times)

    def _notes(self, *, whole_array_starts: bool) -> Iterator[Reason]:
        if self.resume:
            yield from self.resume.notes()
        yield from self.notes
        if self.request.shortened_limit or (self.request.default_limit and not self.spec.application):
            seconds = {"seconds": self.request.time_limit, "defaultSeconds": self.request.default_limit}
            yield reason(RunCode.LIMITED_FOR_BUDGET, **seconds)
        if self.spec.application:
            yield from self.session_notes()
        elif self.policy.collects_results:
            yield reason(RunCode.NO_OUTPUT_FOLDER, bytes=settings.BERTH_RESULTS_BYTES)
        if self.spec.priority and self.cluster.ordering != Ordering.PRIORITY:
            yield reason(RunCode.PRIORITY_UNUSED)
        if self.spec.preemptible:
            yield reason(RunCode.MAY_BE_PREEMPTED, seconds=self.policy.policy.grace_seconds)
        if self.size > 1 and not whole_array_starts:
            yield reason(RunCode.FIRST_OF_ARRAY, size=self.size)

    def session_notes(self) -> Iterator[Reason]:
        spec, policy = self.spec, self.policy
        limits = {"limitSeconds": policy.time_limit_seconds, "idleSeconds": spec.idle_timeout_seconds}
        yield reason(SessionCode.SESSION_LIMITS, **limits)
        folders = [] if policy.collects_results else [each.mount_path for each in policy.volumes if not each.read_only]
        start = session_folder(spec, policy, "$BERTH_OUTPUT_DIR")
        if not spec.tensorboard_jobs:
            yield reason(SessionCode.LASTING_FOLDERS, folders=folders, bytes=settings.BERTH_RESULTS_BYTES, start=start)


def build_candidate(
    user: User,
    spec: JobSpec,
    membership: Membership,
    project: CachedProject,
    cluster: Cluster,
    versions: CacheVersions,
    *,
    gave_limit: bool = False,
    notes: Sequence[Reason] = (),
) -> Candidate:
    """Raises InvalidField if the job breaks its project's policy, or its shared memory exceeds its memory.

    Unless the user `gave_limit`, a budget may shorten the job's time limit.
    """
    owner, policies = get_owner(membership), project.policies
    limits, policy = project.limits.limits(owner, spec.device_type), policies.effective(spec, owner)
    resume = load_resume(user, spec, policy) if spec.resume_from else None
    if resume:
        policy = policy.with_output_volume(resume.volume)
    as_manager = user.is_superuser or membership.role == Role.MANAGER
    violation = policies.find_violation(spec, owner, spec.device_type)
    violation = violation or priority_violation(spec.priority, policy.policy, as_manager=as_manager)
    if limits and violation:  # On a closed device type, the forecast refuses the job for that reason instead.
        raise InvalidField(violation.details["field"], reason_message(violation))

    plan, key = forecast_cache.get_plan(cluster, versions), work_key(owner, spec.image, spec.command)
    budgets = project.get_budgets(versions).of(owner)
    request = build_request(
        spec,
        owner=owner,
        device_type=spec.device_type,
        limits=limits,
        share=resolve_share(spec.share, spec.device_type, plan.inventory),
        delay=dependencies_check(user, spec.dependencies),
        time_limit=policy.time_limit_seconds,
        history=forecast_cache.plans[cluster.pk].get_history(cluster, versions, project, key),
        grace=policy.stop_seconds,
        budgets=budgets,
        default_limit=policy.time_limit_seconds if budgets and not gave_limit else None,
    )
    if policies.image_secret(owner.user, spec.image):
        request = request.replace(secrets=request.secrets._replace(own=True))
    pool = plan.inventory.snapshot.pools.get(spec.device_type)
    if limits and pool and not fits_shared_memory(request, plan.inventory):
        message = _("Shared memory is part of the job's memory, %(memory)s, so it cannot be larger.")
        memory = format_amount(MEMORY, _most_memory(request, plan.inventory))
        raise InvalidField("sharedMemory", message % {"memory": memory})
    if resume and request.delay and request.delay.code == RunCode.DEPENDENCY_NEVER_MET:
        message = _("%(cause)s Resume that job first, or give other dependencies.")
        message %= {"cause": reason_message(request.delay)}
        raise CannotResume(RunCode.DEPENDENCY_NEVER_MET, message, field="dependencies")
    is_primary = all(link.cluster_id != cluster.pk for link in project.links[1:])
    parent_notes = forecast_parent_notes(spec, owner, policies, overflow_cluster=None if is_primary else cluster.pk)
    candidate = Candidate(spec, membership, project, policy, cluster, plan, request, resume, [*notes, *parent_notes])
    return candidate.with_request(request) if request.default_limit else candidate


def fits_shared_memory(request: Request, inventory: InventorySnapshot) -> bool:
    return not request.shared_memory or request.shared_memory <= _most_memory(request, inventory)


def _most_memory(request: Request, inventory: InventorySnapshot) -> int:
    """The default memory depends on the job's size and on the cluster's nodes."""
    snapshot = inventory.snapshot
    return full_amounts(request.replace(shared_memory=0, grows=True), snapshot.pools[request.device_type], snapshot)[
        MEMORY
    ]


def _rank_by_card_memory(asked: str, inventory: InventorySnapshot, other: str) -> tuple[int, int]:
    """Cards with as much memory come first, then those of unknown size, then smaller ones. The closest lead each."""
    wanted, offered = (inventory.members[name].memory_mib for name in (asked, other))
    if not (wanted and offered):
        return 1, 0
    return 0 if offered >= wanted else 2, abs(offered - wanted)


def _is_compatible(other: str, asked: str, inventory: InventorySnapshot, entry: CatalogueEntry | None) -> bool:
    """The vendor must be the same whatever the catalogue says, because an image may install CUDA as it starts."""
    if other == asked or other not in inventory.members or asked not in inventory.members:
        return False

    def family(name: str) -> tuple[str, list[str], bool]:
        vendor = vendor_resource(inventory.types[name]).partition("/")[0].split(".")[-2:]
        return inventory.types[name].kind, vendor, inventory.members[name].sliced

    def architecture(name: str) -> str:
        return inventory.types[name].architecture or inventory.members[name].architecture

    if family(other) != family(asked):
        return False
    return other in entry.device_types if entry and entry.device_types else architecture(other) == architecture(asked)


@dataclass(frozen=True, kw_only=True)
class JobForecast(Forecast):
    candidate: Candidate
    array_placements: Sequence[Placement]  # One for each job of an array if all of them start now, and otherwise none.

    @property
    def all_start_now(self) -> bool:
        """An array's verdict is about its first job."""
        return self.verdict == Verdict.STARTS_NOW and (self.candidate.size == 1 or bool(self.array_placements))

    def with_notes(self, *, before: Sequence[Reason] = (), after: Sequence[Reason] = ()) -> "JobForecast":
        return replace(self, notes=(*before, *self.notes, *after))

    def as_json(self) -> dict[str, Any]:
        """Returns the form that is stored with a job. `explain_forecast` adds the messages."""
        promise = self._promised_start()
        return {
            "verdict": str(self.verdict),
            "reasons": [each.as_json() for each in self.reasons],
            "notes": [each.as_json() for each in self.notes],
            "alternatives": [self._changed_fields(each) for each in self.alternatives],
            "position": self.start.position,
            "estimatedStart": to_iso(to_datetime(self.start.at)),
            "estimateBasis": reason(self.start.basis).as_json(),
            "latestStart": to_iso(promise.latest),
            "promiseBasis": promise.basis and promise.basis.as_json(),
            "cpu": _format_optional(CPU, self.cpu),
            "memory": _format_optional(MEMORY, self.memory),
            "leastCpu": _format_optional(CPU, self.least_cpu),
            "leastMemory": _format_optional(MEMORY, self.least_memory),
            "charge": self.charge and {name: as_devices(amount) for name, amount in self.charge._asdict().items()},
            "cost": self.cost and self._describe_cost(self.cost),
            "share": self.candidate.share,
            "timeLimitSeconds": self.candidate.policy.time_limit_seconds,
            "cluster": self.candidate.cluster.name,
        }

    def _describe_cost(self, cost: Cost) -> dict[str, float] | None:
        spec, limit = self.candidate.spec, self.candidate.request.time_limit
        if not limit:  # The budget was set during this submission.
            return None
        attempts = spec.total_time_seconds / limit if spec.total_time_seconds else 1 + spec.retries
        total = cost.most * attempts * self.candidate.size
        return {"hours": as_hours(cost.most), "left": as_hours(cost.left), "totalHours": as_hours(total)}

    def _promised_start(self) -> PromisedStart:
        if self.verdict != Verdict.WILL_QUEUE or self.candidate.request.delay:
            return PromisedStart()
        if latest := to_datetime(self.promise.latest if self.promise else None):
            return promised_start(latest)
        request, plan = self.candidate.request, self.candidate.plan
        with plan.lock:
            has_older_job = plan.view.has_older_job(request)
        return no_promise(self.start.basis, preemptible=request.preemptible, has_older_job=has_older_job)

    def _changed_fields(self, other: Request) -> dict[str, Any]:
        """Returns the API fields that turn the job into this alternative. The size is always given in full."""
        asked = self.candidate.request
        fields: dict[str, Any] = {
            "deviceType": other.device_type,
            "kind": str(other.kind),
            "nodes": other.nodes,
            "devicesPerNode": other.devices_per_node,
        }
        for resource, amount, before in ((CPU, other.cpu, asked.cpu), (MEMORY, other.memory, asked.memory)):
            if amount and amount != before:
                fields[resource] = format_amount(resource, amount)
        if other.time_limit != asked.time_limit:
            fields["timeLimitSeconds"] = other.time_limit
        return fields


def _format_optional(resource: str, amount: int | None) -> str | None:
    return format_amount(resource, amount) if amount else None


def explain_forecast(stored: dict[str, Any]) -> dict[str, Any]:
    messages = {name: explain(stored[name], to_owner=True) for name in ("reasons", "notes")}
    bases = {
        name: explain([each])[0] if (each := stored.get(name)) else None for name in ("estimateBasis", "promiseBasis")
    }
    return {**_LATER_FIELDS, **stored, **messages, **bases}
