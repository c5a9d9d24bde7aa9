"""What is free on each node, as pods are planned onto it and off it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from planning.columns import Column, Frozen, NodeSet, members
from planning.index import NodeIndex
from planning.snapshot import Amounts


class Role(StrEnum):
    WORKER = "worker"
    SERVER = "ps"


@dataclass(frozen=True, slots=True)
class PodAssignment:
    """Room for one pod on one node."""

    node: str
    needs: Amounts
    role: str = Role.WORKER


class FreeResources:
    def __init__(self, index: NodeIndex) -> None:
        self.index = index
        # Answers that stay true until the next change; a long queue repeats few shapes.
        self.memo: dict[Hashable, Any] = {}
        self._columns: dict[str, Column] = {}

    @classmethod
    def thawed(
        cls, index: NodeIndex, frozen: Mapping[str, Frozen], otherwise: "FreeResources | None" = None
    ) -> "FreeResources":
        """It tells where pods fit, but takes none. `index` must have the layout that it was frozen with.

        What was not frozen is as in `otherwise`, or else as `index` has it, however old that is.
        """
        room = cls(index)
        room._columns = dict(otherwise._columns) if otherwise else {}
        room._columns |= {resource: Column.thawed(column, index.everyone) for resource, column in frozen.items()}
        return room

    @classmethod
    def with_amounts(cls, index: NodeIndex, free: Mapping[str, Amounts]) -> "FreeResources":
        """As the index has it, but for these nodes."""
        room = cls(index)
        room.release(
            PodAssignment(name, {each: amount - index.free(each).values[position] for each, amount in amounts.items()})
            for name, amounts in free.items()
            if (position := index.position.get(name)) is not None
        )
        return room

    @property
    def resources(self) -> list[str]:
        """Those that anything has asked about or changed."""
        return list(self._columns)

    def frozen(self, also: Iterable[str] = ()) -> dict[str, Frozen]:
        return {resource: self.free(resource).frozen() for resource in {*self._columns, *also}}

    def amounts_on(self, nodes: NodeSet) -> dict[str, dict[str, int]]:
        return {
            self.index.nodes[position].name: {name: column.values[position] for name, column in self._columns.items()}
            for position in members(nodes)
        }

    def copy(self) -> "FreeResources":
        twin = FreeResources(self.index)
        twin._columns = {resource: column.copy() for resource, column in self._columns.items()}
        return twin

    def free(self, resource: str) -> Column:
        if resource not in self._columns:
            self._columns[resource] = self.index.free(resource).copy()
        return self._columns[resource]

    def fits(self, needs: Amounts) -> NodeSet:
        found = self.index.everyone
        for resource, amount in needs.items():
            found &= self.free(resource).at_least(amount)
        return found

    def take(self, pods: Iterable[PodAssignment]) -> None:
        self._change(pods, -1)

    def release(self, pods: Iterable[PodAssignment]) -> None:
        self._change(pods, 1)

    def _change(self, pods: Iterable[PodAssignment], sign: int) -> None:
        self.memo.clear()
        changes: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        position_of = self.index.position.get
        for hold in pods:
            if (position := position_of(hold.node)) is not None:  # Its node may have left.
                for resource, amount in hold.needs.items():
                    changes[resource].append((position, sign * amount))
        for resource, amounts in changes.items():
            self.free(resource).add(amounts)


def uncounted_pods(planned: Iterable[PodAssignment], counted: Amounts) -> list[PodAssignment]:
    """The part of one job's plan whose pods the snapshot does not include. `counted` is its pods by node."""
    return split_counted_pods(planned, counted)[1]


def split_counted_pods(
    planned: Iterable[PodAssignment], counted: Amounts
) -> tuple[list[PodAssignment], list[PodAssignment]]:
    """One job's pods that the snapshot includes, on the nodes where they really are, and the rest of its plan."""
    unmatched = Counter(counted)
    seen, remaining = [], []
    for hold in planned:
        if unmatched[hold.node]:
            unmatched[hold.node] -= 1
            seen.append(hold)
        else:
            remaining.append(hold)
    # Where Volcano was free to choose, a pod counted on another node stands for one of the planned ones.
    for node in list(unmatched.elements())[: len(remaining)]:
        moved = remaining.pop()
        seen.append(PodAssignment(node, moved.needs, moved.role))
    return seen, remaining
