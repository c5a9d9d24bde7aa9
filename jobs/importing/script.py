"""A whole batch script: its directives become fields, and the script itself the command."""

import re
from typing import Any

from django.utils.translation import gettext as _

from berth.documents.decoding import UNDECODABLE, text_of
from jobs.api.fields import MAX_COMMAND_BYTES
from jobs.importing.body import body_warnings, without_comment
from jobs.importing.directives import Header, header_of, remark_start
from jobs.importing.findings import Findings
from jobs.importing.open_types import OpenTypes, narrowed
from jobs.importing.outcome import MOST_LISTED, Caveat, Concern, Fault, Imported, Unreadable, unreadable
from jobs.importing.pbs import read_pbs
from jobs.importing.slurm import read_slurm
from jobs.models import BatchSystem, Framework
from planning.request import JobKind

MOST_SCRIPT_BYTES = 4 * MAX_COMMAND_BYTES + 4  # The longest command in the widest encoding.

_READERS = {BatchSystem.SLURM: read_slurm, BatchSystem.PBS: read_pbs}
_SIZE = {"nodes": 1, "devicesPerNode": 0}


def script_read(content: bytes | str, open_types: OpenTypes, **overrides: Any) -> Imported:
    """`overrides` are fields that the user gives beside the script. They shape its reading and its warnings."""
    text = text_of(content[: MOST_SCRIPT_BYTES + 1])
    if len(content) > MOST_SCRIPT_BYTES or len(text.encode(errors="replace")) > MAX_COMMAND_BYTES:
        raise unreadable(None, _("The script is over 100 kB. Keep the long part in a file, and run that."))
    lines = text.split("\n")
    warnings = _about_encoding(lines)
    header = header_of(lines)
    system, findings = _read_directives(header, text, narrowed(open_types, overrides))
    if not any(map(without_comment, lines)):
        findings.warnings.append(Caveat(None, _("The script has no commands."), Concern.IGNORED))
    job = _SIZE | findings.job
    job["kind"] = (JobKind.DISTRIBUTED if job["nodes"] > 1 else JobKind.REGULAR).value
    job["command"] = _with_shebang(findings, text)
    tasks = {"tasksPerNode": findings.tasks_per_node} if findings.tasks_per_node > 1 else {}
    job["batch"] = {"system": system.value, **tasks}
    to_run = {"framework": Framework.PLAIN} | job | overrides
    warnings += [*header.warnings, *findings.warnings, *_about_size(to_run, findings), *body_warnings(lines, to_run)]
    return Imported(job, _in_order(warnings))


def _about_encoding(lines: list[str]) -> list[Caveat]:
    if not any(map(str.strip, lines)):
        raise unreadable(None, _("The file is empty."))
    faults, warnings = [], []
    for number, line in enumerate(lines, start=1):
        if "\0" in line or re.search("[\ud800-\udfff]", line):
            raise unreadable(number, _("This is no text file."))
        directive, is_directive = re.subn(r"^\s*#(SBATCH|PBS|!)", "", line)
        if UNDECODABLE in (directive[: remark_start(directive)] if is_directive else without_comment(line)):
            faults.append(Fault(number, _("This text is not UTF-8. Save the file as UTF-8.")))
        elif UNDECODABLE in line:
            message = _("The comments from here on are not UTF-8, so they look garbled in Berth. That does no harm.")
            warnings.append(Caveat(number, message, Concern.UNREADABLE_COMMENT))
    if faults:
        raise Unreadable(faults)
    return warnings[:1]


def _read_directives(header: Header, text: str, open_types: OpenTypes) -> tuple[BatchSystem, Findings]:
    """Of a script that is written for both systems, the one that comes first counts."""
    if not header.directives and (foreign := [w for w in header.warnings if w.code == Concern.UNKNOWN_DIRECTIVE]):
        raise unreadable(foreign[0].line, _("Berth reads PBS and Slurm scripts, and this is for another scheduler."))
    systems = list(dict.fromkeys(each.system for each in header.directives))
    systems = systems or [BatchSystem.PBS if "PBS_" in text else BatchSystem.SLURM]
    readings = [Findings(open_types) for _system in systems]
    for system, findings in zip(systems, readings, strict=True):
        _READERS[system](findings, [each for each in header.directives if each.system == system])
    findings, other = readings[0], readings[-1]
    for name, default in _SIZE.items():
        if name in other.job and other.job[name] != findings.job.get(name, default):
            message = _("The #PBS and #SBATCH directives give different sizes. Keep one kind.")
            findings.faults.append(Fault(other.lines[name], message))
    if findings.faults:
        raise Unreadable(findings.faults)
    message = _("Ignored. The script is read as one for %(system)s.") % {"system": systems[0].label}
    findings.warnings += [
        Caveat(each.line, message, Concern.IGNORED) for each in header.directives if each.system != systems[0]
    ]
    findings.settle_device_type()
    return systems[0], findings


def _with_shebang(findings: Findings, text: str) -> str:
    if text.lstrip().startswith("#!"):
        text = text.lstrip()  # What is pasted often begins with an empty line.
    shell, first_line = findings.shell, text.partition("\n")[0]
    if shell and not text.startswith("#!"):
        return f"#!{shell.value}\n{text}"
    if shell and shell.value.rpartition("/")[2] not in re.split(r"[\s/!]+", first_line):
        findings.ignore(shell, _("The script runs under its own #! line."))
    return text


def _about_size(job: dict[str, Any], findings: Findings) -> list[Caveat]:
    warnings = []
    if "devicesPerNode" not in findings.job:
        warnings.append(Caveat(None, _("The script asks for no GPUs."), Concern.NO_DEVICES))
    if job["nodes"] > 1 and job["framework"] != Framework.MPI:
        message = _(
            "The whole script runs on each of the %(nodes)s nodes, not only on the first. "
            "Do what must happen once only where $BERTH_NODE_RANK is 0."
        )
        line = findings.lines.get("nodes")
        warnings.append(Caveat(line, message % {"nodes": job["nodes"]}, Concern.RUNS_ON_EACH_NODE))
    return warnings


def _in_order(warnings: list[Caveat]) -> list[Caveat]:
    ordered = sorted(dict.fromkeys(warnings), key=lambda each: each.line or 0)
    if rest := ordered[MOST_LISTED:]:
        message = _("Further warnings from here on: %(count)s.") % {"count": len(rest)}
        return [*ordered[:MOST_LISTED], Caveat(rest[0].line, message, Concern.MORE)]
    return ordered
