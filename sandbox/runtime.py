"""What the kubelet asks of whatever runs its containers."""

import math
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from sandbox.objects import Json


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
