"""Turns away requests that are too large or too many, before any work is done for them."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

from django.conf import settings
from django.core.exceptions import MiddlewareNotUsed, TooManyFieldsSent, TooManyFilesSent
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.template.loader import render_to_string
from django.utils.translation import gettext as _

from accounts.sign_in.lockouts import client_network
from core.api.problems import problem, too_many_fields
from core.errors import BerthError, LengthRequired, TooLarge, TooManyRequests

# Each web process counts for itself, so a request costs no query and no round trip.


_MOST_REMEMBERED = 50_000


class RateLimitMiddleware:
    """A user's tokens and sessions share one allowance.

    It runs before authentication, so it learns whose a credential is from the first request that passes with it.
    Until then the client's address pays, or made-up tokens would each bring an allowance of their own.
    """

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponseBase]) -> None:
        if not settings.BERTH_REQUESTS_PER_MINUTE:
            raise MiddlewareNotUsed
        self.get_response = get_response
        self._lock = threading.Lock()
        self._owners: OrderedDict[int, int] = OrderedDict()
        self._buckets: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()  # What was left, and when.

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        credential = _credential_of(request)
        owner = self._owners.get(credential) if credential else None
        if seconds := self._take(owner or client_network(request)):
            return _too_many(request, seconds)
        response = self.get_response(request)
        if credential and response.status_code < 500:
            self._learn(credential, request)
        return response

    def _take(self, caller: Hashable) -> int:
        """Returns 0, or the seconds until the caller may ask again."""
        most: int = settings.BERTH_REQUESTS_PER_MINUTE
        with self._lock:
            now = time.monotonic()
            left, at = self._buckets.get(caller, (most, now))
            left = min(most, left + (now - at) * most / 60)
            _remember(self._buckets, caller, (left - 1 if left >= 1 else left, now))
        return 0 if left >= 1 else math.ceil((1 - left) * 60 / most)

    def _learn(self, credential: int, request: HttpRequest) -> None:
        owner = request.user.pk if hasattr(request, "user") else None
        with self._lock:
            if owner:
                _remember(self._owners, credential, owner)
            else:  # Once revoked, it must not use up its former owner's allowance.
                self._owners.pop(credential, None)


def _remember(memory: OrderedDict[Any, Any], key: Hashable, value: object) -> None:
    memory[key] = value
    memory.move_to_end(key)
    if len(memory) > _MOST_REMEMBERED:
        memory.popitem(last=False)


def _credential_of(request: HttpRequest) -> int | None:
    """Hashed, so that no secret stays in memory."""
    shown = request.META.get("HTTP_AUTHORIZATION"), request.COOKIES.get(settings.SESSION_COOKIE_NAME)
    return hash(shown) if any(shown) else None


def _too_many(request: HttpRequest, seconds: int) -> HttpResponseBase:
    message = _("Too many requests. The limit is %(most)s a minute. Try again in %(seconds)s s.")
    figures = {"most": settings.BERTH_REQUESTS_PER_MINUTE, "seconds": seconds}
    response = refusal(request, TooManyRequests("too_many_requests", message % figures))
    response["Retry-After"] = str(seconds)
    return response


class SizeLimitMiddleware:
    """Django's own limit leaves out uploaded files, and its refusals give no reason."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponseBase]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        try:
            _check_body(request)
            _check_fields(request)
        except BerthError as error:
            return refusal(request, error)
        return self.get_response(request)


def _check_body(request: HttpRequest) -> None:
    length, most = str(request.META.get("CONTENT_LENGTH", "")), settings.DATA_UPLOAD_MAX_MEMORY_SIZE
    if length.isdecimal():
        if float(length) > most:  # int() refuses a very long number.
            message = _("The request is too large. The limit is %(size)s MiB.")
            raise TooLarge("too_large", message % {"size": f"{most / 2**20:g}"})
    elif "HTTP_TRANSFER_ENCODING" in request.META:
        # The server has not read it, so it would pass for an empty body. One that is empty was given the length 0.
        raise LengthRequired("length_required", _("Send the body with a Content-Length header, not in chunks."))


def _check_fields(request: HttpRequest) -> None:
    try:
        len(request.GET)
        if not request.path_info.startswith("/api/"):  # The API reads a body only once it knows the caller.
            len(request.POST)
    except (TooManyFieldsSent, TooManyFilesSent):
        raise too_many_fields() from None


def refusal(request: HttpRequest, error: BerthError) -> HttpResponse:
    """A problem document for the API, else a page. Neither costs a query."""
    if request.path_info.startswith("/api/"):
        return problem(error.status, error.code, error.message)
    return HttpResponse(render_to_string("web/over_limit.html", {"message": error.message}), status=error.status)
