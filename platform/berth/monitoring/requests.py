"""Gives each request an id, which its log lines and its reply carry."""

import logging
import re
import secrets
import time
from collections.abc import Callable

from django.http import HttpRequest, HttpResponseBase
from django.utils.functional import LazyObject, empty
from structlog.contextvars import bind_contextvars, reset_contextvars

from berth.monitoring.redaction import redact

HEADER = "X-Request-ID"
_WELL_FORMED = re.compile(r"[A-Za-z0-9._-]{8,64}")

logger = logging.getLogger("berth.requests")


class RequestIdMiddleware:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponseBase]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        given = request.META.get("HTTP_X_REQUEST_ID", "")
        request_id = given if _WELL_FORMED.fullmatch(given) and redact(given) == given else secrets.token_hex(8)
        request.id = request_id  # type: ignore[attr-defined]
        began, outer = time.monotonic(), bind_contextvars(request_id=request_id)
        try:
            response = self.get_response(request)
            response[HEADER] = request_id
            if logger.isEnabledFor(level := logging.INFO if response.status_code >= 400 else logging.DEBUG):
                facts = {
                    "method": request.method,
                    "path": request.path,  # Without the query, which may hold a sign-in's code.
                    "status": response.status_code,
                    "milliseconds": round((time.monotonic() - began) * 1000),
                    "user_id": _user_id(request),
                }
                logger.log(level, "Request answered", extra=facts)
            return response
        finally:
            reset_contextvars(**outer)


def _user_id(request: HttpRequest) -> int | None:
    """Only if the view has asked who it is: finding out would cost queries."""
    user = getattr(request, "user", None)
    unasked = isinstance(user, LazyObject) and user._wrapped is empty  # type: ignore[attr-defined]
    return None if unasked else getattr(user, "pk", None)
