from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from core.outbound import parse_http_url
from notices.codes import JOB_EVENTS


def validate_address(text: str) -> None:
    if parse_http_url(text).auth is not None:
        raise ValidationError(_("Leave out the user name and password. The signature proves the sender."))


def validate_events(events: object) -> None:
    known = [event for event, _label in JOB_EVENTS]
    if not isinstance(events, list) or not events or any(event not in known for event in events):
        raise ValidationError(_("Choose at least one event."))
