"""Forecasts a job over all its project's clusters. The form, the API and submission all start at `get_forecaster`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from accounts.models import User
from core.errors import InvalidField
from jobs.applications import check_tensorboard_jobs, complete_session
from jobs.codes import RunCode
from jobs.files.retention import check_snapshot
from jobs.forecasting.cache import forecast_cache
from jobs.forecasting.candidate import Candidate, JobForecast, Offer, build_candidate
from jobs.forecasting.routing import allows_overflow, as_overflow, choose_cluster, usable_clusters
from jobs.models import Framework
from jobs.scheduler.budgets import Budgets
from jobs.scheduler.published import CacheVersions, read_versions
from jobs.scheduler.snapshot import load_blocked_projects
from jobs.spec import JobSpec
from jobs.spec.commands import choose_framework
from planning.checks import Decision
from planning.cluster_state import Placement
from planning.forecast import Choices, DistributedSize, RegularChoice, largest
from planning.reasons import Reason, Verdict, reason
from planning.request import JobKind
from quotas.selectors import load_primary_link
from resources.models import Cluster


def get_forecaster(*, user: User, spec: JobSpec) -> "Forecaster":
    """Raises InvalidField if the user is not a member of the project, or the job breaks its policy."""
    versions = read_versions()
    of_site = next(iter(versions.values()), CacheVersions())  # All clusters have the same site version and last job.
    site = forecast_cache.get_site(of_site)
    project, membership = site.get_membership(user, spec.project)
    gave_limit = bool(spec.time_limit_seconds)
    if spec.application:
        spec = complete_session(spec, site.applications, project.policies.time_limits(spec, project.id))
    notes = []
    if not spec.framework:
        launcher = choose_framework(spec.command, nodes=spec.nodes, batch=spec.batch)
        spec = spec.replace(framework=(launcher.framework if launcher else Framework.PLAIN).value)
        if launcher:
            notes.append(reason(RunCode.FRAMEWORK_CHOSEN, launcher=launcher.name, framework=spec.framework))
    if spec.tensorboard_jobs:
        check_tensorboard_jobs(user, spec.tensorboard_jobs)
    if spec.code_snapshot:
        check_snapshot(spec.code_snapshot, project_id=project.id)
    clusters = [link.cluster for link in project.links or [load_primary_link(membership.project)]]

    def build(cluster: Cluster) -> Candidate:
        of_cluster = versions.get(cluster.pk, CacheVersions())
        return build_candidate(user, spec, membership, project, cluster, of_cluster, gave_limit=gave_limit, notes=notes)

    def build_overflow() -> list[Candidate]:
        candidates = []
        for cluster in usable_clusters(clusters, primary.policy.volumes)[1:]:
            with suppress(InvalidField):  # The default memory there may be less than the job's shared memory.
                candidates.append(build(cluster))
        return candidates

    primary = build(clusters[0])
    return Forecaster(primary, build_overflow, of_site.last_job)


class Forecaster:
    """Looks at the overflow clusters only if the primary cluster does not start the job."""

    def __init__(self, primary: Candidate, build_overflow: Callable[[], list[Candidate]], last_job: int) -> None:
        self.primary, self._build_overflow, self.last_job = primary, build_overflow, last_job
        self.has_several_clusters = len(primary.project.links) > 1

    @cached_property
    def chosen(self) -> Candidate:
        """The job in the cluster that it would go to. If all refuse it, that is the first that has its device type."""
        if not self.has_several_clusters:
            return self.primary
        chosen = choose_cluster(self._decisions())
        return chosen or next(filter(_has_nodes, (self.primary, *self._overflow)), self.primary)

    @property
    def overflows(self) -> bool:
        return self.chosen is not self.primary

    def forecast(self) -> JobForecast:
        return self._with_note_on_clusters(self.chosen.forecast())

    def confirm(self, versions: CacheVersions) -> tuple[JobForecast, Sequence[Placement]]:
        """Forecasts again in the chosen cluster, with all that is committed. The caller holds `admission_lock`.

        It also returns the placements of the jobs that start: of a whole array, of the first job, or of none.
        """
        cluster, request = self.chosen.cluster, self.chosen.request
        if blocked := load_blocked_projects(cluster).get(request.owner.project):  # The plan may not know it yet.
            request = request.replace(delay=blocked)
        # A cached budget may lack an extension that has just been committed, or a job's end.
        request = Budgets(forecast_cache.get_site(versions).get_project(request.owner.project).policies).add_to(request)
        plan = forecast_cache.catch_up(cluster, versions)
        with plan.lock:
            forecast = self._with_note_on_clusters(replace(self.chosen, plan=plan, request=request).forecast())
            first = plan.view.decide(request).placement if forecast.verdict == Verdict.STARTS_NOW else None
        return forecast, forecast.array_placements or ([first] if first else [])

    def resized(self, kind: JobKind, nodes: int, devices_per_node: int) -> "Forecaster":
        def resize(candidate: Candidate) -> Candidate:
            request = candidate.request.replace(kind=kind, nodes=nodes, devices_per_node=devices_per_node)
            return candidate.with_request(request)

        return Forecaster(resize(self.primary), lambda: [resize(each) for each in self._overflow], self.last_job)

    def verdict_for(self, kind: JobKind, nodes: int, devices_per_node: int) -> Verdict:
        return self.resized(kind, nodes, devices_per_node).chosen.verdict()

    def offer(self) -> Offer:
        """Has every size that any cluster offers. Its pool and quota are from the first cluster that has the type."""
        offers = [self.primary.offer(), *(each.offer() for each in self._overflow)]
        if len(offers) == 1:
            return offers[0]
        first = next((each for each in offers if each.pool.nodes), offers[0])
        counts = sorted({choice.devices for each in offers for choice in each.choices.regular})
        regular = [RegularChoice(count, self.verdict_for(JobKind.REGULAR, 1, count)) for count in counts]
        sizes = [size for each in offers for size in each.choices.distributed]
        distributed = [
            self._merge([size for size in sizes if size.devices_per_node == count])
            for count in sorted({size.devices_per_node for size in sizes})
        ]
        hidden = None if distributed else first.choices.distributed_hidden
        return replace(first, choices=Choices(regular, distributed, hidden))

    def _merge(self, sizes: list[DistributedSize]) -> DistributedSize:
        count = sizes[0].devices_per_node
        # An overflow cluster does not know of the quota that jobs queued in the primary cluster are about to take.
        now = largest(
            max(size.max_nodes_now for size in sizes),
            lambda nodes: self.verdict_for(JobKind.DISTRIBUTED, nodes, count) == Verdict.STARTS_NOW,
        )
        most, fit = max(size.max_nodes for size in sizes), max(size.max_nodes_that_fit for size in sizes)
        return DistributedSize(count, most, fit, now)

    @cached_property
    def _overflow(self) -> list[Candidate]:
        return self._build_overflow()

    @cached_property
    def _primary_decision(self) -> Decision:
        return self.primary.decide()

    def _decisions(self) -> Iterator[tuple[Candidate, Decision]]:
        yield self.primary, self._primary_decision
        for each in self._overflow:
            yield each, each.decide(as_overflow(each.request))

    def _with_note_on_clusters(self, forecast: JobForecast) -> JobForecast:
        note = self._note_on_clusters(forecast.verdict) if self.has_several_clusters else None
        return forecast.with_notes(before=[note]) if note else forecast

    def _note_on_clusters(self, verdict: Verdict) -> Reason | None:
        primary, why = self.primary, self._primary_decision.reasons
        if self.overflows and verdict != Verdict.REFUSED:
            names = {"cluster": self.chosen.cluster.name, "home": primary.cluster.name}
            if not _has_nodes(primary):
                return reason(RunCode.GOES_ELSEWHERE, **names, deviceType=primary.request.device_type)
            return reason(RunCode.GOES_ELSEWHERE, **names, why=[each.as_json() for each in why])
        if verdict == Verdict.STARTS_NOW or not allows_overflow(why):
            return None
        for link in primary.project.links[1:]:
            if lacking := [each.name for each in primary.policy.volumes if link.cluster_id not in each.also_in]:
                return reason(RunCode.VOLUMES_ELSEWHERE, cluster=link.cluster.name, volumes=lacking)
        return None if verdict == Verdict.REFUSED else reason(RunCode.MAY_OVERFLOW)


def _has_nodes(candidate: Candidate) -> bool:
    return bool(candidate.pool and candidate.pool.nodes)
