"""Turns errors into messages and exit codes."""

from enum import IntEnum

from berth_client import errors
from berth_client.cli import messages, terminal
from berth_client.language import gettext as _
from berth_client.records import Forecast


class ExitCode(IntEnum):
    """The codes come from sysexits.h, `timeout` and the shell, so a job seldom exits with one itself."""

    JOB_DID_NOT_SUCCEED = 1
    USAGE = 2
    REFUSED = 65
    NOT_FOUND = 66
    NO_ANSWER = 69
    FAILURE_IN_BERTH = 70
    NOT_NOW = 75
    NOT_ALLOWED = 77
    TIMED_OUT = 124


_EXIT_CODES = {
    errors.Invalid: ExitCode.REFUSED,
    errors.NotFound: ExitCode.NOT_FOUND,
    errors.Unreachable: ExitCode.NO_ANSWER,
    errors.ServerError: ExitCode.FAILURE_IN_BERTH,
    errors.Conflict: ExitCode.NOT_NOW,
    errors.NotSignedIn: ExitCode.NOT_ALLOWED,
    errors.Forbidden: ExitCode.NOT_ALLOWED,
    errors.WaitTimeout: ExitCode.TIMED_OUT,
}
_NEXT_STEPS = {
    "invalid_token": _("Create a token on Berth's API tokens page, and run `berth login`."),
    "not_found": _("`berth ls --all` lists the jobs that you can see."),
    "would_queue": _("Add --dry-run to see why, and what would start now."),
    "server_error": _("Try again, and tell an administrator if it goes on."),
    **dict.fromkeys(
        ("device_type_not_allowed", "over_quota", "size_not_offered", "never_fits"),
        _("`berth free` and `berth quota` show what is open to you."),
    ),
}
_OPTIONS = {
    **{
        name: f"--{name}" for name in ("project", "name", "image", "nodes", "cpu", "memory", "disk", "framework", "env")
    },
    **{name: f"--{name}" for name in ("priority", "retries", "preemptible", "kind", "worker", "attempt")},
    "sweep": "--sweep",
    "emailOn": "--email-on",
    "deviceType": "--type",
    "devicesPerNode": "--devices",
    "timeLimitSeconds": "--time",
    "seconds": "TIME",
    "totalTimeSeconds": "--total-time",
    "signalBeforeSeconds": "--signal-before",
    "signal": "--signal",
    "application": "--application",
    "idleTimeoutSeconds": "--idle-timeout",
    "ports": "--port",
    "secrets": "--secret",
    "volumes": "--volume",
    "codeSnapshot": "--code",
    "gitRepository": "--git",
    "gitRevision": "--revision",
    "gitSecret": "--git-secret",
    "workingDirectory": "--workdir",
    "dependencies": "--after",
    "arrayIndices": "--array",
    "arrayMaxRunning": "--array",
}


def usage(message: str) -> errors.BerthError:
    return errors.BerthError("usage", message)


def report(error: errors.BerthError) -> ExitCode:
    for line in _lines(error):
        terminal.say(line, label=_("Error:"), style="red")
    if forecast := error.problem.get("forecast"):
        terminal.say(*messages.alternatives(Forecast.of(forecast)))
    if error.problem and error.code in _NEXT_STEPS:
        terminal.say(_NEXT_STEPS[error.code])
    return _EXIT_CODES.get(type(error), ExitCode.USAGE)


def _lines(error: errors.BerthError) -> list[str]:
    if problems := error.problem.get("faults"):
        return [messages.at_line(each["line"], each["message"]) for each in problems]
    lines = []
    for each in error.problem.get("errors", ()):
        field, _dot, part = each["field"].partition(".")
        option = " ".join(filter(None, (_OPTIONS.get(field, field), "" if part.isdecimal() else part)))
        lines.append(f"{option}: {each['message']}".removeprefix(": "))
    return lines or [error.message]
