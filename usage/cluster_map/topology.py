"""Finds the labels that are worth grouping nodes by."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from weakref import WeakKeyDictionary

from cachetools import cached

from planning.snapshot import Node, Pool

MAX_LABELS = 8

# A label whose key has one of these words is a location. The widest comes first.
_LOCATION_WORDS = (
    *("region", "zone", "datacenter", "hall", "room", "row", "superpod", "spine", "block", "subblock"),
    *("leaf", "switch", "rack", "clique", "chassis", "topology"),
)
# These labels are never offered: host names, deprecated duplicates, and the results of hardware feature discovery.
_NOISE = re.compile(
    r"kubernetes\.io/hostname$|(failure-domain\.)?beta\.kubernetes\.io/|feature\.node\.kubernetes\.io/"
    r"|(beta\.)?(nvidia|amd)\.com/(?!gpu\.clique$)"
)


@dataclass(frozen=True, slots=True)
class LabelSelector:
    """`key=value`, or `!key` for the nodes without the label, as in a Kubernetes selector."""

    key: str
    value: str | None

    @classmethod
    def parse(cls, text: str) -> "LabelSelector":
        if match := re.fullmatch(r"([^=!]+)=(.*)|!([^=!]+)", text):
            return cls(match[1] or match[3], match[2])
        raise ValueError(text)

    def __str__(self) -> str:
        return f"!{self.key}" if self.value is None else f"{self.key}={self.value}"


@dataclass(frozen=True)
class Label:
    key: str
    groups: int

    @property
    def is_location(self) -> bool:
        return _rank_location(self.key) is not None


@dataclass(frozen=True)
class Layout:
    nodes: list[Node]  # Sorted by name, in natural order.
    labels: list[Label]


@cached(WeakKeyDictionary(), key=lambda pool: pool)  # A new snapshot reuses the pools whose nodes have not changed.
def build_layout(pool: Pool) -> Layout:
    keys = set(chain.from_iterable(node.labels for node in pool.nodes))
    labels = find_dividing_labels(pool.nodes, (key for key in keys if not _NOISE.match(key)))
    return Layout(sorted(pool.nodes, key=lambda node: natural_sort_key(node.name)), labels)


def find_dividing_labels(nodes: Sequence[Node], keys: Iterable[str]) -> list[Label]:
    """Returns the labels that make at least two groups, of at least two nodes on average.

    Locations come first, and then the labels with the fewest groups.
    """
    found = []
    for key in keys:
        label = Label(key, len({node.labels.get(key) for node in nodes}))
        if label.groups > 1 and label.groups * 2 <= len(nodes):
            found.append(label)
    found.sort(key=lambda label: (not label.is_location, label.groups, _rank_location(label.key) or 0, label.key))
    return found[:MAX_LABELS]


def find_location(node: Node) -> list[LabelSelector]:
    """Returns the labels that say where a node is, widest first."""
    ranks = {key: rank for key in node.labels if not _NOISE.match(key) and (rank := _rank_location(key)) is not None}
    selectors = [LabelSelector(key, node.labels[key]) for key in sorted(ranks, key=lambda key: (ranks[key], key))]
    # Storage drivers repeat the zone, or the node's name, under keys of their own.
    distinct = {(ranks[each.key], each.value): each for each in selectors if each.value != node.name}
    return list(distinct.values())


def _rank_location(key: str) -> int | None:
    words = re.split(r"[^a-z]+", key.lower())
    return next((rank for rank, word in enumerate(_LOCATION_WORDS) if word in words), None)


def natural_sort_key(text: str) -> str:
    """Sorts rack-2 before rack-10."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(12), text)
