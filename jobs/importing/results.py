"""The results of parsing a file: either a job's fields with warnings, or a ParseError."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum, auto
from typing import Any

from django.utils.translation import gettext as _

from core.errors import MAX_ERRORS, BerthError


class WarningCode(StrEnum):
    IGNORED = auto()  # Berth cannot honour the directive.
    ADAPTED = auto()  # Berth honours the directive in another way.
    UNKNOWN_DIRECTIVE = auto()
    MISPLACED_DIRECTIVE = auto()
    UNKNOWN_PROJECT = auto()
    UNKNOWN_DEVICE_TYPE = auto()
    NO_DEVICES = auto()
    RUNS_ON_EACH_NODE = auto()
    RUNS_ON_FIRST_NODE = auto()
    UNAVAILABLE_COMMAND = auto()
    UNSET_VARIABLE = auto()
    UNREADABLE_COMMENT = auto()
    MORE = auto()


@dataclass(frozen=True)
class LineProblem:
    line: int | None  # None means that the problem concerns the whole file.
    message: str

    def __str__(self) -> str:
        return _("Line %(line)s: %(message)s") % asdict(self) if self.line else self.message


@dataclass(frozen=True)
class ParseWarning(LineProblem):
    code: WarningCode


@dataclass(frozen=True)
class ParseResult:
    job: dict[str, Any]  # Only the fields that the file gives, under the API's names.
    warnings: list[ParseWarning]


class ParseError(BerthError):
    def __init__(self, problems: Iterable[LineProblem]) -> None:
        self.problems = sorted(problems, key=lambda problem: problem.line or 0)[:MAX_ERRORS]
        super().__init__("invalid_file", " ".join(map(str, self.problems[:5])), faults=list(map(asdict, self.problems)))


def parse_error(line: int | None, message: str) -> ParseError:
    return ParseError([LineProblem(line, message)])
