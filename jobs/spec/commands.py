"""What Berth reads out of a job's command: the launcher that it calls, and whether it starts tasks on other nodes."""

import re
from functools import lru_cache
from typing import NamedTuple

from jobs.models import Framework

# A command begins a line or follows an operator or a keyword, perhaps after variables of its own.
COMMAND_START = (
    r"(?:^|[;&|(`{]|\b(?:then|do|else|time|exec|eval|nohup)\s)\s{0,80}[\"']?(?:\w{1,80}=\S{0,200}\s{1,80}){0,20}"
)
_WORD_START, _WORD_END = r"(?<![\w.$-])", r"(?![\w./=-])"
_WRAPPER = r"(?:\s-l?c\s{1,80}[\"']|\b(?:env|(?:uv|poetry|pixi|conda) run|timeout)\s[^;&|\n]{0,200}?)"
# deepspeed is also the name of a package and of an option, so MPI's launchers count only where a command begins.
_LAUNCHER = re.compile(
    rf"{_WORD_START}(torchrun|torch\.distributed\.(?:run|launch)|accelerate[ -]launch){_WORD_END}"
    rf"|(?:{COMMAND_START}|{_WRAPPER})(?:[\w${{}}./-]{{0,200}}/)?"
    rf"{_WORD_START}(deepspeed|mpirun|mpiexec|horovodrun)\s(?!--version)",
    re.MULTILINE,
)
# A command that places its nodes by itself runs on each as it is.
_PLACES_ITSELF = re.compile(r"BERTH_(?:NODE_RANK|HOSTS|LEADER_ADDRESS)|VC_TASK_INDEX|--no[_-]ssh\b")
_STARTS_TASKS = re.compile(
    rf"{_WORD_START}(srun|pbsdsh|pbs_tmrsh|mpirun|mpiexec(?:\.hydra)?|horovodrun|pdsh|ssh(?=\s[^\n;|&@]{{0,200}}\$)"
    rf"|deepspeed(?=\s[\s\S]{{0,1000}}?(?:--hostfile|-H\s|--launcher))){_WORD_END}"
)
_RELATIVE_FILE = re.compile(
    r"(?:^|[\s\"']|(?:SUBMIT_DIR|O_WORKDIR)\}?\"?/)(\./[\w./-]{1,200}|\w[\w./-]{0,200}\.(?:py|sh|R|jl))(?![\w./-])",
    re.MULTILINE,
)
_REMOVAL = re.compile(rf"{COMMAND_START}(?:/bin/)?rm\s([^;&|\n]{{0,2000}})", re.MULTILINE)
_LEADING_VARIABLE = re.compile(r"(?:^|\s)\"?\$\{?([A-Za-z]\w{0,80})\}?\"?/")


class Launcher(NamedTuple):
    name: str
    framework: Framework


def without_comment(line: str) -> str:
    """Strips a shell comment. It sees only one line, so it misses quotes that began on an earlier line."""
    found = re.match(r"""(?:'[^']*'|"(?:\\.|[^"\\])*+"|\\.|(?<=\S)#|[^#])*+""", line)
    return found[0].strip() if found else ""


@lru_cache(maxsize=32)  # The jobs of an array have the same command.
def _code(command: str) -> str:
    return "\n".join(map(without_comment, command.split("\n")))


def find_launcher(command: str) -> Launcher | None:
    if not (found := _LAUNCHER.search(_code(command))):
        return None
    return Launcher(found[1], Framework.PYTORCH) if found[1] else Launcher(found[2], Framework.MPI)


def launcher_that_needs_framework(command: str, *, nodes: int) -> Launcher | None:
    """Without its framework, such a launcher would train once on each node."""
    if nodes == 1 or _PLACES_ITSELF.search(_code(command)) or re.search(r"\bsrun\b", _code(command)):
        return None
    return find_launcher(command)


def find_task_starter(script: str) -> str | None:
    """Returns the first command by which a batch script starts processes on its other nodes."""
    found = _STARTS_TASKS.search(_code(script))
    return found[1] if found else None


def find_relative_file(script: str) -> str | None:
    """Returns the first program that the script names by a relative path, such as train.py or ./run."""
    found = _RELATIVE_FILE.search(_code(script))
    return found[1] if found else None


def list_removed_folders(script: str) -> list[str]:
    """Returns the variables that begin a path given to rm and that the script never sets, such as SCRATCH."""
    code = _code(script)
    names = dict.fromkeys(name for words in _REMOVAL.findall(code) for name in _LEADING_VARIABLE.findall(words))
    assigned = set(re.findall(r"(?<![\w$])(\w{1,81}):?=", code))
    return [name for name in names if name not in assigned][:100]
