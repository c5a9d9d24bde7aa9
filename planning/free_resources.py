"""What is free on each node, as the planner assigns pods to nodes and releases them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from planning.columns import Column, NodeSet, SerializedColumn, members
from planning.index import NodeIndex
from planning.snapshot import Amounts

SerializedFree = dict[str, SerializedColumn]  # By resource.


class Role(StrEnum):
    WORKER = "worker"
    SERVER = "ps"


@dataclass(frozen=True, slots=True)
class PodAssignment:
    """One pod of a job, and the node that it is planned for or runs on."""

    node: str
    needs: Amounts
    role: str = Role.WORKER


class FreeResources:
    def __init__(self, index: NodeIndex) -> None:
        self.index = index
        self.memo: dict[Hashable, Any] = {}  # Cleared by each change. It pays off because a long queue has few shapes.
        self._columns: dict[str, Column] = {}

    @classmethod
    def deserialize(
        cls, index: NodeIndex, stored: SerializedFree, fallback: "FreeResources | None" = None
    ) -> "FreeResources":
        """The result is read-only. `index` must have the layout of the one that was serialized.

        A resource that was not stored is read from `fallback`, or else from `index`.
        """
        free = cls(index)
        free._columns = dict(fallback._columns) if fallback else {}
        free._columns |= {name: Column.deserialize(column, index.all_nodes) for name, column in stored.items()}
        return free

    @classmethod
    def with_amounts(cls, index: NodeIndex, by_node: Mapping[str, Amounts]) -> "FreeResources":
        """These nodes get the given amounts, and the others those in the index."""
        free = cls(index)
        free.release(
            PodAssignment(name, {each: amount - index.free(each).values[position] for each, amount in amounts.items()})
            for name, amounts in by_node.items()
            if (position := index.position.get(name)) is not None
        )
        return free

    @property
    def resources(self) -> list[str]:
        """The resources that have been read or changed so far."""
        return list(self._columns)

    def serialize(self, also: Iterable[str] = ()) -> SerializedFree:
        return {resource: self.column(resource).serialize() for resource in {*self._columns, *also}}

    def amounts_on(self, nodes: NodeSet) -> dict[str, dict[str, int]]:
        return {
            self.index.nodes[position].name: {name: column.values[position] for name, column in self._columns.items()}
            for position in members(nodes)
        }

    def copy(self) -> "FreeResources":
        free = FreeResources(self.index)
        free._columns = {resource: column.copy() for resource, column in self._columns.items()}
        return free

    def without(self, pods: Iterable[PodAssignment]) -> "FreeResources":
        """Returns a copy in which these pods have ended."""
        free = self.copy()
        free.release(pods)
        return free

    def column(self, resource: str) -> Column:
        if resource not in self._columns:
            self._columns[resource] = self.index.free(resource).copy()
        return self._columns[resource]

    def amount(self, position: int, resource: str) -> int:
        return self.column(resource).values[position]

    def fits(self, needs: Amounts) -> NodeSet:
        found = self.index.all_nodes
        for resource, amount in needs.items():
            found &= self.column(resource).at_least(amount)
        return found

    def take(self, pods: Iterable[PodAssignment]) -> None:
        self._change(pods, -1)

    def release(self, pods: Iterable[PodAssignment]) -> None:
        self._change(pods, 1)

    def _change(self, pods: Iterable[PodAssignment], sign: int) -> None:
        self.memo.clear()
        changes: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
        get_position = self.index.position.get
        for pod in pods:
            if (position := get_position(pod.node)) is not None:  # The node may have left the cluster.
                for resource, amount in pod.needs.items():
                    changes[resource].append((position, sign * amount))
        for resource, amounts in changes.items():
            self.column(resource).add(amounts)


def split_counted_pods(
    planned: Iterable[PodAssignment], counted: Amounts
) -> tuple[list[PodAssignment], list[PodAssignment]]:
    """Splits one job's pods into those that the inventory counts, on their real nodes, and those that it lacks.

    `counted` is the number of the job's pods that the inventory has on each node.
    """
    unmatched = Counter(counted)
    found, missing = [], []
    for pod in planned:
        if unmatched[pod.node]:
            unmatched[pod.node] -= 1
            found.append(pod)
        else:
            missing.append(pod)
    # If Volcano was allowed to choose the nodes, a pod on an unplanned node replaces one of the planned pods.
    for node in list(unmatched.elements())[: len(missing)]:
        moved = missing.pop()
        found.append(PodAssignment(node, moved.needs, moved.role))
    return found, missing
