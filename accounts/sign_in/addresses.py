from ipaddress import IPv6Address, ip_address, ip_network

from django.conf import settings
from django.http import HttpRequest


def client_address(request: HttpRequest) -> str | None:
    """Counted from the right of X-Forwarded-For: what stands further left, the client wrote itself."""
    peer = request.META.get("REMOTE_ADDR", "")
    hops = [*request.headers.get("X-Forwarded-For", "").split(","), peer]
    proxies = settings.BERTH_PROXY_COUNT
    return (_parsed(hops[-1 - proxies]) if 0 <= proxies < len(hops) else None) or _parsed(peer)


def client_network(request: HttpRequest) -> str | None:
    """An IPv6 host can use any address of its /64, so those count as one."""
    address = client_address(request)
    return str(ip_network(f"{address}/64", strict=False).network_address) if address and ":" in address else address


def _parsed(text: str) -> str | None:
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
