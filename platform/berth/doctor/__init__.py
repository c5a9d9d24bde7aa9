"""The checks of `berth-admin doctor`. They only read, except for test writes that they remove again."""

from enum import StrEnum
from typing import NamedTuple


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"  # Jobs run, but something is lost or could not be checked.
    FAILED = "FAILED"


class Finding(NamedTuple):
    level: Level
    text: str
    fix: str = ""


def ok(text: str) -> Finding:
    return Finding(Level.OK, text)


def warning(text: str, fix: str) -> Finding:
    return Finding(Level.WARNING, text, fix)


def failed(text: str, fix: str) -> Finding:
    return Finding(Level.FAILED, text, fix)
