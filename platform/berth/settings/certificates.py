"""Makes TLS to Redis and to the database check the server's certificate. Their libraries do so only when told."""

from typing import Any
from urllib.parse import parse_qs, urlsplit

_DATABASE_FILES = ("ca", "cert", "key")
_OFF = ("", "0", "false", "no", "off")


def verified_redis_url(url: str) -> str:
    """The check is put into the URL itself, so that it reaches every client. Semicolons separate fallback servers."""

    def verified(each: str) -> str:
        parts = urlsplit(each)
        if parts.scheme != "rediss" or "ssl_cert_reqs" in parse_qs(parts.query):
            return each
        return f"{each.rstrip('?')}{'&' if parts.query else '?'}ssl_cert_reqs=required"

    return ";".join(map(verified, url.split(";")))


def verified_database_options(given: dict[str, Any]) -> dict[str, Any]:
    """Turns the query of DATABASE_URL into mysqlclient's options. Any way of asking for TLS gets a verified one.

    With MariaDB's client library, `ssl=true` encrypts nothing, and `ssl_mode=REQUIRED` takes any certificate or none.
    """
    options = dict(given)
    files = {name: str(options.pop(f"ssl_{name}")) for name in _DATABASE_FILES if f"ssl_{name}" in options}
    asked = str(options.pop("ssl", "")).lower() not in _OFF
    mode = str(options.pop("ssl_mode", "")).upper()
    if mode == "REQUIRED" or (not mode and (asked or files)):
        mode = "VERIFY_IDENTITY"
    return options | ({"ssl_mode": mode} if mode else {}) | ({"ssl": files} if files else {})
