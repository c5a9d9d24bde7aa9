from zoneinfo import ZoneInfo

from django.http import HttpRequest

from berth.zones import COOKIE
from reservations.validators import time_zones


def viewer_zone(request: HttpRequest) -> ZoneInfo:
    """Charts are drawn by the server, so the browser cannot move their days as it does other times."""
    name = request.COOKIES.get(COOKIE, "")
    return ZoneInfo(name if name in time_zones() else "UTC")
