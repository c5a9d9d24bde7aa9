"""An availability profile: how much of each resource is free on each node, at every moment from now on.

Each node's time is cut into segments in which nothing changes. A segment's *key* is its node's position and its first
second in one integer. The keys are sorted, and each resource has an array with its free amount in each segment. NumPy
can then search all the nodes at once.
"""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from planning.columns import NodeSet
from planning.snapshot import Amounts

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

_TIME_BITS = 40
FOREVER = 2**_TIME_BITS - 1  # Each node's last segment begins at this second, and nothing fits in it.
_MAX_ONE_BY_ONE = 40  # For more changes or segments than this, NumPy is quicker than a loop.


class Change(NamedTuple):
    """`amounts` times `sign` is added to what a node has free, from the second `start` until just before `end`."""

    node: int
    start: int
    end: int
    amounts: Amounts
    sign: int


class Windows(NamedTuple):
    """The longest spans of time in which something fits. A node may have several, or none."""

    nodes: Integers
    starts: Integers
    ends: Integers

    def where(self, selected: Flags) -> "Windows":
        return Windows(self.nodes[selected], self.starts[selected], self.ends[selected])

    def covering(self, start: int, end: int) -> Flags:
        return (self.starts <= start) & (self.ends >= end)


class StoredProfile(NamedTuple):
    keys: bytes
    free: dict[str, bytes]


class Profile:
    """`free_now` returns one resource's free amounts by node position. It is called when a resource is first used."""

    def __init__(self, nodes: Integers, free_now: Callable[[str], Sequence[int]]) -> None:
        self._free_now = free_now
        first_keys = nodes << _TIME_BITS
        self._set(np.stack([first_keys, first_keys + FOREVER], axis=1).ravel(), {})

    def _set(self, keys: Integers, free: Mapping[str, Integers]) -> None:
        # These are standard arrays because inserting into one is much faster than with NumPy.
        self._keys, self._usable = _to_array(keys), bytearray(keys & FOREVER != FOREVER)
        self._free = {name: _to_array(amounts) for name, amounts in free.items()}
        self._windows: dict[tuple[tuple[str, int], ...], Windows] = {}  # A cache that each change clears.

    @classmethod
    def restore(cls, stored: StoredProfile, free_now: Callable[[str], Sequence[int]]) -> "Profile":
        profile = cls(np.empty(0, np.int64), free_now)
        profile._set(_view(stored.keys), {name: _view(amounts) for name, amounts in stored.free.items()})
        return profile

    def store(self, also: Iterable[str]) -> StoredProfile:
        """Stores the resources that have been used so far, and `also` these."""
        return StoredProfile(
            self._keys.tobytes(), {name: self._column(name).tobytes() for name in {*self._free, *also}}
        )

    def add_all(self, changes: Sequence[Change]) -> None:
        if len(changes) > _MAX_ONE_BY_ONE:
            self.add_table(ChangeTable.of(changes))
            return
        for node, start, end, amounts, sign in changes:
            columns = [(self._column(name), sign * amount) for name, amount in amounts.items()]
            first, last = self._split(node << _TIME_BITS | start), self._split(node << _TIME_BITS | end)
            for column, amount in columns:
                if last - first > _MAX_ONE_BY_ONE:
                    _view(column)[first:last] += amount
                else:
                    for segment in range(first, last):
                        column[segment] += amount
            self._windows = {}

    def add_table(self, table: "ChangeTable") -> None:
        starts, ends, *amounts = table.rows()
        old = _view(self._keys)
        keys = np.sort(np.concatenate([old, starts, ends]), kind="stable")
        keys = keys[np.diff(keys, prepend=-1) > 0]
        segment_before = old.searchsorted(keys, "right") - 1
        first, last = keys.searchsorted(starts), keys.searchsorted(ends)
        free = {name: self.amounts(name)[segment_before] for name in {*self._free, *table.resources}}
        for name, added in zip(table.resources, amounts, strict=True):
            steps = np.zeros(len(keys), np.int64)
            np.add.at(steps, first, added)
            np.subtract.at(steps, last, added)
            free[name] += steps.cumsum()
        self._set(keys, free)

    def least_free(self, node: int, resource: str, start: int, end: int) -> int:
        first = bisect_right(self._keys, node << _TIME_BITS | start) - 1
        last = bisect_left(self._keys, node << _TIME_BITS | end, first + 1)
        return min(self._column(resource)[first:last])

    def free_at(self, nodes: Integers, resource: str, moment: int) -> Integers:
        segments = _view(self._keys).searchsorted(nodes << _TIME_BITS | moment, "right") - 1
        return self.amounts(resource)[segments]

    def amounts(self, resource: str) -> Integers:
        """Returns the amount in each segment. The profile cannot change while the result exists."""
        return _view(self._column(resource))

    def spread(self, parts: Sequence[tuple["Profile", Integers]]) -> Integers:
        """Adds up numbers that are given for other profiles' segments, each of which must begin where one here does."""
        keys, steps = _view(self._keys), np.zeros(len(self._keys), np.int64)
        for other, numbers in parts:
            steps[keys.searchsorted(_view(other._keys))] += np.diff(numbers, prepend=0)
        return steps.cumsum()

    def windows(self, needs: Amounts) -> Windows:
        if (found := self._windows.get(key := tuple(needs.items()))) is None:
            fits = reduce(and_, (self.amounts(name) >= amount for name, amount in needs.items()))
            found = self._windows[key] = self.windows_where(fits)
        return found

    def windows_where(self, fits: Flags) -> Windows:
        """`fits` has an item for each segment."""
        padded = np.zeros(len(fits) + 1, bool)  # The first item stands for the time before the first segment.
        np.logical_and(fits, np.frombuffer(self._usable, bool), out=padded[1:])
        edges = _view(self._keys)[(padded[1:] != padded[:-1]).nonzero()[0]]
        seconds = edges & FOREVER
        return Windows(edges[::2] >> _TIME_BITS, seconds[::2], seconds[1::2])

    def _column(self, resource: str) -> "array[int]":
        if resource not in self._free:
            by_node = np.array(self._free_now(resource), np.int64)
            self._free[resource] = _to_array(by_node[_view(self._keys) >> _TIME_BITS])
        return self._free[resource]

    def _split(self, key: int) -> int:
        """Makes a segment begin at this key, and returns its index."""
        segment = bisect_left(self._keys, key)
        if self._keys[segment] != key:
            self._keys.insert(segment, key)
            self._usable.insert(segment, True)
            for column in self._free.values():
                column.insert(segment, column[segment - 1])
        return segment


