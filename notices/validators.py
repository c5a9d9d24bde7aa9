from contextlib import suppress

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from urllib3.exceptions import LocationParseError
from urllib3.util import parse_url

from notices.codes import JOB_EVENTS


def validate_address(text: str) -> None:
    """Django's own validator refuses a host without a dot, such as a service beside Berth."""
    with suppress(LocationParseError):
        url = parse_url(text)
        if url.auth is not None:
            raise ValidationError(_("Leave out the user name and password. The signature proves the sender."))
        if url.scheme in ("http", "https") and url.host and text.isprintable() and " " not in text:
            return
    raise ValidationError(_("Give an address that begins with https:// or http://."))


def validate_events(events: object) -> None:
    known = [event for event, _label in JOB_EVENTS]
    if not isinstance(events, list) or not events or any(event not in known for event in events):
        raise ValidationError(_("Choose at least one event."))
