"""Says what is free for one user. The overview, the form, the map and `GET /free` all read it from here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from typing import Any

from accounts.models import User
from jobs.forecasting.cache import CurrentPlan, forecast_cache
from jobs.forecasting.candidate import Candidate, build_candidate
from jobs.forecasting.routing import allows_overflow, as_overflow, usable_clusters
from jobs.scheduler.published import CacheVersions, read_versions
from jobs.spec import JobSpec
from planning.availability import (
    IdleCounts,
    IdleDevices,
    find_idle_devices,
    find_largest_share,
    find_largest_size,
    find_waiting_jobs,
)
from planning.quota import Owner
from planning.reasons import Reason, Verdict
from planning.request import Request
from planning.snapshot import Pool
from quotas.selectors import load_primary_link
from resources.devices.types import TypeMembers
from resources.models import Cluster, DeviceType

_SHORT_LIMITS = (4 * 3600, 3600, 600)
_NOBODY = Owner(0, 0)


class ClusterAvailability:
    """One device type of one cluster, for a member's job that has its project's defaults."""

    def __init__(self, candidate: Candidate, primary: Candidate) -> None:
        name, inventory = candidate.request.device_type, candidate.plan.inventory
        self.cluster = candidate.cluster
        self.pool: Pool = inventory.snapshot.pools[name]
        self.members: TypeMembers = inventory.members[name]
        self.stale = candidate.plan.view.before.stale
        self._candidate, self._primary = candidate, primary
        self._request = candidate.request if candidate is primary else as_overflow(candidate.request)

    @cached_property
    def idle(self) -> IdleDevices:
        with self._candidate.plan.lock:
            return find_idle_devices(self._request, self._candidate.plan.view)

    @cached_property
    def largest_share(self) -> int:
        with self._candidate.plan.lock:
            return find_largest_share(self._request, self.idle, self._candidate.plan.view.after)

    @cached_property
    def largest(self) -> Request | None:
        return find_largest_size(self._request, self.pool, self._starts)

    @cached_property
    def largest_if_short(self) -> Request | None:
        """A larger size that starts now with a shorter time limit, on devices that are kept or reserved for later."""
        if not (self.idle.kept or self.idle.reserved != self.idle.reserved_now or self.idle.count().kept):
            return None
        for limit in _SHORT_LIMITS:
            if limit < (self._request.time_limit or limit + 1):
                size = find_largest_size(self._request.replace(time_limit=limit), self.pool, self._starts)
                if size and (self.largest is None or size.devices > self.largest.devices):
                    return size
        return None

    def explain_wait(self) -> Sequence[Reason]:
        """Returns why the smallest job does not start now."""
        return self._candidate.decide(self._request.replace(devices_per_node=1 if self.pool.resource else 0)).reasons

    def _starts(self, request: Request) -> bool:
        candidate, primary = self._candidate, self._primary
        with candidate.plan.lock:
            starts = candidate.plan.view.verdict(request) == Verdict.STARTS_NOW
        if not starts or candidate is primary:
            return starts
        size = {name: getattr(request, name) for name in ("kind", "nodes", "devices_per_node", "time_limit")}
        has_volumes = candidate.cluster in usable_clusters([primary.cluster, candidate.cluster], primary.policy.volumes)
        return has_volumes and allows_overflow(primary.decide(primary.request.replace(**size)).reasons)


@dataclass(frozen=True)
class LargestSizes:
    """The largest size that starts now, and a larger one that does with a short time limit."""

    size: Request | None
    if_short: Request | None
    known: bool  # False if no size starts and a cluster does not answer.

    @classmethod
    def among(cls, parts: Sequence[ClusterAvailability]) -> "LargestSizes":
        size, if_short = _largest(each.largest for each in parts), _largest(each.largest_if_short for each in parts)
        is_larger = if_short and (size is None or if_short.devices > size.devices)
        return cls(size, if_short if is_larger else None, bool(size) or not any(each.stale for each in parts))


def _largest(sizes: Iterable[Request | None]) -> Request | None:
    return max(filter(None, sizes), key=lambda size: (size.devices, -size.nodes), default=None)


@dataclass(frozen=True)
class Availability:
    """One device type in all of a project's clusters that have such nodes, or else in its primary cluster."""

    project: str
    device_type: DeviceType
    parts: list[ClusterAvailability]

    @cached_property
    def starts(self) -> LargestSizes:
        return LargestSizes.among(self.parts)

    @cached_property
    def devices(self) -> IdleCounts:
        return IdleCounts.add_up(each.idle.count() for each in self.parts)

    @property
    def reasons(self) -> list[dict[str, Any]]:
        return [] if self.starts.size else [each.as_json() for each in self.parts[0].explain_wait()]

    @property
    def nodes(self) -> int:
        return sum(len(each.pool.nodes) for each in self.parts)

    @property
    def capacity(self) -> int:
        return sum(each.pool.devices for each in self.parts)

    @property
    def largest_share(self) -> int:
        return max(each.largest_share for each in self.parts)

    @property
    def stale(self) -> bool:
        return any(each.stale for each in self.parts)

    @property
    def members(self) -> TypeMembers:
        """The hardware in the first of the clusters."""
        return self.parts[0].members


