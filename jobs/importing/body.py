"""Warns about commands and variables in a script that do not work in Berth. It never changes the script."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from core.parsing.shell import without_comment
from jobs.importing.results import ParseWarning, WarningCode
from jobs.manifests.batch import BATCH_VARIABLES, TASK_VARIABLES
from jobs.models import BatchSystem, Framework
from jobs.models.choices import script_runs_steps
from jobs.spec.commands import is_shell_script

_COMMAND_START = r"(?:^|[;&|(`{]|\b(?:then|do|else|time|exec|eval|nohup)\s)\s{0,80}+[\"']?(?:\w++=[^\s;&|(]{0,200}+\s)?"
_LAUNCHED = r"\b(?:srun|mpirun|mpiexec|pbsdsh)\s(?:[^;&|]{0,300}?\s)?"
_ADVICE = {
    r"module|ml": gettext_lazy("It does nothing here. Choose an image that has the software."),
    r"spack\s+load": gettext_lazy(
        "There are no modules in a container. Remove the line, and choose an image that has the software."
    ),
    r"(?:conda|mamba|micromamba|source)\s+activate": gettext_lazy(
        "The environment must be in the image or on one of the project's volumes. An image of its own is simplest."
    ),
    r"singularity|apptainer|enroot|shifter|docker|podman|--container-image\S*": gettext_lazy(
        "The job already runs in a container. Give this image as the job's image, and keep only the inner command."
    ),
    r"--mpi[= ]pmi\w*": gettext_lazy("srun gives its tasks no PMI. Start a program that calls MPI_Init with mpirun."),
    r"scontrol(?!\s+(?:-\S+\s+)?(?:show\s+(?:host|job)|requeue\s))": gettext_lazy(
        "Inside a job, it can only show hostnames, show hostlist, show job and requeue."
    ),
    r"sbatch|salloc|scancel|squeue|sacct|sstat|seff|qsub|qstat|qdel|qalter|pbsnodes": gettext_lazy(
        "The scheduler's commands do not exist in the job. Use the berth command from outside, or a dependency."
    ),
}
_VARIABLE = re.compile(r"\$\{?((?:SLURMD?|PBS)_\w+)")
_ASSIGNED = re.compile(r"\b((?:SLURMD?|PBS)_\w+)=")


def body_warnings(lines: list[str], job: dict[str, Any]) -> Iterator[ParseWarning]:
    if not is_shell_script(lines[0]):
        return
    code = [(number, without_comment(line)) for number, line in enumerate(lines, start=1)]
    advice = [(_command_pattern(pattern), words) for pattern, words in {**_ADVICE, **_launcher_advice(job)}.items()]
    known = {*BATCH_VARIABLES[job["batch"]["system"]], *job.get("env", ()), *_ASSIGNED.findall("\n".join(lines))}
    for (number, line), (_next_number, next_line) in pairwise([*code, (0, "")]):
        continued = f"{line[:-1]} {next_line[:40]}" if line.endswith("\\") else line
        for pattern, words in advice if line else ():
            if (found := pattern.search(continued)) and found.start(1) < len(line):
                yield ParseWarning(number, f"{found[1][:60]}: {words}", WarningCode.UNAVAILABLE_COMMAND)
        for name in _VARIABLE.findall(line):
            if name not in known and not TASK_VARIABLES.fullmatch(name):
                known.add(name)
                message = _("Berth does not set %(name)s. Give it a value in the script.") % {"name": name[:80]}
                yield ParseWarning(number, message, WarningCode.UNSET_VARIABLE)


def _command_pattern(pattern: str) -> re.Pattern[str]:
    """Only a container's runtime and srun's own options count after a launcher, where other words may be arguments."""
    start = f"(?:{_COMMAND_START}|{_LAUNCHED})" if "--" in pattern else _COMMAND_START
    return re.compile(rf"{start}({pattern})(?=[\s;)]|$)")


def _launcher_advice(job: dict[str, Any]) -> dict[str, str]:
    """These launchers work where the script runs once and starts its own tasks."""
    batch, advice = job["batch"], {}
    if script_runs_steps(job["batch"], job["framework"], job["nodes"]):
        return {}
    if batch["system"] == BatchSystem.PBS:
        advice["pbsdsh|pbs_tmrsh"] = _("Every node runs the script already. Keep only the command itself.")
    if (tasks := batch.get("tasksPerNode", 1)) > 1:
        message = _("It starts one process on each node here, not %(count)s. For one on each GPU, use torchrun.")
        advice["srun"] = message % {"count": tasks}
    if job["nodes"] > 1 and job["framework"] != Framework.MPI:
        advice["mpirun|mpiexec|horovodrun|deepspeed"] = _(
            "Every node would launch it. Have the script run on the first node only, without a framework."
        )
    return advice
