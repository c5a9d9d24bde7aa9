"""A bit-sliced index, which compares one number of every node at once.

A set of nodes is an integer whose bit i stands for node i. A column has one number for each node, and stores one set
of nodes for each binary digit. Comparing 5,000 numbers therefore takes as many steps as the largest has digits.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from operator import or_

NodeSet = int
SerializedColumn = list[bytes]

_MAX_PATCHES = 400  # With more changed numbers than this, rebuilding the slices is quicker than patching them.


def union(sets: Iterable[NodeSet]) -> NodeSet:
    return reduce(or_, sets, 0)


def members(nodes: NodeSet) -> Iterator[int]:
    digits = f"{nodes:b}"[::-1]
    position = digits.find("1")
    while position >= 0:
        yield position
        position = digits.find("1", position + 1)


def as_bytes(nodes: NodeSet) -> bytes:
    return nodes.to_bytes((nodes.bit_length() + 7) // 8)


class Column:
    """A number may be negative, and then compares as 0."""

    def __init__(self, values: list[int]) -> None:
        self.values = values
        self._all_nodes = (1 << len(values)) - 1
        self._slices = _sliced(values)  # The lowest digit first.
        self._sliced_as: dict[int, int] = {}  # For each changed node, the number that the slices still hold.
        self._results: dict[int, NodeSet] = {}

    @classmethod
    def deserialize(cls, stored: SerializedColumn, all_nodes: NodeSet) -> "Column":
        """The result supports comparisons only, because it has no `values`."""
        column = cls([])
        column._all_nodes, column._slices = all_nodes, [int.from_bytes(each) for each in stored]
        return column

    def serialize(self) -> SerializedColumn:
        return [as_bytes(each) for each in self._current()]

    def with_numbers(self, numbers: Mapping[int, int]) -> "Column":
        """Returns a copy with other numbers at these positions. Its slices are up to date, so threads may share it."""
        column = self.copy()
        column.add((position, number - self.values[position]) for position, number in numbers.items())
        column._current()
        return column

    def copy(self) -> "Column":
        column = Column([])
        column.values, column._all_nodes = self.values.copy(), self._all_nodes
        column._slices = self._current().copy()
        return column

    def add(self, amounts: Iterable[tuple[int, int]]) -> None:
        """Takes pairs of a node's position and an amount. The slices are updated by the next comparison."""
        values, sliced_as = self.values, self._sliced_as
        for position, amount in amounts:
            if position not in sliced_as:
                sliced_as[position] = values[position]
            values[position] += amount

    def at_least(self, amount: int) -> NodeSet:
        slices = self._current()
        if (found := self._results.get(amount)) is None:
            found, digits = 0 if amount >> len(slices) else self._all_nodes, amount
            for ones in slices if 0 < amount < 1 << len(slices) else ():
                found = found & ones if digits & 1 else found | ones
                digits >>= 1
            self._results[amount] = found
        return found

    def highest(self, among: NodeSet) -> NodeSet:
        for ones in reversed(self._current()):
            among = among & ones or among
        return among

    def lowest(self, among: NodeSet) -> NodeSet:
        for ones in reversed(self._current()):
            among = among ^ (among & ones) or among
        return among

    def value(self, nodes: NodeSet) -> int:
        """Returns the number of these nodes, which must all have the same one."""
        return max(0, self.values[nodes.bit_length() - 1])

    def maximum(self, among: NodeSet) -> int:
        return self.value(self.highest(among))

    def _current(self) -> list[NodeSet]:
        if len(self._sliced_as) > _MAX_PATCHES:
            self._slices = _sliced(self.values)
        elif not self._sliced_as:
            return self._slices
        else:
            for position, old in self._sliced_as.items():
                self._patch(1 << position, max(0, old) ^ max(0, self.values[position]))
        self._sliced_as, self._results = {}, {}
        return self._slices

    def _patch(self, node: NodeSet, flipped: int) -> None:
        self._slices += [0] * (flipped.bit_length() - len(self._slices))
        while flipped:
            digit = flipped.bit_length() - 1
            self._slices[digit] ^= node
            flipped ^= 1 << digit


def _sliced(values: list[int]) -> list[NodeSet]:
    width = max(0, max(values, default=0)).bit_length()
    binary = {value: f"{max(0, value):0{width}b}" for value in set(values)}  # Many nodes have the same number.
    digits = "".join(map(binary.__getitem__, reversed(values)))
    return [int(digits[digit::width], 2) for digit in reversed(range(width))]
