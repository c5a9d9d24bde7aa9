"""The gate that a PodGroup passes before Volcano creates its pods."""

from collections import Counter, defaultdict

from sandbox.amounts import Amounts, parse_amounts
from sandbox.objects import Json, dig
from sandbox.standins.placement import Floor

OVERCOMMIT_PERCENT = 120


def queue_name(group: Json) -> str:
    return str(dig(group, "spec.queue", "default"))


def min_resources(group: Json) -> Amounts:
    amounts = parse_amounts(dig(group, "spec.minResources"))
    return Counter(
        {name: n for name, n in amounts.items() if n and not name.startswith(("requests.", "limits.", "count/"))}
    )


class EnqueueGate:
    def __init__(self, floor: Floor, allocated: dict[str, Amounts]) -> None:
        # Cordoned and broken nodes count too, as they do in Volcano.
        self._total: Amounts = sum((host.size for host in floor.hosts.values()), Counter())
        self._taken: Amounts = sum((host.used for host in floor.hosts.values()), Counter())
        self._taken_by_queue: dict[str, Amounts] = defaultdict(Counter, {q: a.copy() for q, a in allocated.items()})

    def admit(self, group: Json) -> None:
        """An admitted group uses up the budget even while its pods fit nowhere."""
        self._taken.update(min_resources(group))
        self._taken_by_queue[queue_name(group)].update(min_resources(group))

    def objection(self, group: Json, queue: Json) -> str:
        wanted = min_resources(group)
        budget = {name: self._total[name] * OVERCOMMIT_PERCENT // 100 for name in wanted}
        if over := [name for name in wanted if self._taken[name] + wanted[name] > budget[name]]:
            return "resource in cluster is overused: " + ", ".join(f"overused {name}" for name in over)
        ceiling = self._total.copy()
        for name, amount in parse_amounts(dig(queue, "spec.capability")).items():
            if amount or name not in ("cpu", "memory"):  # for those two, 0 means unlimited
                ceiling[name] = min(ceiling[name], amount)
        taken = self._taken_by_queue[queue_name(group)]
        if over := [name for name in wanted if taken[name] + wanted[name] > ceiling[name]]:
            return "queue resource quota insufficient: " + ", ".join(f"insufficient {name}" for name in over)
        return ""
