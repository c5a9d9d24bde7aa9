from collections.abc import Callable

from django.conf import settings
from django.core.exceptions import TooManyFieldsSent, TooManyFilesSent
from django.http import HttpRequest, HttpResponseBase
from django.utils.translation import gettext as _

from berth.limits.refusals import refusal
from core.api.problems import too_many_fields
from core.errors import BerthError, LengthRequired, TooLarge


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
