from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from core.outbound import parse_http_url


def validate_prometheus_address(text: str) -> None:
    url = parse_http_url(text)
    if url.auth is not None or url.query is not None or url.fragment is not None:
        raise ValidationError(_("Give only the host, port and path: no user name, password or query."))
