"""The limits that a cluster's own objects put on a project's pods. `planning.cluster_limits` checks jobs against them.

Amounts are in the planner's units. A ceiling names its resource as a ResourceQuota does, such as `requests.cpu`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from planning.reasons import Reason


class LimitKind(StrEnum):
    """The kinds of object that decide whether the cluster takes a pod."""

    RESOURCE_QUOTA = "ResourceQuota"
    LIMIT_RANGE = "LimitRange"
    QUEUE = "Queue"
    RUNTIME_CLASS = "RuntimeClass"
    PRIORITY_CLASS = "PriorityClass"  # The default class decides which scoped ResourceQuotas apply.


class Ceiling(NamedTuple):
    """The most of one resource that all the work under one ResourceQuota, or in one Queue, may take together."""

    key: str  # Projects that share the object share the key.
    kind: LimitKind
    namespace: str
    name: str
    resource: str
    limit: int
    if_healthy: int  # What a guarantee leaves depends on the nodes, and is larger once failed devices are back.
    guaranteed_to: tuple[str, ...] = ()  # The other Queues whose guarantees set the limit, if they do.


class Bound(NamedTuple):
    """The least and the most of one resource that a LimitRange allows each container or each pod."""

    name: str
    resource: str
    least: int = 0
    most: int | None = None
    ratio: int | None = None  # The most that the limit may be, in thousandths of the request.

    @property
    def smallest(self) -> int:
        """A ratio rules out an amount of 0."""
        return max(self.least, 1 if self.ratio else 0)


class Secrets(NamedTuple):
    """The Secrets that are created for a job."""

    own: bool = False  # Berth creates this one, for the user's secrets and private variables.
    ssh_keys: bool = False  # Volcano creates this one, if the job has several pods.


NO_SECRETS = Secrets()


class RuntimeClass(NamedTuple):
    name: str = ""
    overhead: Mapping[str, int] = {}
    node_selector: Mapping[str, str] = {}
    missing: bool = False


@dataclass(frozen=True)
class ProjectLimits:
    ceilings: tuple[Ceiling, ...] = ()
    bounds: tuple[Bound, ...] = ()
    # A LimitRange gives these to a container that does not state the resource.
    default_requests: Mapping[str, int] = field(default_factory=dict)
    default_limits: Mapping[str, int] = field(default_factory=dict)
    blocked: Reason | None = None  # Why the project's Queue takes no jobs.

    @cached_property
    def key(self) -> str:
        """Equal limits have equal keys. Python caches a text's hash, so this is cheap to look up for each job."""
        return repr(self)

    def ceilings_on(self, resource: str) -> list[int]:
        """Returns the limits on the project's CPU or memory."""
        names = (f"requests.{resource}", f"limits.{resource}")
        return [each.if_healthy for each in self.ceilings if each.resource in names]

    def bound_default(self, resource: str, amount: int, pods: int, overhead: int = 0) -> int:
        """Returns the nearest amount of CPU or memory that each of so many pods can get."""
        shares = [ceiling // pods - overhead for ceiling in self.ceilings_on(resource)]
        bounds = [each for each in self.bounds if each.resource == resource]
        most = min([amount, *(share for share in shares if share > 0), *(each.most for each in bounds if each.most)])
        return max([most, *(each.least for each in bounds)])


NO_LIMITS = ProjectLimits()


@dataclass(frozen=True)
class ClusterLimits:
    by_project: Mapping[int, ProjectLimits] = field(default_factory=dict)  # Only the projects that have any.
    unread: tuple[LimitKind, ...] = ()  # Berth cannot read these kinds, so it may not know all the limits.
    device_resources: frozenset[str] = frozenset()  # Berth's containers state these wherever a LimitRange names them.

    def of(self, project: int) -> ProjectLimits:
        return self.by_project.get(project, NO_LIMITS)

    @property
    def blocked_projects(self) -> dict[int, Reason]:
        return {project: each.blocked for project, each in self.by_project.items() if each.blocked}

    @cached_property
    def ceilings(self) -> dict[str, Ceiling]:
        return {each.key: each for limits in self.by_project.values() for each in limits.ceilings}
