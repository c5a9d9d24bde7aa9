"""Reads the objects that limit pods, and adds up what external pods take of each.

An amount that is limited or used is named as in a ResourceQuota, such as `requests.cpu`, whichever object it is of.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from kube import heartbeats, labels, objects
from kube.objects import Quantities
from kube.pods import PodUse
from kube.quantities import parse_amount

QUOTA, LIMIT_RANGE, QUEUE, RUNTIME_CLASS = "ResourceQuota", "LimitRange", "Queue", "RuntimeClass"
PRIORITY_CLASS = "PriorityClass"
ROOT_QUEUE = "root"

_SHORT_FOR_REQUESTS = ("cpu", "memory", "ephemeral-storage", "hugepages-")
_SHORT_FOR_COUNT = ("services", "secrets", "configmaps")

Amounts = dict[str, int]
PodCounts = Mapping[tuple[PodUse, str, bool], int]  # External pods, by their use, PodGroup and whether they are bound.


class LimitKey(NamedTuple):
    kind: str
    namespace: str
    name: str


class LimitState(NamedTuple):
    """What is stored of one object. Each field is plain JSON."""

    spec: dict[str, Any]
    external: Amounts = {}  # What external pods take of it.
    reported: Amounts = {}  # The use in its status. That includes Berth's jobs, but lags behind their pods.


@dataclass(frozen=True)
class LimitListing:
    objects: Mapping[LimitKey, LimitState] = field(default_factory=dict)
    unread: tuple[str, ...] = ()  # The kinds that Berth may not list, or that the cluster does not serve.


class QuotaRecord(NamedTuple):
    name: str
    hard: Amounts
    reported: Amounts
    scopes: list[objects.ScopeRequirement]


class QueueRecord(NamedTuple):
    name: str
    spec: dict[str, Any]
    reported: Amounts


class GroupRecord(NamedTuple):
    """A PodGroup from outside Berth that Volcano has enqueued."""

    namespace: str
    name: str
    queue: str
    awaited: Amounts | None  # What it asks for, until it has been placed.


def read_quota(quota: objects.ResourceQuota, installation: str) -> QuotaRecord | None:
    if _is_synced(quota.metadata, installation):
        return None
    spec = quota.spec
    scopes = [objects.ScopeRequirement(name, "Exists") for name in spec.scopes or ()]
    scopes += (spec.scope_selector and spec.scope_selector.match_expressions) or ()
    hard = _by_quota_name(spec.hard)
    if scopes:  # Only pods have scopes.
        hard = {name: amount for name, amount in hard.items() if not is_object_count(name) or name == "count/pods"}
    return QuotaRecord(quota.metadata.name, hard, _by_quota_name(quota.status.used), scopes)


def read_limit_range(limit_range: objects.LimitRange) -> tuple[str, dict[str, Any]]:
    """Berth's pods take what their one main container does, so the bounds on containers and on pods are merged."""
    spec: dict[str, Amounts] = {"min": {}, "max": {}, "ratio": {}, "default": {}, "defaultRequest": {}}
    for item in limit_range.spec.limits or ():
        if item.type not in ("Container", "Pod"):
            continue
        ratios = {name: ratio for name, text in (item.max_limit_request_ratio or {}).items() if (ratio := _milli(text))}
        for part, amounts, tighter in (
            ("min", _readable(item.min), max),
            ("max", _readable(item.max), min),
            ("ratio", ratios, min),
            ("default", _readable(item.default), max),
            ("defaultRequest", _readable(item.default_request), max),
        ):
            spec[part] |= {name: tighter(amount, spec[part].get(name, amount)) for name, amount in amounts.items()}
    return limit_range.metadata.name, spec


def read_queue(queue: objects.Queue, installation: str) -> QueueRecord | None:
    # Volcano itself keeps the root at the cluster's size and its children's sums. The heartbeat's Queue takes no jobs.
    if queue.metadata.name in (ROOT_QUEUE, heartbeats.QUEUE_NAME):
        return None
    spec, state = queue.spec, queue.status.state
    capability = {} if _is_synced(queue.metadata, installation) else _readable(spec.capability)
    # For CPU and memory, Volcano reads a capability of 0 as none.
    capability = {name: amount for name, amount in capability.items() if amount or name not in ("cpu", "memory")}
    stored = {
        "closed": state not in ("", "Open"),  # A new Queue has no state for a moment.
        "parent": "" if spec.parent == ROOT_QUEUE else spec.parent,
        "capability": as_requests(capability),
        "guarantee": as_requests(+Counter(_readable(spec.guarantee.resource if spec.guarantee else None))),
    }
    return QueueRecord(queue.metadata.name, stored, as_requests(_readable(queue.status.allocated)))


def read_runtime_class(runtime_class: objects.RuntimeClass) -> tuple[str, dict[str, Any]]:
    scheduling = runtime_class.scheduling or objects.Scheduling()
    return runtime_class.metadata.name, {
        "overhead": _readable(runtime_class.overhead.pod_fixed if runtime_class.overhead else None),
        "nodeSelector": scheduling.node_selector or {},
        "tolerations": msgspec.to_builtins(scheduling.tolerations or []),
    }


