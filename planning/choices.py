"""Every size on offer, each with the verdict that a job of that size would get."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

from planning.prospect import Prospect
from planning.reasons import Code, Reason, Verdict, reason
from planning.request import JobKind, Request
from planning.sizes import device_limit, distributed_sizes, regular_counts, why_distributed_is_hidden


@dataclass(frozen=True)
class RegularChoice:
    devices: int
    verdict: Verdict


@dataclass(frozen=True)
class DistributedSize:
    devices_per_node: int
    max_nodes: int
    max_nodes_that_fit: int
    max_nodes_now: int


@dataclass(frozen=True)
class Choices:
    regular: list[RegularChoice]
    distributed: list[DistributedSize]
    distributed_hidden: Reason | None

    @property
    def distributed_enabled(self) -> bool:
        return self.distributed_hidden is None


def list_choices(request: Request, outlook: Prospect) -> Choices:
    """`request` names an open device type; its own size is ignored."""
    pool = outlook.before.snapshot.pools[request.device_type]
    limit = device_limit(request, pool)

    def verdict(kind: JobKind, nodes: int, count: int) -> Verdict:
        return outlook.verdict(request.replace(kind=kind, nodes=nodes, devices_per_node=count))

    def size(count: int, most: int) -> DistributedSize:
        fit = largest(most, lambda nodes: verdict(JobKind.DISTRIBUTED, nodes, count) != Verdict.REFUSED)
        now = largest(fit, lambda nodes: verdict(JobKind.DISTRIBUTED, nodes, count) == Verdict.STARTS_NOW)
        return DistributedSize(count, most, fit, now)

    regular = [RegularChoice(count, verdict(JobKind.REGULAR, 1, count)) for count in regular_counts(pool, limit)]
    if request.plugin_limit.pods == 1:
        return Choices(regular, [], reason(Code.NO_GANGS))
    sizes = [size(count, most) for count, most in distributed_sizes(pool, limit).items()]
    return Choices(regular, sizes, None if sizes else why_distributed_is_hidden(pool, limit))


def largest(most: int, pods: Callable[[int], bool]) -> int:
    """The largest of 1 to `most` for which it holds, or 0. What holds for n nodes holds for fewer."""
    if most < 1 or pods(most):  # It is nearly always all or none.
        return most
    return 1 + bisect_left(range(2, most), True, key=lambda nodes: not pods(nodes)) if pods(1) else 0
