"""A project's limits in the keys and units that a Queue and a ResourceQuota count."""

from collections import Counter
from collections.abc import Iterable, Sequence

from planning.quota import Limits
from planning.snapshot import CPU, DISK, MEMORY, Pool
from quotas.limit_book import LimitBook
from resources.models import DeviceType
from resources.picture import Picture
from sharing import Backstop

_CLOSED = Limits(0, 0)


def ceiling_of(project: int, picture: Picture, *, may_borrow: bool) -> Backstop:
    """A resource that only closed types have gets 0."""
    book, parts, unlimited = LimitBook(projects=[project]), [], set()
    for name, device_type in picture.types.items():
        limits, pool = book.project_limits(project, name), picture.snapshot.pools[name]
        if limits:
            unlimited |= set(device_type.extra_resources)  # Berth puts no limit on these.
            if device_type.dialect and not pool.card_memory:
                unlimited |= device_type.dialect.resources  # What a card is worth is not known yet.
        if device_type.resource:
            parts.append(_of_type(device_type, pool, limits or _CLOSED, may_borrow=may_borrow and bool(limits)))
    queue = _summed([part.queue for part in parts], unlimited)
    # Not in the ResourceQuota, which would then refuse each container without requests, injected sidecars too.
    caps = book.caps(project)
    if not may_borrow:
        queue |= {name: cap for name, cap in ((CPU, caps.cpu_millis), (MEMORY, caps.memory_bytes)) if cap}
    if queue:
        queue |= _whole_cluster(picture, {DISK, *unlimited})
    return Backstop(queue, _summed([part.resource_quota for part in parts], _quota_keys(unlimited)))


def _whole_cluster(picture: Picture, resources: set[str]) -> dict[str, int]:
    """For what has no limit. Before 1.8.2, Volcano gives a Queue none of a resource that its capability leaves out."""
    nodes = [node for node in picture.snapshot.nodes if node.ready]
    return {name: total for name in resources if (total := sum(node.allocatable.get(name, 0) for node in nodes))}


def _of_type(device_type: DeviceType, pool: Pool, limits: Limits, *, may_borrow: bool) -> Backstop:
    """Preemptible jobs can take the whole pool."""
    borrowable = pool.devices if may_borrow else 0
    if dialect := device_type.dialect:
        cores, memory = limits.of_shares(pool.card_memory)[1]
        cores, memory = max(cores, borrowable * 100), max(memory, borrowable * pool.card_memory)
        # The plugin counts shares, and Berth admits as many of the smallest as the cores allow.
        return dialect.backstop(cores // dialect.units(1).least_cores, cores, memory)
    devices = max(limits.project_devices, borrowable)
    return Backstop({device_type.resource: devices}, {f"requests.{device_type.resource}": devices})


def _summed(parts: Sequence[dict[str, int]], left_out: set[str]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for part in parts:
        total.update(part)
    return {key: amount for key, amount in total.items() if key not in left_out}


def _quota_keys(resources: Iterable[str]) -> set[str]:
    return {f"{prefix}.{name}" for name in resources for prefix in ("requests", "limits")}
