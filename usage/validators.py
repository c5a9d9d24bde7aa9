from contextlib import suppress

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url


def validate_prometheus_address(text: str) -> None:
    with suppress(LocationParseError):
        url = parse_url(text)
        if url.auth is not None or url.query is not None or url.fragment is not None:
            raise ValidationError(_("Give only the host, port and path: no user name, password or query."))
        if url.scheme in ("http", "https") and url.host and text.isprintable() and " " not in text:
            return
    raise ValidationError(_("Give an address that begins with https:// or http://."))
