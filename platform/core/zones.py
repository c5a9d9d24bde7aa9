"""Time zones: their validation, and the zone of whoever views a page."""

from collections.abc import Callable
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponseBase
from django.utils import timezone
from django.utils.translation import gettext as _

COOKIE = "berth_zone"  # zone.js sets this cookie.


class AdminZoneMiddleware:
    """The admin shows and reads times in the viewer's zone. Other pages convert theirs in the browser."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponseBase]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        with timezone.override(viewer_zone(request) if request.path_info.startswith("/admin/") else None):
            return self.get_response(request)


@cache
def time_zones() -> list[str]:
    return sorted(available_timezones() - {"localtime", "Factory"})  # These two differ from host to host.


def validate_time_zone(name: str) -> None:
    if name not in time_zones():
        raise ValidationError(_("Give an IANA time zone, such as Asia/Shanghai or Europe/Berlin."))


def viewer_zone(request: HttpRequest) -> ZoneInfo:
    name = request.COOKIES.get(COOKIE, "")
    return ZoneInfo(name if name in time_zones() else "UTC")
