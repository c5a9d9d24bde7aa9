from datetime import UTC, datetime, time

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")

_EARLIEST, _LATEST = datetime(2000, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)


def validate_weekday(name: str) -> None:
    if name not in WEEKDAYS:
        raise ValidationError(_("Choose from %(names)s.") % {"names": ", ".join(WEEKDAYS)})


def validate_whole_minute(clock: time) -> None:
    if clock.second or clock.microsecond:
        raise ValidationError(_("Give hours and minutes only, such as 20:00."))


def validate_year(moment: datetime) -> None:
    if not _EARLIEST <= moment < _LATEST:
        raise ValidationError(_("Give a date in the years 2000 to 2199."))


def validate_one_line(text: str) -> None:
    if not text.isprintable():
        raise ValidationError(_("Write it on one line."))
