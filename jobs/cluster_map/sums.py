"""Sums of node states: over a group, a type, and the whole site."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from jobs.cluster_map.devices import Devices, NodeState
from jobs.cluster_map.topology import Term
from planning.snapshot import Closure


@dataclass(frozen=True)
class NodeSums:
    nodes: int
    devices: Devices
    closures: list[tuple[Closure, int]]

    @classmethod
    def of(cls, states: Sequence[NodeState]) -> "NodeSums":
        closures = Counter(state.closure for state in states if state.closure)
        return cls(len(states), Devices.sum_of(state.devices for state in states), closures.most_common())

    @classmethod
    def sum_of(cls, parts: Sequence["NodeSums"]) -> "NodeSums":
        closures = sum((Counter(dict(part.closures)) for part in parts), Counter[Closure]())
        devices = Devices.sum_of(part.devices for part in parts)
        return cls(sum(part.nodes for part in parts), devices, closures.most_common())


class Summed:
    """Some nodes' states, and their sums."""

    def __init__(self, states: list[NodeState], tally: NodeSums | None = None) -> None:
        self.states = states
        self.tally = tally or NodeSums.of(states)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {state.node.name: position for position, state in enumerate(self.states)}

    def seen_with(self, own: Iterable[NodeState]) -> "Summed":
        """As one viewer sees them, given the states of the nodes that run their jobs. Only those are summed again."""
        changed = {self.positions[state.node.name]: state for state in own if state.node.name in self.positions}
        if not changed:
            return self
        states = self.states.copy()
        before = Devices.sum_of(states[position].devices for position in changed)
        after = Devices.sum_of(state.devices for state in changed.values())
        for position, state in changed.items():
            states[position] = state
        devices = Devices(*(all_ - old + new for all_, old, new in zip(self.tally.devices, before, after, strict=True)))
        return Summed(states, NodeSums(self.tally.nodes, devices, self.tally.closures))


@dataclass(frozen=True)
class Group:
    term: Term
    states: list[NodeState]
    tally: NodeSums
