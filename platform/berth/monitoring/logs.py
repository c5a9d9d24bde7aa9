"""Berth's own log: the format of its lines, the redaction of secrets, and the id of each request."""

import json
import logging
import re
import secrets
import time
from collections.abc import Callable
from functools import cache

from django.conf import settings
from django.http import HttpRequest, HttpResponseBase
from django.utils.functional import LazyObject, empty
from structlog.contextvars import bind_contextvars, merge_contextvars, reset_contextvars
from structlog.processors import JSONRenderer, TimeStamper, format_exc_info
from structlog.stdlib import ExtraAdder, ProcessorFormatter, add_log_level, add_logger_name
from structlog.typing import EventDict, Processor

# Only these `extra` fields are shown, because libraries put whole requests and task arguments there.
_FIELDS = ("job_id", "attempt", "state", "reason", "method", "path", "status", "milliseconds", "user_id")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
BLANK = "[redacted]"
_MIN_SECRET_LENGTH = 8  # Blanking out a password such as "berth" wherever it occurs would give it away.
_SECRET_SETTING = re.compile(r"SECRET|PASSWORD$|TOKEN$")
# Each pattern's first group is not redacted. Its keyword is looked for first, which spares most lines the patterns.
_PATTERNS = [
    (keyword, re.compile(pattern, re.IGNORECASE))
    for keyword, pattern in (
        ("berth_", r"(berth_)[0-9a-f]{48}"),
        ("whsec_", r"(whsec_)[\w+/=]+"),
        ("eyj", r"()(?<![\w-])eyJ[\w-]+\.[\w-]+\.[\w-]*"),  # ID tokens and service accounts' tokens
        ("bearer", r"(\bBearer )[\w.~+/=-]{8,}"),
        ("basic", r"(\bBasic )[\w+/=]{16,}"),
        ("set-password/", r"(set-password/)[^\s'\"<]+"),
        ("://", r"(://)[^\s/]*(?=@)"),
        ("?", r"([^\s?]\?)[\w%.~\[\]-]+=[^\s'\"]*"),
        *(
            (word, rf"""({word}(?:[_-]?key|\d)?(?:=|['"]: ?))(?:\[?b?'[^']*'\]?|\[?"[^"]*"\]?|[^\s&,;]+)""")
            for word in ("password", "secret", "token")
        ),
    )
]

HEADER = "X-Request-ID"
_REQUEST_ID = re.compile(r"[A-Za-z0-9._-]{8,64}")

logger = logging.getLogger("berth.requests")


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
    # Text is escaped or indented, so that nothing from outside can pass for a line of its own.
    return "\n  ".join(_CONTROL_CHARACTER.sub(_escape, each) for each in (text, *trace.splitlines()))


def _escape(found: re.Match[str]) -> str:
    return json.dumps(found[0])[1:-1]


def redact(text: str) -> str:
    """Blanks out secrets. Berth's own code logs none, but errors and libraries quote their input."""
    for secret in known_secrets():
        text = text.replace(secret, BLANK)
    lowered = text.lower()
    for keyword, pattern in _PATTERNS:
        if keyword in lowered:
            text = pattern.sub(rf"\1{BLANK}", text)
    return text


@cache
def known_secrets() -> list[str]:
    """Returns the secrets in the settings, longest first."""
    values = [settings.DATABASES["default"].get("PASSWORD")]
    for name in filter(_SECRET_SETTING.search, dir(settings)):
        value = getattr(settings, name)
        values += value if isinstance(value, list) else [value]
    found = {value for value in values if isinstance(value, str) and len(value) >= _MIN_SECRET_LENGTH}
    return sorted(found, key=len, reverse=True)


class RequestIdMiddleware:
    """Gives each request an id for its log lines and its response, and logs the request."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponseBase]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        given = request.META.get("HTTP_X_REQUEST_ID", "")
        request_id = given if _REQUEST_ID.fullmatch(given) and redact(given) == given else secrets.token_hex(8)
        request.id = request_id  # type: ignore[attr-defined]
        began, outer = time.monotonic(), bind_contextvars(request_id=request_id)
        try:
            response = self.get_response(request)
            response[HEADER] = request_id
            if logger.isEnabledFor(level := logging.INFO if response.status_code >= 400 else logging.DEBUG):
                fields = {
                    "method": request.method,
                    "path": request.path,  # The query is left out, as it may hold a sign-in code.
                    "status": response.status_code,
                    "milliseconds": round((time.monotonic() - began) * 1000),
                    "user_id": _user_id(request),
                }
                logger.log(level, "Request answered", extra=fields)
            return response
        finally:
            reset_contextvars(**outer)


def _user_id(request: HttpRequest) -> int | None:
    """Returns the id only if the view has loaded the user, as loading costs queries."""
    user = getattr(request, "user", None)
    not_loaded = isinstance(user, LazyObject) and user._wrapped is empty  # type: ignore[attr-defined]
    return None if not_loaded else getattr(user, "pk", None)
