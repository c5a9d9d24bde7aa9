"""Blanks out secrets in the log. Berth's own code logs none, but errors and libraries quote what they are given."""

import re
from functools import cache

from django.conf import settings

BLANK = "[redacted]"
_SHORTEST_KNOWN = 8  # Blanking out a password such as "berth" wherever it occurs would give it away.
_SECRET_SETTING = re.compile(r"SECRET|PASSWORD$|TOKEN$")

# The first group of each stays. Each has a word to look for first, which spares most lines all the patterns.
_PATTERNS = [
    (clue, re.compile(pattern, re.IGNORECASE))
    for clue, pattern in (
        ("berth_", r"(berth_)[0-9a-f]{48}"),
        ("whsec_", r"(whsec_)[\w+/=]+"),
        ("eyj", r"()(?<![\w-])eyJ[\w-]+\.[\w-]+\.[\w-]*"),  # ID tokens and service accounts' tokens
        ("bearer", r"(\bBearer )[\w.~+/=-]{8,}"),
        ("basic", r"(\bBasic )[\w+/=]{16,}"),
        ("set-password/", r"(set-password/)[^\s'\"<]+"),
        ("://", r"(://)[^\s/]*(?=@)"),
        ("?", r"([^\s?]\?)[\w%.~\[\]-]+=[^\s'\"]*"),
        *(
            (word, rf"""({word}(?:[_-]?key|\d)?(?:=|['"]: ?))(?:\[?b?'[^']*'\]?|\[?"[^"]*"\]?|[^\s&,;]+)""")
            for word in ("password", "secret", "token")
        ),
    )
]


def redact(text: str) -> str:
    for secret in known_secrets():
        text = text.replace(secret, BLANK)
    lowered = text.lower()
    for clue, pattern in _PATTERNS:
        if clue in lowered:
            text = pattern.sub(rf"\1{BLANK}", text)
    return text


@cache
def known_secrets() -> list[str]:
    """Those in the settings, the longest first."""
    values = [settings.DATABASES["default"].get("PASSWORD")]
    for name in filter(_SECRET_SETTING.search, dir(settings)):
        value = getattr(settings, name)
        values += value if isinstance(value, list) else [value]
    found = {value for value in values if isinstance(value, str) and len(value) >= _SHORTEST_KNOWN}
    return sorted(found, key=len, reverse=True)