class AvailabilityReader:
    """Answers one request of one user, from the plans that forecasts use."""

    def __init__(self, user: User) -> None:
        self._user, self._versions = user, read_versions()
        self._site = forecast_cache.get_site(next(iter(self._versions.values()), CacheVersions()))

    def list_types(self, project: str, *, only: str = "", cluster: Cluster | None = None) -> list[Availability]:
        """Returns the project's open types by name, with CPU-only types last. `only` names one of them.

        Raises InvalidField if the user is not a member, or the project has no cluster.
        """
        cached, membership = self._site.get_membership(self._user, project)
        clusters = [link.cluster for link in cached.links or [load_primary_link(membership.project)]]
        if cluster and cluster not in clusters:
            return []
        open_types, found = cached.limits.open_types(cached.id), []
        for device_type in self._site.device_types:
            if device_type.name not in open_types or only not in ("", device_type.name):
                continue
            spec = JobSpec(project=project, device_type=device_type.name)
            candidates = [
                build_candidate(self._user, spec, membership, cached, each, self._get_versions(each))
                for each in clusters
                if cluster is None or each in (cluster, clusters[0])
            ]
            wanted = [each for each in candidates if cluster in (None, each.cluster) and each.request.limits]
            parts = [ClusterAvailability(each, candidates[0]) for each in wanted if each.pool]
            if parts:
                found.append(Availability(project, device_type, [it for it in parts if it.pool.nodes] or parts[:1]))
        return sorted(found, key=lambda each: (not each.device_type.resource, each.device_type.name.casefold()))

    def find_idle_devices(
        self, cluster: Cluster, device_type: str, parts: Sequence[ClusterAvailability]
    ) -> IdleDevices:
        """`parts` has one for each of the user's projects that may use the type. An administrator may have none."""
        if parts:
            return reduce(or_, (each.idle for each in parts))
        plan = self._get_plan(cluster)
        with plan.lock:
            return find_idle_devices(Request(_NOBODY, None, device_type), plan.view)

    def find_waiting_jobs(self, cluster: Cluster, node: str) -> set[int]:
        """Returns the ids of the jobs for which the node is kept."""
        plan = self._get_plan(cluster)
        with plan.lock:
            return find_waiting_jobs(node, plan.view)

    def find_reservations(self, cluster: Cluster, node: str) -> set[str]:
        """Returns the names of the administrator's reservations that include the node."""
        view = self._get_plan(cluster).view
        named = view.before.index.named([node])
        return {each.name for each, nodes in view.context.schedule.resolved if nodes & named}

    def _get_versions(self, cluster: Cluster) -> CacheVersions:
        return self._versions.get(cluster.pk, CacheVersions())

    def _get_plan(self, cluster: Cluster) -> CurrentPlan:
        return forecast_cache.get_plan(cluster, self._get_versions(cluster))
