"""What the kubelet asks of whatever runs its containers."""

import math
import random
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from sandbox.objects import Json, dig, get_name, get_uid


@dataclass(frozen=True)
class Launch:
    """A container to start. `argv` and `env` are as its process would get them, with `$(NAME)` and `$$` expanded."""

    pod: Json
    container: Json
    argv: list[str]
    env: dict[str, str]
    started_at: float  # In the past, if an earlier kubelet started it.
    is_init: bool = False

    @property
    def script(self) -> str:
        """The last word. Where `sh -c` is given arguments, the first of them: the rest are that text's own."""
        if list(self.argv[1:2]) == ["-c"] and len(self.argv) > 4:
            return self.argv[4]
        return self.argv[-1] if self.argv else ""


class LogLine(NamedTuple):
    at: float
    text: bytes  # without the line end
    partial: bool = False  # the line goes on in the next one, as a runtime splits lines of over 16 KiB


class Outcome(NamedTuple):
    exit_code: int
    reason: str = ""  # such as OOMKilled; left empty, it is Completed or Error
    message: str = ""


class Process(Protocol):
    """Called from several threads; no method may block."""

    def output(self) -> Sequence[LogLine]:
        """Everything written so far."""

    def outcome(self) -> Outcome | None:
        """None while it runs."""

    def stop(self) -> None:
        """Ask it to end, as SIGTERM does. May be called again, and after it has ended."""


class Runtime(Protocol):
    def start(self, launch: Launch) -> Process:
        """An exception fails the container with the reason StartError."""


TERMINATED = Outcome(143)


class Scripted:
    """A process whose whole life is known beforehand: `lines` are (seconds after the start, text)."""

    def __init__(
        self,
        launch: Launch,
        lines: Iterable[tuple[float, bytes]] = (),
        *,
        seconds: float = math.inf,
        exit_code: int = 0,
        reason: str = "",
    ) -> None:
        # A microsecond apart at least, as readers of a log tell lines apart by their time.
        self._lines = [LogLine(launch.started_at + after + n * 2e-6, text) for n, (after, text) in enumerate(lines)]
        self._ends_at = max([launch.started_at + seconds, *(line.at for line in self._lines)])
        self._outcome = Outcome(exit_code, reason)

    def output(self) -> Sequence[LogLine]:
        until = min(time.time(), self._ends_at)
        return [line for line in self._lines if line.at <= until]

    def outcome(self) -> Outcome | None:
        return self._outcome if time.time() >= self._ends_at else None

    def stop(self) -> None:
        if self.outcome() is None:
            self._outcome, self._ends_at = TERMINATED, time.time()


# The demo's runtime. It reads a container's shell text and acts out a result; nothing is ever executed.


NOTICE = "[simulated] This cluster is a sandbox: the command is not run, and the output below is made up."

QUOTED = r"""'[^']*'|"(?:\\.|[^"\\])*"|\\."""
STATEMENT = re.compile(rf"#[^\n]*|(?:{QUOTED}|&(?!&)|[^;&\n\s])(?:{QUOTED}|&(?!&)|[^;&\n])*|&&", re.DOTALL)
WORD = re.compile(rf"(?:{QUOTED}|\S)+", re.DOTALL)
VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
WORD_PART = re.compile(rf"{QUOTED}|{VARIABLE.pattern}", re.DOTALL)
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
DURATION = re.compile(r"(\d+\.?\d*|\.\d+)([smhd]?)")
UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
# Commands that print nothing and take no time, so they are no reason to act out a training run.
SILENT = {"true", ":", "cd", "set", "unset", "source", ".", "mkdir", "ulimit", "umask", "trap"}


