"""Turns the planner's choices into rows of buttons."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from jobs.forecasting.inquiry import Inquiry
from planning.choices import Choices, DistributedSize
from planning.reasons import Verdict
from planning.request import JobKind

MOST_NODE_BUTTONS = 12


@dataclass(frozen=True)
class Size:
    kind: JobKind
    devices: int
    nodes: int = 1


@dataclass(frozen=True)
class Button:
    count: int
    verdict: Verdict
    checked: bool


@dataclass(frozen=True)
class SizePicker:
    size: Size
    device_buttons: list[Button]
    node_buttons: list[Button]
    node_limits: DistributedSize | None = None  # Set where there are too many node counts for a button each.


def resized(inquiry: Inquiry, size: Size) -> Inquiry:
    return inquiry.resized(size.kind, size.nodes, size.devices)


def nearest_offered(wanted: Size, choices: Choices) -> Size:
    if wanted.kind == JobKind.DISTRIBUTED and choices.distributed_enabled:
        most_nodes = {each.devices_per_node: each.max_nodes for each in choices.distributed}
        devices = _at_most(wanted.devices, most_nodes)
        return Size(wanted.kind, devices, max(1, min(wanted.nodes, most_nodes[devices])))
    return Size(JobKind.REGULAR, _at_most(wanted.devices, (each.devices for each in choices.regular)))


def size_picker(inquiry: Inquiry, choices: Choices, size: Size) -> SizePicker:
    """Each button bears the verdict that a click on it leads to. What is picked keeps its button, offered or not."""

    def button(count: int, leads_to: Size, picked: int) -> Button:
        shown = size if count == picked else leads_to
        return Button(count, inquiry.verdict_for(shown.kind, shown.nodes, shown.devices), count == picked)

    if size.kind == JobKind.REGULAR:
        buttons = {each.devices: Button(each.devices, each.verdict, False) for each in choices.regular}
        buttons[size.devices] = button(size.devices, size, size.devices)
        return SizePicker(size, [buttons[count] for count in sorted(buttons)], [])

    offered = {each.devices_per_node: each for each in choices.distributed}
    limits = offered.get(size.devices)
    return SizePicker(
        size,
        [
            button(count, nearest_offered(replace(size, devices=count), choices), size.devices)
            for count in sorted({*offered, size.devices})
        ],
        [
            button(count, replace(size, nodes=count), size.nodes)
            for count in sorted({*_node_counts(limits), size.nodes})
        ],
        limits if limits and limits.max_nodes > MOST_NODE_BUTTONS else None,
    )


def _node_counts(limits: DistributedSize | None) -> Iterable[int]:
    """All of them while they are few; otherwise the powers of two and the counts at which the verdict turns."""
    if limits is None:
        return ()
    if limits.max_nodes <= MOST_NODE_BUTTONS:
        return range(1, limits.max_nodes + 1)
    powers = {1 << exponent for exponent in range(limits.max_nodes.bit_length())}
    return (powers | {limits.max_nodes_now, limits.max_nodes_that_fit, limits.max_nodes}) - {0}


def _at_most(wanted: int, offered: Iterable[int]) -> int:
    counts = sorted(offered)
    return max((count for count in counts if count <= wanted), default=counts[0])
