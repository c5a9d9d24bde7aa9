"""The snapshot, less everything that is promised but that the snapshot does not show yet."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from planning.cluster import Amounts, Node, Snapshot
from planning.quota import Charge, Owner, Usage
from planning.reasons import Reason

MAX_UNBOUND_JOBS = 500


class Role(StrEnum):
    WORKER = "worker"
    SERVER = "ps"


@dataclass(frozen=True, slots=True)
class Hold:
    """Room for one pod on one node."""

    node: str
    needs: Amounts
    role: str = Role.WORKER


@dataclass(frozen=True, slots=True)
class Placement:
    holds: tuple[Hold, ...]
    charge: Charge


class Ledger:
    def __init__(
        self,
        snapshot: Snapshot,
        *,
        usage: Usage | None = None,
        holds: Iterable[Hold] = (),
        unbound_jobs: int = 0,
        stale: bool = False,
        obstacles: Mapping[int, Reason] | None = None,
    ) -> None:
        self.snapshot = snapshot
        self.usage = usage or Usage()
        self.unbound_jobs = unbound_jobs
        self.stale = stale
        self.obstacles = obstacles or {}  # By project: why the cluster takes none of its jobs.
        # Answers that stay true until something more is taken; a long queue repeats few shapes.
        self.memo: dict[Hashable, Any] = {}
        self.held_total: Counter[str] = Counter()
        self._held: dict[str, Counter[str]] = {}
        self._hold(holds)

    def copy(self) -> "Ledger":
        twin = copy(self)
        twin.usage, twin.memo, twin.held_total = self.usage.copy(), {}, self.held_total.copy()
        twin._held = {node: needs.copy() for node, needs in self._held.items()}
        return twin

    def free(self, node: Node, resource: str) -> int:
        held = self._held.get(node.name)
        return max(0, node.free(resource) - held[resource]) if held else node.free(resource)

    def has_room(self, node: Node, needs: Amounts) -> bool:
        return all(self.free(node, resource) >= amount for resource, amount in needs.items())

    def would_exceed(self, room: Amounts, needs: Amounts) -> bool:
        """`room` is for the cluster as a whole, and silent about resources that it does not limit."""
        return any(self.held_total[name] + amount > room[name] for name, amount in needs.items() if name in room)

    def take(self, owner: Owner, device_type: str, placement: Placement) -> None:
        self._hold(placement.holds)
        self.usage.add(owner, device_type, placement.charge)
        self.unbound_jobs += 1
        self.memo.clear()

    def _hold(self, holds: Iterable[Hold]) -> None:
        for hold in holds:
            self._held.setdefault(hold.node, Counter()).update(hold.needs)
            self.held_total.update(hold.needs)


def holds_not_counted(planned: Iterable[Hold], counted: Amounts) -> list[Hold]:
    """The part of one job's plan whose pods the snapshot does not include. `counted` is its pods by node."""
    unmatched = Counter(counted)
    remaining = []
    for hold in planned:
        if unmatched[hold.node]:
            unmatched[hold.node] -= 1
        else:
            remaining.append(hold)
    # Where Volcano was free to choose, a pod counted on another node stands for one of the planned ones.
    return remaining[: max(0, len(remaining) - unmatched.total())]
