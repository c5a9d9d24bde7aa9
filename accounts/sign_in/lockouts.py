"""Lock-outs after wrong passwords. django-axes counts the failures, in one row for each name, address and browser."""

from dataclasses import dataclass
from datetime import datetime
from ipaddress import IPv6Address, ip_address, ip_network
from typing import Any

from axes.handlers.proxy import AxesProxyHandler
from django.conf import settings
from django.contrib.auth.signals import user_login_failed
from django.db.models import Max, Sum
from django.http import HttpRequest
from django.utils import timezone

from accounts.models import FailedSignIn, User


@dataclass(frozen=True)
class Lockout:
    name: str
    address: str | None
    until: datetime


def attempted_username(request: HttpRequest, credentials: dict[str, Any] | None) -> str:
    return _normalize_name((credentials or {}).get("username") or "")


def is_locked_out(request: HttpRequest, name: str) -> bool:
    return bool(AxesProxyHandler.is_locked(request, {"username": name}))


def failure_record(*, request: HttpRequest, name: str) -> None:
    """Counts a wrong password that `authenticate` has not reported."""
    user_login_failed.send(sender=__name__, credentials={"username": name}, request=request)


def lockouts() -> list[Lockout]:
    recent = FailedSignIn.objects.filter(attempt_time__gte=timezone.now() - settings.AXES_COOLOFF_TIME)
    sums = recent.values("username", "ip_address").annotate(count=Sum("failures_since_start"), last=Max("attempt_time"))
    return [
        Lockout(each["username"], each["ip_address"], each["last"] + settings.AXES_COOLOFF_TIME)
        for each in sums.filter(count__gte=settings.AXES_FAILURE_LIMIT).order_by("username", "ip_address")
    ]


def lockout_lift(*, name: str) -> bool:
    """Lifts the name's lock-out at every address. Returns False if no failure was on record."""
    return bool(FailedSignIn.objects.filter(username=_normalize_name(name)).delete()[0])


def _normalize_name(name: str) -> str:
    """MySQL and directories treat these spellings as one name, so they must share one count of failures."""
    return " ".join(User.normalize_username(name).casefold().split())


def client_address(request: HttpRequest) -> str | None:
    """Counts the proxies from the right of X-Forwarded-For. The client could have written anything further left."""
    peer = request.META.get("REMOTE_ADDR", "")
    hops = [*request.headers.get("X-Forwarded-For", "").split(","), peer]
    proxies = settings.BERTH_PROXY_COUNT
    return (_parse_address(hops[-1 - proxies]) if 0 <= proxies < len(hops) else None) or _parse_address(peer)


def client_network(request: HttpRequest) -> str | None:
    """Returns the client's address, or for IPv6 its /64, since a host can use any address in that."""
    address = client_address(request)
    return str(ip_network(f"{address}/64", strict=False).network_address) if address and ":" in address else address


def _parse_address(text: str) -> str | None:
    text = text.strip()
    if text.startswith("["):  # Some proxies add the port.
        text = text[1:].partition("]")[0]
    elif text.count(":") == 1:
        text = text.partition(":")[0]
    try:
        address = ip_address(text.partition("%")[0])
    except ValueError:
        return None
    return str((address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address)
