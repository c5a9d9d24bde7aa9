"""One number for each node, stored so that a question about all nodes costs a few operations on integers.

A set of nodes is an integer whose bit i stands for node i. A column keeps one such set for each binary digit of its
numbers (a bit-sliced index), so comparing 5,000 numbers takes as many steps as the largest has digits.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from operator import or_

NodeSet = int
Frozen = list[bytes]  # A column, to be stored.

_MOST_TO_PATCH = 400  # Beyond this many changed numbers, slicing them all again is quicker.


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


def from_bytes(stored: bytes) -> NodeSet:
    return int.from_bytes(stored)


class Column:
    """A number may be negative, and then compares as 0."""

    def __init__(self, values: list[int]) -> None:
        self.values = values
        self._everyone = (1 << len(values)) - 1
        self._slices = _sliced(values)  # The lowest digit first.
        self._sliced_as: dict[int, int] = {}  # For each changed node, the number that the slices still hold.
        self._answers: dict[int, NodeSet] = {}

    @classmethod
    def thawed(cls, frozen: Frozen, everyone: NodeSet) -> "Column":
        """Good for comparing only: it has no `values`."""
        column = cls([])
        column._everyone, column._slices = everyone, [from_bytes(each) for each in frozen]
        return column

    def frozen(self) -> Frozen:
        return [as_bytes(each) for each in self._current()]

    def with_numbers(self, numbers: Mapping[int, int]) -> "Column":
        """A copy with other numbers at these positions, which threads may share."""
        twin = self.copy()
        twin.add((position, number - self.values[position]) for position, number in numbers.items())
        twin._current()
        return twin

    def copy(self) -> "Column":
        twin = Column([])
        twin.values, twin._everyone = self.values.copy(), self._everyone
        twin._slices = self._current().copy()
        return twin

    def add(self, amounts: Iterable[tuple[int, int]]) -> None:
        """Each with its node's position first."""
        values, sliced_as = self.values, self._sliced_as
        for position, amount in amounts:
            if position not in sliced_as:
                sliced_as[position] = values[position]
            values[position] += amount

    def at_least(self, amount: int) -> NodeSet:
        slices = self._current()
        if (found := self._answers.get(amount)) is None:
            found, digits = 0 if amount >> len(slices) else self._everyone, amount
            for ones in slices if 0 < amount < 1 << len(slices) else ():
                found = found & ones if digits & 1 else found | ones
                digits >>= 1
            self._answers[amount] = found
        return found

    def highest(self, among: NodeSet) -> NodeSet:
        for ones in reversed(self._current()):
            among = among & ones or among
        return among

    def lowest(self, among: NodeSet) -> NodeSet:
        for ones in reversed(self._current()):
            among = among ^ (among & ones) or among
        return among

    def of(self, equals: NodeSet) -> int:
        """The number that these nodes share."""
        return max(0, self.values[equals.bit_length() - 1])

    def _current(self) -> list[NodeSet]:
        if len(self._sliced_as) > _MOST_TO_PATCH:
            self._slices = _sliced(self.values)
        elif not self._sliced_as:
            return self._slices
        else:
            for position, old in self._sliced_as.items():
                self._patch(1 << position, max(0, old) ^ max(0, self.values[position]))
        self._sliced_as, self._answers = {}, {}
        return self._slices

    def _patch(self, node: NodeSet, flipped: int) -> None:
        self._slices += [0] * (flipped.bit_length() - len(self._slices))
        while flipped:
            digit = flipped.bit_length() - 1
            self._slices[digit] ^= node
            flipped ^= 1 << digit


def _sliced(values: list[int]) -> list[NodeSet]:
    width = max(0, max(values, default=0)).bit_length()
    spelt = {value: f"{max(0, value):0{width}b}" for value in set(values)}  # Many nodes have the same number.
    digits = "".join(map(spelt.__getitem__, reversed(values)))
    return [int(digits[place::width], 2) for place in reversed(range(width))]
