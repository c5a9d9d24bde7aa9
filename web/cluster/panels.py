"""Decides how much of a device type a page draws, so that no page grows with the cluster."""

from dataclasses import dataclass, field

from django.core.paginator import Page, Paginator
from django.urls import reverse
from django.utils.http import urlencode

from jobs.cluster_map.devices import NodeState
from jobs.cluster_map.sections import NodeEntry, Section, Selection
from jobs.cluster_map.sums import Group
from jobs.cluster_map.topology import Term

MAX_NODES = 120
MAX_GROUPS = 60


@dataclass(frozen=True)
class Block:
    """A group, or all the nodes where there is none. Without `nodes`, only its sums are drawn."""

    group: Group | None
    address: str = ""
    nodes: list[NodeEntry] = field(default_factory=list)


@dataclass(frozen=True)
class Panel:
    section: Section
    address: str
    label: str = ""
    blocks: list[Block] = field(default_factory=list)
    page: Page[Group] | Page[NodeState] | None = None

    @property
    def shows_nodes(self) -> bool:
        return any(block.nodes for block in self.blocks)


def closed_panel(section: Section, selection: Selection) -> Panel:
    return Panel(section, address_of(section, selection, *selection.within))


def open_panel(section: Section, selection: Selection, label: str | None, page_number: str | None = None) -> Panel:
    """An empty `label` asks for no groups. One that is not on offer stands for the default."""
    if label is None or (label and all(label != each.key for each in section.labels)):
        label = section.default_label
    address = address_of(section, selection, *selection.within)
    if not label:
        nodes = Paginator(section.states, MAX_NODES).get_page(page_number)
        return Panel(section, address, label, [Block(None, nodes=[section.entry(each) for each in nodes])], nodes)

    few = len(section.states) <= MAX_NODES
    groups = Paginator(section.groups(label), MAX_NODES if few else MAX_GROUPS).get_page(page_number)
    blocks = [
        Block(
            group,
            address_of(section, selection, *selection.within, group.term),
            [section.entry(each) for each in group.states] if few else [],
        )
        for group in groups
    ]
    return Panel(section, address, label, blocks, groups)


def address_of(section: Section, selection: Selection, *within: Term) -> str:
    """The search and the filter go along, up and down."""
    path = reverse("cluster-type", args=[section.cluster, section.pool.name])
    return path + query_of(selection, *within)


def query_of(selection: Selection, *within: Term) -> str:
    pairs = [*(("within", str(term)) for term in within), ("search", selection.search), ("only", selection.only)]
    query = urlencode([pair for pair in pairs if pair[1]])
    return f"?{query}" if query else ""
