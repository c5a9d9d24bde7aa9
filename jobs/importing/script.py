"""Parses a batch script. Its directives become job fields, and the whole script becomes the command."""

import re
from typing import Any

from django.utils.translation import gettext as _

from core.errors import MAX_ERRORS
from core.parsing.shell import without_comment
from core.parsing.text import UNDECODABLE, decode_text, normalize_text
from jobs.importing.body import body_warnings
from jobs.importing.builder import JobBuilder
from jobs.importing.device_types import OpenTypes, narrow_types
from jobs.importing.directives import Header, comment_start, parse_header
from jobs.importing.pbs import read_pbs
from jobs.importing.results import LineProblem, ParseError, ParseResult, ParseWarning, WarningCode, parse_error
from jobs.importing.slurm import read_slurm
from jobs.models import BatchSystem, Framework, RunOn
from jobs.models.choices import script_runs_steps
from jobs.spec.commands import choose_framework, starts_tasks
from jobs.spec.field_types import MAX_COMMAND_BYTES
from planning.request import JobKind

MAX_SCRIPT_BYTES = 4 * MAX_COMMAND_BYTES + 4  # This fits the longest command in UTF-32.

_READERS = {BatchSystem.SLURM: read_slurm, BatchSystem.PBS: read_pbs}
_DEFAULT_SIZE = {"nodes": 1, "devicesPerNode": 0}


def parse_script(content: bytes | str, open_types: OpenTypes, **overrides: Any) -> ParseResult:
    """Raises ParseError. `overrides` are fields that the user gives separately. They affect sizes and warnings."""
    content = content[: MAX_SCRIPT_BYTES + 1]
    text = decode_text(content) if isinstance(content, bytes) else normalize_text(content)
    if len(content) > MAX_SCRIPT_BYTES or len(text.encode(errors="replace")) > MAX_COMMAND_BYTES:
        raise parse_error(None, _("The script is over 100 kB. Keep the long part in a file, and run that."))
    lines = text.split("\n")
    warnings = _check_encoding(lines)
    header = parse_header(lines)
    system, builder = _read_directives(header, text, narrow_types(open_types, overrides))
    if not any(map(without_comment, lines)):
        builder.warnings.append(ParseWarning(None, _("The script has no commands."), WarningCode.IGNORED))
    job = {"nodes": 1, **({"devicesPerNode": 0} if builder.needs_no_devices() else {}), **builder.job}
    job["kind"] = (JobKind.DISTRIBUTED if job["nodes"] > 1 else JobKind.REGULAR).value
    job["command"] = _with_shebang(builder, text)
    job["batch"] = {"system": system.value, **builder.batch}
    if re.search(r"\$\{?SLURM_(NTASKS|NPROCS)", text):  # Unlike Slurm, Berth sets them for a script that reads them.
        job["batch"].setdefault("tasksPerNode", 1)
    if "devicesPerNode" not in job:
        message = _("The script names no number of GPUs. Choose one, which may be 0.")
        warnings.append(ParseWarning(None, message, WarningCode.NO_DEVICES))
    usual = RunOn.FIRST_NODE if starts_tasks(job["command"]) else RunOn.EACH_NODE
    job["batch"]["runOn"] = overrides.get("runOn", usual.value)
    to_run = job | overrides
    if not to_run.get("framework"):  # The forecast makes this choice too, and says so.
        launcher = choose_framework(job["command"], nodes=to_run["nodes"], batch=job["batch"])
        to_run["framework"] = launcher.framework if launcher else Framework.PLAIN
    warnings += _say_where_it_runs(to_run, line=builder.lines.get("nodes"))
    warnings += [*header.warnings, *builder.warnings, *body_warnings(lines, to_run)]
    return ParseResult(job, _sort_and_limit(warnings))