def quota_states(quotas: Iterable[QuotaRecord], pods: PodCounts, default_priority: str) -> dict[str, LimitState]:
    """Returns, by name, those of a namespace's quotas whose scopes include Berth's pods."""
    berths = PodUse({}, priority_class=default_priority)
    states = {}
    for name, hard, reported, scopes in quotas:
        if not hard or not _is_in_scope(berths, scopes):
            continue
        used: Counter[str] = Counter()
        for (use, _, _), count in pods.items():
            if _is_in_scope(use, scopes):
                used.update({each: use.amounts[each] * count for each in hard.keys() & use.amounts})
        # Kubernetes stops counting a pod that outlasts its grace period. Only HAMi counts the limits of devices.
        external = {
            each: amount if each.startswith("limits.") and "/" in each else min(amount, reported.get(each, amount))
            for each, amount in used.items()
        }
        states[name] = LimitState({"hard": hard}, external, _only(hard, reported))
    return states


def queue_states(
    queues: Sequence[QueueRecord], groups: Iterable[GroupRecord], pods: Mapping[str, PodCounts]
) -> dict[str, LimitState]:
    """`pods` is by namespace. Only resources that some Queue limits are added up, so usually none is."""
    limited = {name for queue in queues for name in (*queue.spec["capability"], *queue.spec["guarantee"])}
    parents = {queue.name: queue.spec["parent"] for queue in queues}
    used: dict[str, Counter[str]] = {queue.name: Counter() for queue in queues}
    bound: dict[str, dict[str, Counter[str]]] = {}
    for group in groups if limited else ():
        if group.namespace not in bound:
            bound[group.namespace] = _bound_by_group(pods.get(group.namespace, {}), limited)
        taken = bound[group.namespace].get(group.name, Counter()) | Counter(as_requests(group.awaited or {}))
        for name in with_ancestors(group.queue, parents):
            used[name].update(taken)
    return {
        name: LimitState(spec, _only(limited, used[name]), _only(limited, reported)) for name, spec, reported in queues
    }


def with_ancestors(queue: str, parents: Mapping[str, str]) -> list[str]:
    """Returns the Queue, its parent and so on, as far as they exist."""
    names: list[str] = []
    while queue in parents and queue not in names:
        names.append(queue)
        queue = parents[queue]
    return names


def is_object_count(name: str) -> bool:
    return name.startswith("count/")


def plain_resource(name: str) -> str:
    """Returns `cpu` for `requests.cpu` or `limits.cpu`."""
    return name.removeprefix("requests.").removeprefix("limits.")


def as_requests(amounts: Mapping[str, int]) -> Amounts:
    return {name if name == "pods" else f"requests.{name}": amount for name, amount in amounts.items()}


def _bound_by_group(pods: PodCounts, resources: set[str]) -> dict[str, Counter[str]]:
    by_group: dict[str, Counter[str]] = {}
    for (use, group, is_bound), count in pods.items():
        if group and is_bound:
            by_group.setdefault(group, Counter()).update({name: use.amounts.get(name, 0) * count for name in resources})
    return by_group


def _is_in_scope(pod: PodUse, scopes: Iterable[objects.ScopeRequirement]) -> bool:
    """Berth's pods are in none of the scopes that are not named here."""
    holds = {
        "Terminating": pod.has_deadline,
        "NotTerminating": not pod.has_deadline,
        "BestEffort": pod.best_effort,
        "NotBestEffort": not pod.best_effort,
    }

    def matches(scope: objects.ScopeRequirement) -> bool:
        if scope.scope_name != PRIORITY_CLASS:
            return holds.get(scope.scope_name, False)
        if scope.operator in ("In", "NotIn"):
            return (pod.priority_class in (scope.values or ())) == (scope.operator == "In")
        return bool(pod.priority_class) == (scope.operator == "Exists")

    return all(map(matches, scopes))


def _is_synced(metadata: objects.SyncedMeta, installation: str) -> bool:
    """Quota sync copies limits that the planner applies anyway, and widens them for every job that Berth admits."""
    is_marked = bool(metadata.annotations and metadata.annotations.synced_for)
    return is_marked and metadata.labels.get(labels.INSTALLATION) == installation


def _by_quota_name(quantities: Quantities | None) -> Amounts:
    """Spells out the short names, such as `cpu`. If a resource is named both ways, the lower amount counts."""
    found: Amounts = {}
    for name, amount in _readable(quantities).items():
        if name.startswith(_SHORT_FOR_REQUESTS) and "/" not in name:
            name = f"requests.{name}"
        elif name in _SHORT_FOR_COUNT:
            name = f"count/{name}"
        found[name] = min(amount, found.get(name, amount))
    return found


def _readable(quantities: Quantities | None) -> Amounts:
    """Leaves out a quantity that is unreadable, or too large to limit anything."""
    found = {}
    for name, text in (quantities or {}).items():
        with suppress(ValueError):
            found[name] = parse_amount(plain_resource(name), str(text))
    return found


def _milli(text: object) -> int:
    return _readable({"cpu": text}).get("cpu", 0)


def _only(names: Iterable[str], amounts: Mapping[str, int]) -> Amounts:
    return {name: amounts[name] for name in sorted(names) if amounts.get(name)}
