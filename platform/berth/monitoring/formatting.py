"""Turns the records of Berth and its libraries alike into lines, with the ids of what was going on."""

import json
import logging
import re

from structlog.contextvars import merge_contextvars
from structlog.processors import JSONRenderer, TimeStamper, format_exc_info
from structlog.stdlib import ExtraAdder, ProcessorFormatter, add_log_level, add_logger_name
from structlog.typing import EventDict, Processor

from berth.monitoring.redaction import redact

# No other `extra` is shown: libraries put whole requests and tasks' arguments there.
_FIELDS = ("job_id", "attempt", "state", "reason", "method", "path", "status", "milliseconds", "user_id")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def formatter(kind: str) -> logging.Formatter:
    render: Processor = JSONRenderer() if kind == "json" else _render_plain
    return ProcessorFormatter(
        foreign_pre_chain=[
            TimeStamper(fmt="iso", key="time"),
            add_log_level,
            add_logger_name,
            merge_contextvars,
            ExtraAdder(_FIELDS),
            _add_request_id,
        ],
        processors=[ProcessorFormatter.remove_processors_meta, format_exc_info, _redact_all, render],
    )


def _add_request_id(logger: object, method: str, line: EventDict) -> EventDict:
    """Django logs some failures after the middleware has returned."""
    if request_id := getattr(getattr(line["_record"], "request", None), "id", None):
        line["request_id"] = request_id
    return line


def _redact_all(logger: object, method: str, line: EventDict) -> EventDict:
    for name in ("event", "path", "exception", "stack_info"):
        if name in line:
            line[name] = redact(str(line[name]))
    return {name: value for name, value in line.items() if value is not None}


def _render_plain(logger: object, method: str, line: EventDict) -> str:
    trace = line.pop("exception", "")
    head = f"{line.pop('time')} {line.pop('level').upper()} {line.pop('logger')}: {line.pop('event')}"
    text = " ".join([head, *(f"{name}={value}" for name, value in line.items())])
    # Escaped or indented, so that no text from outside can pass for a line of its own.
    return "\n  ".join(_CONTROL_CHARACTER.sub(_escape, each) for each in (text, *trace.splitlines()))


def _escape(found: re.Match[str]) -> str:
    return json.dumps(found[0])[1:-1]