class FakeRuntime:
    def start(self, launch: Launch) -> Process:
        if not launch.script:  # an image's own entry point is taken to be a server
            return Scripted(launch, [(0, NOTICE.encode())], seconds=0 if launch.is_init else math.inf)
        act = _Act(launch)
        for statement in STATEMENT.findall(launch.script.replace("\r\n", "\n").replace("\\\n", "")):
            if act.exit_code is None and act.clock < math.inf and not statement.startswith(("#", "&&")):
                act.perform(statement)
        return Scripted(launch, act.lines, seconds=act.clock, exit_code=act.exit_code or 0)


class _Act:
    """Depends only on the launch, so a restarted kubelet gets the same log again."""

    def __init__(self, launch: Launch) -> None:
        self.lines: list[tuple[float, bytes]] = []
        self.clock = 0.0
        self.exit_code: int | None = None
        self._launch = launch
        self._env = dict(launch.env)
        if "BERTH_FIRST_RANK" in self._env:  # the start-up script, which works this out, is not acted out
            rank = int(self._env["BERTH_FIRST_RANK"]) + int(self._env.get("VC_TASK_INDEX", 0))
            self._env["BERTH_NODE_RANK"] = str(rank)
        self._trained = launch.is_init  # preparation is never acted out as training

    def perform(self, statement: str) -> None:
        words = []
        for word in WORD.findall(statement):
            if word.startswith("#"):
                break
            if word not in (">&2", "1>&2", "2>&1"):
                words.append(WORD_PART.sub(self._expand, word))
        if words[:1] in (["export"], ["exec"]):
            del words[0]
        while words and (assignment := ASSIGNMENT.fullmatch(words[0])):
            self._env[assignment[1]] = assignment[2]
            del words[0]
        match words:
            case ["echo", *text]:
                self._say(" ".join(text))
            case ["sleep", "infinity" | "inf"]:
                self.clock = math.inf
            case ["sleep", length] if duration := DURATION.fullmatch(length):
                self.clock += float(duration[1]) * UNIT_SECONDS[duration[2]]
            case ["exit"]:
                self.exit_code = 0
            case ["exit", code] if re.fullmatch(r"-?[0-9]{1,18}", code):
                self.exit_code = int(code) % 256
            case [command, *_] if command not in SILENT and not self._trained:
                self._train()

    def _expand(self, part: re.Match[str]) -> str:
        text = part[0]
        if text[0] == "$":
            return self._env.get(part[1] or part[2], "")
        if text[0] == '"':
            return re.sub(rf'\\[$"\\`]|{VARIABLE.pattern}', self._expand, text[1:-1])
        return text[1:-1] if text[0] == "'" else text[1:]

    def _say(self, text: str) -> None:
        self.lines += [(self.clock, line.encode(errors="replace")) for line in text.split("\n")]

    def _train(self) -> None:
        self._trained = True
        pod = self._launch.pod
        # Seeded by the job, so that its workers agree on the figures and finish together.
        chance = random.Random(dig(pod, "metadata.ownerReferences", [{"uid": get_uid(pod)}])[0]["uid"])
        epochs, seconds = chance.randint(8, 12), chance.uniform(20, 40)
        self._say(NOTICE)
        rank = self._env.get("BERTH_NODE_RANK") or self._env.get("RANK", "0")
        size = self._env.get("BERTH_NODE_COUNT") or self._env.get("WORLD_SIZE", "1")
        self._say(f"Rank {rank} of {size} on {get_name(pod)}")
        self._say("Loaded 50000 training and 10000 validation samples")
        loss = chance.uniform(2.2, 2.6)
        for epoch in range(1, epochs + 1):
            for step in (130, 260, 390):
                self.clock += seconds / epochs / 3
                loss *= chance.uniform(0.88, 0.99)
                speed = chance.gauss(2900, 60)
                self._say(f"epoch {epoch:2}/{epochs}  step {step}/390  loss {loss:.4f}  {speed:.0f} samples/s")
            self._say(f"epoch {epoch:2}/{epochs}  validation accuracy {math.exp(-loss / 1.5):.2%}")
        self._say("Training finished")
