"""A job's size, once either system's directives have been worked out for one node."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.utils.translation import gettext as _

from jobs.api.fields import MAX_TASKS_PER_NODE
from jobs.importing.directives import Option
from jobs.importing.findings import Findings
from jobs.importing.outcome import Unreadable
from jobs.importing.units import quantity_of, refusal


@dataclass(frozen=True)
class Asked:
    amount: int
    option: Option


def set_size(
    findings: Findings,
    *,
    nodes: Asked | None,
    devices: Asked | None,
    cpus: Asked | None,
    memory: Asked | None,
    tasks: Asked | None,
) -> None:
    """All but `nodes` are for each node. Memory is in bytes."""
    if nodes:
        findings.set("nodes", nodes.amount, nodes.option)
    if devices:
        findings.set("devicesPerNode", devices.amount, devices.option)
    if cpus:
        findings.set("cpu", str(cpus.amount), cpus.option)
    if memory and memory.amount:
        findings.set("memory", quantity_of(memory.amount), memory.option)
    elif memory:
        findings.ignore(memory.option, _("The job gets Berth's default memory, not all of a node's. Give an amount."))
    if tasks and tasks.amount > MAX_TASKS_PER_NODE:
        raise refusal(tasks.option, _("A node takes at most %(most)s tasks.") % {"most": MAX_TASKS_PER_NODE})
    findings.tasks_per_node = tasks.amount if tasks else 1


def agreed(candidates: Iterable[Asked | None]) -> Asked | None:
    """The one amount that several directives give."""
    given = [each for each in candidates if each]
    if other := next((each for each in given if each.amount != given[0].amount), None):
        raise contradiction(other.option, given[0].option)
    return given[0] if given else None


def contradiction(option: Option, other: Option) -> Unreadable:
    message = _("It contradicts %(other)s in line %(line)s. Keep one of them.")
    return refusal(option, message % {"other": other, "line": other.line})


def devices_on_each(total: Asked, nodes: int) -> Asked:
    if total.amount % nodes:
        message = _("Every node of a job has as many GPUs, and %(total)s do not divide among %(nodes)s nodes.")
        raise refusal(total.option, message % {"total": total.amount, "nodes": nodes})
    return Asked(total.amount // nodes, total.option)


def share_of_each(total: Asked, nodes: int) -> Asked:
    """Rounded up."""
    return Asked(-(-total.amount // nodes), total.option)
