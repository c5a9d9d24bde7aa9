"""The sizes on offer in several clusters, as one offer."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace

from jobs.forecasting.questions import Offer
from planning.choices import Choices, DistributedSize, RegularChoice
from planning.reasons import Verdict
from planning.request import JobKind

Judge = Callable[[JobKind, int, int], Verdict]  # Of a kind, a number of nodes, and the devices on each.


def merged(offers: Sequence[Offer], verdict: Judge) -> Offer:
    """Every size that any of them offers. The first that has such nodes speaks for the type and the quota."""
    leading = next((each for each in offers if each.pool.nodes), offers[0])
    counts = sorted({choice.devices for each in offers for choice in each.choices.regular})
    regular = [RegularChoice(count, verdict(JobKind.REGULAR, 1, count)) for count in counts]
    sizes = [size for each in offers for size in each.choices.distributed]
    distributed = [
        _widest([size for size in sizes if size.devices_per_node == count], verdict)
        for count in sorted({size.devices_per_node for size in sizes})
    ]
    hidden = None if distributed else leading.choices.distributed_hidden
    return replace(leading, choices=Choices(regular, distributed, hidden))


def _widest(sizes: list[DistributedSize], verdict: Judge) -> DistributedSize:
    count = sizes[0].devices_per_node

    def waits(nodes: int) -> bool:
        return verdict(JobKind.DISTRIBUTED, nodes, count) != Verdict.STARTS_NOW

    # A further cluster does not know of the quota that jobs in line at home are about to take.
    now = max(size.max_nodes_now for size in sizes)
    if now and waits(now):
        now = bisect_left(range(1, now), True, key=waits)
    most, fit = max(size.max_nodes for size in sizes), max(size.max_nodes_that_fit for size in sizes)
    return DistributedSize(count, most, fit, now)