def _check_encoding(lines: list[str]) -> list[ParseWarning]:
    """Undecodable text is an error in commands and directives, and only a warning in comments."""
    if not any(map(str.strip, lines)):
        raise parse_error(None, _("The file is empty."))
    problems, warnings = [], []
    for number, line in enumerate(lines, start=1):
        if "\0" in line or re.search("[\ud800-\udfff]", line):
            raise parse_error(number, _("This is no text file."))
        directive, is_directive = re.subn(r"^\s*#(SBATCH|PBS|!)", "", line)
        if UNDECODABLE in (directive[: comment_start(directive)] if is_directive else without_comment(line)):
            problems.append(LineProblem(number, _("This text is not UTF-8. Save the file as UTF-8.")))
        elif UNDECODABLE in line:
            message = _("The comments from here on are not UTF-8, so they look garbled in Berth. That does no harm.")
            warnings.append(ParseWarning(number, message, WarningCode.UNREADABLE_COMMENT))
    if problems:
        raise ParseError(problems)
    return warnings[:1]


def _read_directives(header: Header, text: str, open_types: OpenTypes) -> tuple[BatchSystem, JobBuilder]:
    """If a script has directives for both systems, the system that comes first counts."""
    if not header.directives and (foreign := [w for w in header.warnings if w.code == WarningCode.UNKNOWN_DIRECTIVE]):
        raise parse_error(foreign[0].line, _("Berth reads PBS and Slurm scripts, and this is for another scheduler."))
    systems = list(dict.fromkeys(each.system for each in header.directives))
    systems = systems or [BatchSystem.PBS if "PBS_" in text else BatchSystem.SLURM]
    builders = [JobBuilder(open_types) for _system in systems]
    for system, builder in zip(systems, builders, strict=True):
        _READERS[system](builder, [each for each in header.directives if each.system == system])
    builder, other = builders[0], builders[-1]
    for name, default in _DEFAULT_SIZE.items():
        if name in other.job and other.job[name] != builder.job.get(name, default):
            message = _("The #PBS and #SBATCH directives give different sizes. Keep one kind.")
            builder.problems.append(LineProblem(other.lines[name], message))
    if builder.problems:
        raise ParseError(builder.problems)
    message = _("Ignored. The script is read as one for %(system)s.") % {"system": systems[0].label}
    builder.warnings += [
        ParseWarning(each.line, message, WarningCode.IGNORED) for each in header.directives if each.system != systems[0]
    ]
    builder.choose_device_type()
    return systems[0], builder


def _with_shebang(builder: JobBuilder, text: str) -> str:
    if text.lstrip().startswith("#!"):
        text = text.lstrip()  # A pasted script often begins with an empty line.
    shell, first_line = builder.shell, text.partition("\n")[0]
    if shell and not text.startswith("#!"):
        return f"#!{shell.value}\n{text}"
    if shell and shell.value.rpartition("/")[2] not in re.split(r"[\s/!]+", first_line):
        builder.ignore(shell, _("The script runs under its own #! line."))
    return text


def _say_where_it_runs(job: dict[str, Any], *, line: int | None) -> list[ParseWarning]:
    if job["nodes"] == 1 or job["framework"] == Framework.MPI:
        return []
    if script_runs_steps(job["batch"], job["framework"], job["nodes"]):
        message = _("The script runs once, on the first of its %(nodes)s nodes, and starts its tasks from there.")
        return [ParseWarning(line, message % {"nodes": job["nodes"]}, WarningCode.RUNS_ON_FIRST_NODE)]
    message = _(
        "The whole script runs on each of the %(nodes)s nodes, not only on the first. "
        "Do what must happen once only where $BERTH_NODE_RANK is 0."
    )
    return [ParseWarning(line, message % {"nodes": job["nodes"]}, WarningCode.RUNS_ON_EACH_NODE)]


def _sort_and_limit(warnings: list[ParseWarning]) -> list[ParseWarning]:
    ordered = sorted(dict.fromkeys(warnings), key=lambda each: each.line or 0)
    if rest := ordered[MAX_ERRORS:]:
        message = _("Further warnings from here on: %(count)s.") % {"count": len(rest)}
        return [*ordered[:MAX_ERRORS], ParseWarning(rest[0].line, message, WarningCode.MORE)]
    return ordered
