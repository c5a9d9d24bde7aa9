"""Warns about commands and variables in a script that do not work in Berth. It never changes the script."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from jobs.importing.results import ParseWarning, WarningCode
from jobs.manifests.environment import BATCH_VARIABLES
from jobs.models import Framework

_COMMAND_START = r"(?:^|[;&|(`{]|\b(?:then|do|else|time|exec|eval|nohup)\s)\s{0,80}[\"']?(?:\w+=\S{0,200}\s)?"
_ADVICE = {
    r"module|ml|spack\s+load": gettext_lazy(
        "There are no modules in a container. Remove the line, and choose an image that has the software."
    ),
    r"(?:conda|mamba|micromamba|source)\s+activate": gettext_lazy(
        "The environment must be in the image or on one of the project's volumes. An image of its own is simplest."
    ),
    r"singularity|apptainer|enroot|shifter|docker|podman": gettext_lazy(
        "The job already runs in a container. Give this image as the job's image, and keep only the inner command."
    ),
    r"scontrol": gettext_lazy(
        "There is no scontrol. The first node is $BERTH_LEADER_ADDRESS, and $BERTH_HOSTS lists all, with commas."
    ),
    r"sbatch|salloc|scancel|squeue|sacct|sstat|sinfo|seff|qsub|qstat|qdel|qalter|pbsnodes": gettext_lazy(
        "The scheduler's commands do not exist in the job. Use the berth command from outside, or a dependency."
    ),
    r"pbsdsh|pbs_tmrsh|sbcast": gettext_lazy("Every node runs the script already. Keep only the command itself."),
    r"srun(?=\s+(?:-|\"?\$\{?\w*(?:ARG|OPT|FLAG)))": gettext_lazy(
        "srun takes no options here, and fails if given any. Write srun COMMAND, or just COMMAND."
    ),
}
_VARIABLE = re.compile(r"\$\{?((?:SLURMD?|PBS)_\w+)")
_ASSIGNED = re.compile(r"\b((?:SLURMD?|PBS)_\w+)=")


def body_warnings(lines: list[str], job: dict[str, Any]) -> Iterator[ParseWarning]:
    if re.match(r"#!\s*/\S+\s+(-\w*l|--login)", lines[0]):
        message = _("A login shell may replace the image's PATH. Remove the option if a command is not found.")
        yield ParseWarning(1, message, WarningCode.ADAPTED)
    if lines[0].startswith("#!/") and not re.search(r"[/ ](ba|da|k|z|t?c)?sh\b", lines[0]):
        return  # The script is not a shell script.
    code = [(number, without_comment(line)) for number, line in enumerate(lines, start=1)]
    advice = [(_command_pattern(pattern), words) for pattern, words in {**_ADVICE, **_launcher_advice(job)}.items()]
    known = {*BATCH_VARIABLES[job["batch"]["system"]], *job.get("env", ()), *_ASSIGNED.findall("\n".join(lines))}
    for (number, line), (_next_number, next_line) in pairwise([*code, (0, "")]):
        continued = f"{line[:-1]} {next_line[:40]}" if line.endswith("\\") else line
        for pattern, words in advice if line else ():
            if (found := pattern.search(continued)) and found.start(1) < len(line):
                yield ParseWarning(number, f"{found[1][:60]}: {words}", WarningCode.UNAVAILABLE_COMMAND)
        for name in _VARIABLE.findall(line):
            if name not in known:
                known.add(name)
                message = _("Berth does not set %(name)s. Give it a value in the script.") % {"name": name[:80]}
                yield ParseWarning(number, message, WarningCode.UNSET_VARIABLE)


def without_comment(line: str) -> str:
    """Strips a shell comment. It sees only one line, so it misses quotes that began on an earlier line."""
    found = re.match(r"""(?:'[^']*'|"(?:\\.|[^"\\])*+"|\\.|(?<=\S)#|[^#])*+""", line)
    return found[0].strip() if found else ""


def _command_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"{_COMMAND_START}({pattern})(?=[\s;)]|$)")


def _launcher_advice(job: dict[str, Any]) -> dict[str, str]:
    advice = {}
    if (tasks := job["batch"].get("tasksPerNode", 1)) > 1:
        message = _("It starts one process on each node here, not %(count)s. For one on each GPU, use torchrun.")
        advice["srun"] = message % {"count": tasks}
    if job["nodes"] > 1 and job["framework"] != Framework.MPI:
        advice["mpirun|mpiexec|horovodrun|deepspeed"] = _(
            "Every node would launch it. Choose the framework mpi: then only the first runs the script, with SSH ready."
        )
    return advice
