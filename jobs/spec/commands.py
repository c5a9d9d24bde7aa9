"""What Berth reads out of a job's command: the launcher that it calls, and whether it starts tasks on other nodes."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from core.parsing.shell import Words, list_commands
from jobs.models import Framework, RunOn

_MPI = re.compile(r"(mpirun|mpiexec)(\.\w+)?|horovodrun")
_STARTERS = ("srun", "pbsdsh", "pbs_tmrsh", "pdsh")
_TORCH_MODULES = ("torch.distributed.run", "torch.distributed.launch", "accelerate.commands.launch")
# These run a command that is among their arguments.
_WRAPPERS = re.compile(
    r"env|time|exec|eval|nohup|stdbuf|timeout|nice|setsid|numactl|taskset|xargs|parallel|nsys|singularity|apptainer"
    r"|uv|poetry|pixi|conda|(micro)?mamba|\$.*"
)
_PROGRAMS = re.compile(
    rf"{_MPI.pattern}|{'|'.join(_STARTERS)}|ssh|torchrun|accelerate(-launch)?|deepspeed|python[\d.]*"
)
_QUESTIONS = ("-V", "--version", "-h", "--help")
_ONE_NODE = re.compile(r" --(standalone|(nnodes|num[_-]nodes|num[_-]machines)[= ]1) ")
_NAMES_ITS_PLACE = re.compile(r" --((node|machine)[_-]rank|rdzv[_-]endpoint)[= ]")
_OWN_FACTS = re.compile(r"BERTH_(NODE_RANK|HOSTS|LEADER_ADDRESS)|VC_TASK_INDEX")
_RELATIVE_FILE = re.compile(r"(?:\$\{?(?:SLURM_SUBMIT_DIR|PBS_O_WORKDIR)\}?/)?(\./[\w./-]+|\w[\w./-]*\.(?:py|sh|R|jl))")


class Launcher(NamedTuple):
    name: str
    framework: Framework
    arguments: str  # A space comes before and after each.


def find_launcher(command: str) -> Launcher | None:
    for program, *arguments in _list_calls(command):
        text = f" {' '.join(arguments)} "
        module = re.match(r"(?: -[a-zA-Z])*? -m ?(\S+)", text) if program.startswith("python") else None
        if program in ("torchrun", "accelerate-launch") or (module and module[1] in _TORCH_MODULES):
            return Launcher(module[1] if module else program, Framework.PYTORCH, text)
        if program == "accelerate" and arguments[:1] == ["launch"]:
            return Launcher("accelerate launch", Framework.PYTORCH, text)
        if _MPI.fullmatch(program) or (program == "deepspeed" and arguments):
            return Launcher(program, Framework.MPI, text)
    return None


def choose_framework(command: str, *, nodes: int, batch: Mapping[str, Any] | None) -> Launcher | None:
    """Returns the launcher that decides the framework of a job that names none.

    Without its framework it would train once on each node. If its own options say one node, the framework is plain.
    """
    if nodes == 1 or (batch and (batch.get("runOn") != RunOn.EACH_NODE or starts_tasks(command))):
        return None
    if not (launcher := find_launcher(command)) or any(call[0] == "srun" for call in _list_calls(command)):
        return None
    arguments = launcher.arguments
    if re.search(" --no[_-]ssh ", arguments) or (_NAMES_ITS_PLACE.search(arguments) and _OWN_FACTS.search(command)):
        return None  # The command places its nodes by itself.
    return launcher._replace(framework=Framework.PLAIN) if _ONE_NODE.search(arguments) else launcher


def starts_tasks(script: str) -> bool:
    """Returns whether a batch script starts processes on its other nodes."""
    if not is_shell_script(script):
        return bool(re.search(r"\b(srun|pbsdsh|mpirun|mpiexec)\b", script))
    return any(map(_reaches_other_nodes, _list_calls(script)))


def is_shell_script(script: str) -> bool:
    first_line = script[:500].partition("\n")[0]
    return not first_line.startswith("#!/") or bool(re.search(r"[/ ](ba|da|k|z|t?c)?sh\b", first_line))


def find_relative_file(script: str) -> str | None:
    """Returns the first program that the script names by a relative path, such as train.py or ./run."""
    words = (word for words in list_commands(script) for word in words if len(word) < 200)
    return next((found[1] for word in words if (found := _RELATIVE_FILE.fullmatch(word))), None)


def list_removed_folders(script: str) -> list[str]:
    """Returns the variables that begin a path given to rm and that the script never sets, such as SCRATCH."""
    paths = (word for words in list_commands(script) if _name(words[0]) == "rm" for word in words)
    names = dict.fromkeys(
        found[1] for path in paths if (found := re.match(r"\$\{?([A-Za-z]\w{0,80})\}?/", path, re.ASCII))
    )
    assigned = set(re.findall(r"(?<![\w$])(\w++):?=", script)) if names else set()
    return [name for name in names if name not in assigned][:100]


def _reaches_other_nodes(call: Words) -> bool:
    program, arguments = call[0], call[1:]
    if program == "ssh":  # A host in a variable is taken for one of the job's. A tunnel runs nothing.
        host = next((word for word in arguments if word[:1] != "-" and "=" not in word), "")
        return host.rpartition("@")[2].startswith("$") and not any(
            re.match(r"-\w*[LRN]", word) for word in arguments[:3]
        )
    if program == "deepspeed":
        return any(word.startswith(("--hostfile", "-H", "--launcher")) for word in arguments)
    return program in _STARTERS or bool(_MPI.fullmatch(program))


def _list_calls(command: str) -> list[Words]:
    """Returns the calls of the programs that matter here, each from the program's name on."""
    calls = []
    for words in list_commands(command):
        is_wrapped = _WRAPPERS.fullmatch(words[0]) or _WRAPPERS.fullmatch(_name(words[0]))
        for at, word in enumerate(words if is_wrapped and "install" not in words else words[:1]):
            if _PROGRAMS.fullmatch(_name(word)):
                calls.append((_name(word), *words[at + 1 :]))
                break
    return [call for call in calls if len(call) != 2 or call[1] not in _QUESTIONS]


def _name(path: str) -> str:
    return path.rpartition("/")[2]
