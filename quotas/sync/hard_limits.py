"""Computes the limits of a project's Queue and ResourceQuota, in the keys and units that each counts."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from kube.objects import Pod
from kube.pods import effective_request
from kube.quantities import parse_amount
from planning.quota import Limits
from planning.snapshot import CPU, DISK, MEMORY, Pool
from quotas.selectors import QuotaLimits
from quotas.sync.objects import Raw
from resources.models import DeviceType
from resources.snapshot import InventorySnapshot
from sharing.plugins import QuotaKeys

_CLOSED = Limits(0, 0)
_QUEUE_LABEL = "volcano.sh/queue-name"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AdmittedPod:
    """A pod of an open attempt, whether or not it exists yet."""

    namespace: str
    queue: str
    name: str
    request: Mapping[str, int]


def compute_hard_limits(project: int, inventory: InventorySnapshot, *, may_borrow: bool) -> QuotaKeys:
    """Converts a project's quotas. A resource that only closed types have gets 0."""
    quota_limits, parts, unlimited = QuotaLimits(projects=[project]), [], set()
    for name, device_type in inventory.types.items():
        limits, pool = quota_limits.project_limits(project, name), inventory.snapshot.pools[name]
        if limits:
            unlimited |= set(device_type.extra_resources)  # Berth puts no limit on extra resources.
            if device_type.sharing_plugin and not pool.card_memory:
                unlimited |= device_type.sharing_plugin.resources  # The size of a card is not known yet.
        if device_type.resource:
            parts.append(
                _compute_type_limits(device_type, pool, limits or _CLOSED, may_borrow=may_borrow and bool(limits))
            )
    queue = dict(_add_up((part.queue for part in parts), without=unlimited))
    # Only the Queue gets the caps. A ResourceQuota would refuse each container without requests, even a sidecar.
    caps = quota_limits.caps(project)
    if not may_borrow:
        queue |= {name: cap for name, cap in ((CPU, caps.cpu_millis), (MEMORY, caps.memory_bytes)) if cap}
    if queue:
        queue |= _sum_allocatable(inventory, {DISK, *unlimited})
    unlimited_keys = {f"{prefix}.{name}" for name in unlimited for prefix in ("requests", "limits")}
    return QuotaKeys(queue, dict(_add_up((part.resource_quota for part in parts), without=unlimited_keys)))


def _sum_allocatable(inventory: InventorySnapshot, resources: set[str]) -> dict[str, int]:
    """Returns the cluster's total of each resource, as the limit of resources that Berth does not limit.

    Before 1.8.2, Volcano gives a Queue none of a resource that its capability leaves out.
    """
    nodes = [node for node in inventory.snapshot.nodes if node.ready]
    return {name: total for name in resources if (total := sum(node.allocatable.get(name, 0) for node in nodes))}


