"""The parts that the PBS and Slurm readers share: options with the same syntax, and the arithmetic of job sizes."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from jobs.importing.builder import JobBuilder
from jobs.importing.directives import MIB, Option, is_placeholder
from jobs.importing.results import WarningCode
from jobs.models import After, EmailOn
from jobs.spec.field_types import MAX_TASKS_PER_NODE

ABOUT_ADDRESSES = gettext_lazy("Email goes to the address on Berth's Notifications page.")
ABOUT_NODE_LISTS = gettext_lazy("Berth chooses the nodes. Narrow them with nodeSelector or avoidNodes.")
ABOUT_HOLDS = gettext_lazy("The job may start at once. You can hold it only after it is submitted.")
ABOUT_WHOLE_NODES = gettext_lazy("The job gets what it asks for, and others may use the rest of its nodes.")
ABOUT_SHELL_VARIABLES = gettext_lazy("Your shell's variables are not copied. Give each one as NAME=value.")

_AFTER = {"afterok": After.SUCCESS, "afternotok": After.FAILURE, "afterany": After.ANY}
_JOB_ID = re.compile(r"([0-9]{1,18})(\[\])?([.@][\w.@-]+)?")
_ASSIGNMENT = re.compile(r"""(?:[^,'"]|'[^']*'|"[^"]*"|['"])+""")


def read_time(builder: JobBuilder, option: Option, seconds: int) -> None:
    if seconds:
        builder.set("timeLimitSeconds", seconds, option)
    else:
        builder.warn(option, _("The job gets its project's default time limit, if there is one."), WarningCode.ADAPTED)


def read_priority(builder: JobBuilder, option: Option, *, sign: int = 1) -> None:
    if not re.fullmatch(r"[-+]?[0-9]{1,10}", option.value):
        raise option.error(_("Write a whole number."))
    builder.set("priority", builder.job.get("priority", 0) + sign * int(option.value), option)


def read_array(builder: JobBuilder, option: Option) -> None:
    indices, capped, most = option.required_value().partition("%")
    builder.set("arrayIndices", indices.removeprefix("[").removesuffix("]") or "none", option)
    if capped and option.parse_count(most, least=0):
        builder.set("arrayMaxRunning", option.parse_count(most), option)


def read_dependencies(builder: JobBuilder, option: Option) -> None:
    if "?" in option.required_value():
        raise option.error(_("A job can wait for all of several jobs, but not for any one of them."))
    found: list[dict[str, object]] = []
    for condition in option.value.split(","):
        kind, *ids = condition.split(":") if not condition[:1].isdecimal() else ("afterany", condition)
        part = Option(option.name, condition, option.line)
        after = _AFTER.get(kind.lower().removesuffix("array"))
        if kind.lower() == "aftercorr":
            after = After.SUCCESS
            builder.warn(part, _("Each job waits until the whole of that array has succeeded."), WarningCode.ADAPTED)
        numbers = [_JOB_ID.fullmatch(each) for each in ids]
        if after is None:
            builder.ignore(part, _("A job can wait for afterok, afternotok or afterany."))
        elif not numbers or not all(numbers):
            builder.ignore(part, _("Give the ids of Berth's jobs or arrays, as in afterok:12:13."))
        else:
            found += [{"job": int(number[1]), "after": after.value} for number in numbers if number]
    if found:
        builder.set("dependencies", [*builder.job.get("dependencies", ()), *found], option)


def read_variables(builder: JobBuilder, option: Option) -> None:
    for each in _ASSIGNMENT.findall(option.value):
        name, equals, value = each.lstrip().partition("=")
        part = Option(option.name, each, option.line)
        if not equals:
            if name.upper() not in ("NONE", "NIL"):
                builder.ignore(part, str(ABOUT_SHELL_VARIABLES))
            continue
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1]
        if builder.job.get("env", {}).get(name, value) != value:
            builder.warn(part, _("It replaces an earlier value."), WarningCode.ADAPTED)
        if is_placeholder(value):
            builder.warn(part, _("The value is passed as it stands: directives expand nothing."), WarningCode.ADAPTED)
        with builder.errors_as_warnings():
            builder.set_variable(name, value, part)


def read_email(builder: JobBuilder, option: Option, words: Iterable[str], meanings: Mapping[str, str]) -> None:
    """`meanings` gives the values of `emailOn` for each word, between spaces."""
    words = list(words)
    if unknown := [word for word in words if word not in meanings]:
        builder.ignore(Option(option.name, ",".join(unknown), option.line))
    if chosen := {each: None for word in words for each in meanings.get(word, "").split()}:
        builder.set("emailOn", [each for each in chosen if each != EmailOn.NEVER] or list(chosen), option)


def read_requeue(builder: JobBuilder, option: Option, *, is_wanted: bool) -> None:
    builder.set("requeue", is_wanted, option)
    if not is_wanted:
        builder.set("retries", 0, option)


@dataclass(frozen=True)
class Amount:
    """A count or a number of bytes, with the option that it comes from, so that an error can name the line."""

    amount: int
    option: Option

    def times(self, factor: int) -> "Amount":
        return Amount(self.amount * factor, self.option)

    def divided_by(self, divisor: int) -> "Amount":
        """Rounds up."""
        return Amount(-(-self.amount // divisor), self.option)


def read_count(option: Option | None) -> Amount | None:
    return Amount(option.parse_count(), option) if option else None


def exclusive_devices(builder: JobBuilder, option: Option, devices: Amount | None) -> Amount | None:
    """Returns the devices of a job that asks for whole nodes. A count that the script gives is kept."""
    whole = builder.whole_node_devices()
    if devices is None and whole:
        message = _("The job gets all %(count)s devices of each node.") % {"count": whole}
        builder.warn(option, message, WarningCode.ADAPTED)
        return Amount(whole, option)
    if devices is None or devices.amount != whole:
        builder.ignore(option, str(ABOUT_WHOLE_NODES))
    return devices


def set_size(
    builder: JobBuilder,
    *,
    nodes: Amount | None,
    devices: Amount | None = None,
    cpus: Amount | None = None,
    memory: Amount | None = None,
    tasks: Amount | None = None,
) -> None:
    """Sets the job's size. Every amount but `nodes` is for one node, and memory is in bytes."""
    if nodes:
        builder.set("nodes", nodes.amount, nodes.option)
    if devices:
        builder.set("devicesPerNode", devices.amount, devices.option)
    if cpus:
        builder.set("cpu", str(cpus.amount), cpus.option)
    if memory and memory.amount:
        mib = memory.divided_by(MIB).amount
        builder.set("memory", f"{mib}Mi" if mib % 1024 else f"{mib // 1024}Gi", memory.option)
    elif memory:
        builder.ignore(memory.option, _("The job gets Berth's default memory, not all of a node's. Give an amount."))
    if tasks and tasks.amount > MAX_TASKS_PER_NODE:
        raise tasks.option.error(_("A node takes at most %(most)s tasks.") % {"most": MAX_TASKS_PER_NODE})
    if tasks:
        builder.batch["tasksPerNode"] = tasks.amount


def require_agreement(candidates: Iterable[Amount | None]) -> Amount | None:
    """Returns the amount that the candidates give. Raises ParseError if they differ."""
    given = [each for each in candidates if each]
    if other := next((each for each in given if each.amount != given[0].amount), None):
        raise other.option.contradiction(given[0].option)
    return given[0] if given else None


def devices_per_node(total: Amount, nodes: int) -> Amount:
    if total.amount % nodes:
        message = _("Every node of a job has as many GPUs, and %(total)s do not divide among %(nodes)s nodes.")
        raise total.option.error(message % {"total": total.amount, "nodes": nodes})
    return total.divided_by(nodes)
