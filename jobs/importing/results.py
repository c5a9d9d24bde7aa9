"""What comes of reading a file: a job's fields with warnings, or faults."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum, auto
from typing import Any

from django.utils.translation import gettext as _

from core.errors import BerthError

MAX_LISTED = 100


class WarningCode(StrEnum):
    IGNORED = auto()  # A directive that Berth cannot honour.
    ADAPTED = auto()  # One that it honours in another way.
    UNKNOWN_DIRECTIVE = auto()
    MISPLACED_DIRECTIVE = auto()
    UNKNOWN_PROJECT = auto()
    UNKNOWN_DEVICE_TYPE = auto()
    NO_DEVICES = auto()
    RUNS_ON_EACH_NODE = auto()
    UNAVAILABLE_COMMAND = auto()
    UNSET_VARIABLE = auto()
    UNREADABLE_COMMENT = auto()
    MORE = auto()


@dataclass(frozen=True)
class LineProblem:
    line: int | None  # None: of the file as a whole.
    message: str

    def __str__(self) -> str:
        return _("Line %(line)s: %(message)s") % asdict(self) if self.line else self.message


@dataclass(frozen=True)
class ParseWarning(LineProblem):
    code: WarningCode


@dataclass(frozen=True)
class ParseResult:
    job: dict[str, Any]  # In the API's spelling, and only what the file says.
    warnings: list[ParseWarning]


class ParseError(BerthError):
    def __init__(self, faults: Iterable[LineProblem]) -> None:
        self.problems = sorted(faults, key=lambda fault: fault.line or 0)[:MAX_LISTED]
        super().__init__("invalid_file", " ".join(map(str, self.problems[:5])), faults=list(map(asdict, self.problems)))


def parse_error(line: int | None, message: str) -> ParseError:
    return ParseError([LineProblem(line, message)])
