"""Helpers for Berth's HTTP calls to webhooks and to Prometheus."""

from contextlib import suppress

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from urllib3 import exceptions
from urllib3.util import Url, parse_url


def parse_http_url(text: str) -> Url:
    """Django's URL validator would refuse a host without a dot, such as a service beside Berth."""
    with suppress(exceptions.LocationParseError):
        url = parse_url(text)
        if url.scheme in ("http", "https") and url.host and text.isprintable() and " " not in text:
            return url
    raise ValidationError(_("Give an address that begins with https:// or http://."))


def is_timeout(error: exceptions.HTTPError) -> bool:
    """To urllib3, a refused connection is a kind of timeout."""
    return isinstance(error, exceptions.TimeoutError) and not isinstance(error, exceptions.NewConnectionError)


def printable_text(detail: object) -> str:
    """Shortens an error from another server, and blanks out its control characters."""
    if isinstance(detail, exceptions.NewConnectionError):
        detail = detail.__cause__ or detail
    return "".join(each if each.isprintable() else " " for each in str(detail)[:300])