def _compute_type_limits(device_type: DeviceType, pool: Pool, limits: Limits, *, may_borrow: bool) -> QuotaKeys:
    """Preemptible jobs can take the whole pool."""
    borrowable = pool.devices if may_borrow else 0
    if plugin := device_type.sharing_plugin:
        cores, memory = limits.share_limits(pool.card_memory)[1]
        cores, memory = max(cores, borrowable * 100), max(memory, borrowable * pool.card_memory)
        # The plugin counts shares, and Berth admits as many of the smallest shares as the cores allow.
        return plugin.quota_keys(cores // plugin.units(1).min_cores, cores, memory)
    devices = max(limits.project_devices, borrowable)
    return QuotaKeys({device_type.resource: devices}, {f"requests.{device_type.resource}": devices})


def _add_up(parts: Iterable[Mapping[str, int]], *, without: Collection[str] = ()) -> Counter[str]:
    total: Counter[str] = Counter()
    for part in parts:
        total.update({key: amount for key, amount in part.items() if key not in without})
    return total


def cover_admitted_pods(
    hard_limits: QuotaKeys,
    default_name: str,
    admitted: Sequence[AdmittedPod],
    live: Sequence[Pod],
    types: Iterable[DeviceType],
) -> QuotaKeys:
    """Widens the limits so that the admitted pods fit, beside whatever else counts against them.

    `default_name` names both the namespace and the Queue. `live` are the unfinished pods in that namespace.
    """
    in_namespace = {pod.name: pod.request for pod in admitted if pod.namespace == default_name}
    in_queue = {pod.name: pod.request for pod in admitted if pod.queue == default_name}
    for pod in live:
        name = pod.metadata.name
        try:
            # An existing pod counts with its real request, which a webhook or a runtime class may have increased.
            request = effective_request(pod)
        except ValueError as error:
            logger.warning("Pod %s/%s is not counted: %s", default_name, name, error)
            continue
        in_namespace[name] = request
        if name in in_queue or pod.metadata.labels.get(_QUEUE_LABEL) == default_name:
            in_queue[name] = request
    queued = _add_up(in_queue.values())
    counted = _count_by_quota_key(in_namespace.values(), {each.resource for each in types if each.sharing})
    return QuotaKeys(
        {key: max(amount, queued[key]) for key, amount in hard_limits.queue.items()},
        {key: max(amount, counted[key]) for key, amount in hard_limits.resource_quota.items()},
    )


def read_reported_use(hard_limits: QuotaKeys, *, queue: Raw | None, quota: Raw | None) -> QuotaKeys | None:
    """Returns the use that the two objects' statuses report, or None unless they report it for every limit."""
    # Kubernetes does not count the `limits.` keys, which only HAMi reads.
    if not (queue and quota) or any(key.startswith("limits.") for key in hard_limits.resource_quota):
        return None
    used = (quota.get("status") or {}).get("used") or {}
    allocated = (queue.get("status") or {}).get("allocated") or {}
    of_quota = {key: used.get(key) for key in hard_limits.resource_quota}
    # The ResourceQuota also counts pods that are not bound, so it is preferred. Volcano leaves out amounts of 0.
    of_queue = {
        key: used.get(f"requests.{key}", allocated.get(key, 0) if allocated else None)
        for key in hard_limits.queue
        if key != DISK  # Its limit is the cluster's total, which no pods can exceed.
    }
    if None in (*of_queue.values(), *of_quota.values()):
        return None
    return QuotaKeys(_parse_amounts(of_queue), _parse_amounts(of_quota))


def allows_at_least(hard_limits: QuotaKeys, *, queue: Raw | None, quota: Raw | None) -> bool:
    """Tells whether both objects exist, and limit the same resources to no less than this."""
    if not (queue and quota):
        return False
    for stored, key, wanted in ((queue, "capability", hard_limits.queue), (quota, "hard", hard_limits.resource_quota)):
        amounts = _parse_amounts((stored.get("spec") or {}).get(key) or {})
        if amounts.keys() != wanted.keys() or any(amounts[name] < amount for name, amount in wanted.items()):
            return False
    return True


def _parse_amounts(quantities: Mapping[str, object]) -> dict[str, int]:
    return {key: parse_amount(key, str(text)) for key, text in quantities.items()}


def has_room(hard_limits: QuotaKeys, counted: QuotaKeys, unbound: Sequence[AdmittedPod]) -> bool:
    """Tells whether the unbound pods fit. It errs towards no: an unbound pod that exists is counted twice."""
    more = _add_up(pod.request for pod in unbound)
    pairs = (counted.queue, hard_limits.queue), (counted.resource_quota, hard_limits.resource_quota)
    return all(
        amount + more[key.removeprefix("requests.")] <= limits[key]
        for amounts, limits in pairs
        for key, amount in amounts.items()
    )


def _count_by_quota_key(requests: Iterable[Mapping[str, int]], card_resources: set[str]) -> Counter[str]:
    counted: Counter[str] = Counter()
    for request in requests:
        # Only HAMi reads the `limits.` keys, and it multiplies them by the pod's cards.
        cards = max([1, *(request.get(name, 0) for name in card_resources)])
        for name, amount in request.items():
            counted[f"requests.{name}"] += amount
            counted[f"limits.{name}"] += amount * cards
    return counted
