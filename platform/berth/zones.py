from collections.abc import Callable
from zoneinfo import ZoneInfo

from django.http import HttpRequest, HttpResponseBase
from django.utils import timezone

COOKIE = "berth_zone"  # Set by zone.js.


class AdminZoneMiddleware:
    """The admin shows and reads times in the viewer's zone. Other pages convert theirs in the browser."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponseBase]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        with timezone.override(_zone_of(request) if request.path_info.startswith("/admin/") else None):
            return self.get_response(request)


def _zone_of(request: HttpRequest) -> ZoneInfo | None:
    try:
        return ZoneInfo(request.COOKIES[COOKIE][:64])
    except (KeyError, ValueError, OSError):  # An unknown zone is a KeyError too.
        return None
