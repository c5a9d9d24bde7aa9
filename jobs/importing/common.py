"""Directives that PBS and Slurm spell alike."""

import re

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from jobs.dependencies import After
from jobs.importing.directives import Option
from jobs.importing.findings import Findings, filled
from jobs.importing.outcome import Concern
from jobs.importing.units import count_of, is_placeholder, refusal

ABOUT_LOGS = gettext_lazy("Berth keeps the output and the errors together, as the job's log.")
ABOUT_MAIL = gettext_lazy("Choose your mail on Berth's Notices page.")
ABOUT_RERUNS = gettext_lazy("To have a failed job run again, set retries.")
ABOUT_HOLDS = gettext_lazy("The job may start at once. You can hold it only after it is submitted.")
ABOUT_WHOLE_NODES = gettext_lazy("The job gets what it asks for, and others may use the rest of its nodes.")
ABOUT_SHELL_VARIABLES = gettext_lazy("Your shell's variables are not copied. Give each one as NAME=value.")

_AFTER = {"afterok": After.SUCCESS, "afternotok": After.FAILURE, "afterany": After.ANY}
_JOB_ID = re.compile(r"([0-9]{1,18})(\[\])?([.@][\w.@-]+)?")
_ASSIGNMENT = re.compile(r"""(?:[^,'"]|'[^']*'|"[^"]*"|['"])+""")


def read_time(findings: Findings, option: Option, seconds: int) -> None:
    if seconds:
        findings.set("timeLimitSeconds", seconds, option)
    else:
        findings.warn(option, _("The job gets its project's default time limit, if there is one."), Concern.ADAPTED)


def read_priority(findings: Findings, option: Option, *, sign: int = 1) -> None:
    if not re.fullmatch(r"[-+]?[0-9]{1,10}", option.value):
        raise refusal(option, _("Write a whole number."))
    findings.set("priority", findings.job.get("priority", 0) + sign * int(option.value), option)


def read_array(findings: Findings, option: Option) -> None:
    indices, capped, most = filled(option).partition("%")
    findings.set("arrayIndices", indices.removeprefix("[").removesuffix("]") or "none", option)
    if capped and count_of(option, most, least=0):
        findings.set("arrayMaxRunning", count_of(option, most), option)


def read_dependencies(findings: Findings, option: Option) -> None:
    if "?" in filled(option):
        raise refusal(option, _("A job can wait for all of several jobs, but not for any one of them."))
    found: list[dict[str, object]] = []
    for condition in option.value.split(","):
        kind, *ids = condition.split(":") if not condition[:1].isdecimal() else ("afterany", condition)
        part = Option(option.name, condition, option.line)
        after = _AFTER.get(kind.lower().removesuffix("array"))
        if kind.lower() == "aftercorr":
            after = After.SUCCESS
            findings.warn(part, _("Each job waits until the whole of that array has succeeded."), Concern.ADAPTED)
        numbers = [_JOB_ID.fullmatch(each) for each in ids]
        if after is None:
            findings.ignore(part, _("A job can wait for afterok, afternotok or afterany."))
        elif not numbers or not all(numbers):
            findings.ignore(part, _("Give the ids of Berth's jobs or arrays, as in afterok:12:13."))
        else:
            found += [{"job": int(number[1]), "after": after.value} for number in numbers if number]
    if found:
        findings.set("dependencies", [*findings.job.get("dependencies", ()), *found], option)


def read_variables(findings: Findings, option: Option) -> None:
    for each in _ASSIGNMENT.findall(option.value):
        name, equals, value = each.lstrip().partition("=")
        part = Option(option.name, each, option.line)
        if not equals:
            if name.upper() not in ("NONE", "NIL"):
                findings.ignore(part, str(ABOUT_SHELL_VARIABLES))
            continue
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1]
        if findings.job.get("env", {}).get(name, value) != value:
            findings.warn(part, _("It replaces an earlier value."), Concern.ADAPTED)
        if is_placeholder(value):
            findings.warn(part, _("The value is passed as it stands: directives expand nothing."), Concern.ADAPTED)
        with findings.dispensable():
            variable = findings.checked("env", {name: value}, part)
            findings.job.setdefault("env", {}).update(variable)