class ChangeTable(NamedTuple):
    """Many changes in one matrix. Its rows are the start keys, the end keys and each resource's amounts."""

    resources: list[str]
    matrix: bytes

    @classmethod
    def of(cls, changes: Sequence[Change]) -> "ChangeTable":
        resources = sorted({name for change in changes for name in change.amounts})
        rows = [
            [each.node << _TIME_BITS | each.start for each in changes],
            [each.node << _TIME_BITS | each.end for each in changes],
            *([each.sign * each.amounts.get(name, 0) for each in changes] for name in resources),
        ]
        return cls(resources, np.array(rows, np.int64).tobytes())

    def rows(self) -> Integers:
        return np.frombuffer(self.matrix, np.int64).reshape(2 + len(self.resources), -1)

    def after(self, skipped: int) -> "ChangeTable":
        return ChangeTable(self.resources, self.rows()[:, skipped:].tobytes())


def to_flags(nodes: NodeSet, count: int) -> Flags:
    """Returns for each of `count` positions whether the node is in the set."""
    packed = np.frombuffer(nodes.to_bytes(count // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, count=count, bitorder="little").view(bool)


def to_node_set(positions: Integers, count: int) -> NodeSet:
    flags = np.zeros(count, bool)
    flags[positions] = True
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def _view(integers: "array[int] | bytes") -> Integers:
    """The array cannot grow while the view exists."""
    return np.frombuffer(integers, np.int64)


def _to_array(integers: Integers) -> "array[int]":
    return array("q", integers.tobytes())
