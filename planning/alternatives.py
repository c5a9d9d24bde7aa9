"""Jobs like the one that was asked about, but which start now."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from math import inf

from planning.choices import largest
from planning.prospect import Prospect
from planning.reasons import Code, Reason, Verdict
from planning.request import JobKind, Request, worker_needs
from planning.sizes import device_limit, distributed_sizes, regular_counts
from planning.snapshot import CPU, MEMORY

MOST_ALTERNATIVES = 5

_STEPS = {CPU: (1000, 100), MEMORY: (2**30, 64 * 2**20)}  # What amounts are rounded down to: large ones, small ones.
_LEAST_TIME_LIMIT = 10
_TIME_TO_DECIDE = 120


def alternatives_to(
    request: Request,
    outlook: Prospect,
    on_other_types: Iterable[Request],
    valid: Callable[[Request], bool],
    reasons: Sequence[Reason] = (),
) -> tuple[Request, ...]:
    """One of each kind, and then further device types. `valid` is for what the planner cannot judge.

    The `reasons` why it waits spare trying what could not help.
    """

    def first(candidates: Iterable[Request]) -> list[Request]:
        return next(([each] for each in candidates if _starts(each, outlook) and valid(each)), [])

    codes = {each.code for each in reasons}
    lacks_devices = Code.DEVICES_BUSY in codes and Code.JOBS_AHEAD not in codes
    elsewhere = [each for other in on_other_types for each in first(chain([other], _reshaped(other, outlook)))]
    found = [
        *first(_smaller(request, outlook)),
        *first(_reshaped(request, outlook)),
        *elsewhere[:1],
        *first(() if lacks_devices else _leaner(request, outlook)),
        *first(() if lacks_devices else _shorter(request, outlook)),
        *elsewhere[1:],
    ]
    return tuple(found[:MOST_ALTERNATIVES])


def _starts(request: Request, outlook: Prospect) -> bool:
    return outlook.verdict(request) == Verdict.STARTS_NOW


def _smaller(request: Request, outlook: Prospect) -> list[Request]:
    """The largest first, and among equals the closest in shape. No devices at all is no alternative."""
    pool = outlook.before.snapshot.pools[request.device_type]
    limit = device_limit(request, pool)

    def widest(count: int, most: int) -> Request:
        most = min(most, (request.devices - 1) // count)
        nodes = largest(most, lambda nodes: _starts(request.replace(nodes=nodes, devices_per_node=count), outlook))
        return request.replace(nodes=max(0, nodes), devices_per_node=count)

    counts = [count for count in regular_counts(pool, limit) if 0 < count < request.devices]
    sizes = [request.replace(kind=JobKind.REGULAR, nodes=1, devices_per_node=count) for count in counts]
    if request.kind == JobKind.DISTRIBUTED and request.plugin_limit.pods > 1:
        sizes += [widest(count, most) for count, most in distributed_sizes(pool, limit).items()]
    return sorted(
        (size for size in sizes if size.devices),
        key=lambda size: (-size.devices, size.kind != request.kind, abs(size.nodes - request.nodes)),
    )


def _reshaped(request: Request, outlook: Prospect) -> Iterator[Request]:
    """As many devices in all, on as few nodes as will do."""
    pool, total = outlook.before.snapshot.pools[request.device_type], request.devices
    if total and request.kind != JobKind.REGULAR and request.nodes > 1:
        yield request.replace(kind=JobKind.REGULAR, nodes=1, devices_per_node=total)
    for count in sorted(distributed_sizes(pool, device_limit(request, pool)), reverse=True):
        if count < total and total % count == 0 and count != request.devices_per_node:
            yield request.replace(kind=JobKind.DISTRIBUTED, nodes=total // count, devices_per_node=count)


def _leaner(request: Request, outlook: Prospect) -> Iterator[Request]:
    """Less of one resource if that is enough, else of both, down to an eighth."""
    needs = worker_needs(request, outlook.before.snapshot.pools[request.device_type])

    def less(sixteenths: int, resources: tuple[str, ...]) -> Request:
        amounts = {CPU: request.cpu, MEMORY: request.memory}
        for resource in resources:
            amount, (large, small) = needs[resource] * sixteenths // 16, _STEPS[resource]
            amounts[resource] = amount - amount % (large if amount >= 2 * large else small) or max(1, amount)
        return request.replace(cpu=amounts[CPU], memory=amounts[MEMORY])

    for resources in ((CPU,), (MEMORY,), (CPU, MEMORY)):
        if _starts(less(2, resources), outlook):
            yield from (less(sixteenths, resources) for sixteenths in range(15, 1, -1))


def _shorter(request: Request, outlook: Prospect) -> Iterator[Request]:
    """Time limits that end before kept or reserved nodes are needed, with some to spare for making up one's mind."""
    now = outlook.before.now
    moments = {keep.start for keep in outlook.board_for(request).keeps_for(request)}
    for moment in sorted({*moments, *outlook.ground.calendar.next_starts(now)} - {inf}, reverse=True):
        seconds = int(moment - now - min(_TIME_TO_DECIDE, (moment - now) / 10))
        seconds -= seconds % (60 if seconds > 300 else 5)
        if _LEAST_TIME_LIMIT <= seconds < (request.time_limit or inf):
            yield request.replace(time_limit=seconds)
