"""The admin's form."""

from typing import Any

from django import forms
from django.utils.dates import WEEKDAYS as WEEKDAY_NAMES
from django.utils.translation import gettext_lazy as _
from unfold import widgets

from core.admin import checked_form
from core.zones import time_zones
from reservations.checks import reservation_check
from reservations.validators import WEEKDAYS


class NodeNames(forms.Field):
    widget = widgets.UnfoldAdminTextareaWidget(attrs={"rows": 3})

    def prepare_value(self, value: Any) -> Any:
        return " ".join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> list[str]:
        return (value or "").replace(",", " ").split()


def _clock(**options: Any) -> forms.TimeField:
    """Not the admin's time widget, which would warn that the time is the server's."""
    widget = forms.TimeInput(attrs={"type": "time", "class": " ".join(widgets.INPUT_CLASSES)}, format="%H:%M")
    return forms.TimeField(required=False, widget=widget, **options)


class ReservationForm(checked_form(reservation_check)):  # type: ignore[misc]
    nodes = NodeNames(label=_("Named nodes"), required=False, help_text=_("Separated by spaces, commas or lines."))
    weekdays = forms.MultipleChoiceField(
        label=_("Weekdays"),
        required=False,
        choices=[(day, WEEKDAY_NAMES[number]) for number, day in enumerate(WEEKDAYS)],
        widget=widgets.UnfoldAdminCheckboxSelectMultipleWidget,
        help_text=_("The days on which it opens."),
    )
    start_time = _clock(label=_("Opens at"))
    end_time = _clock(
        label=_("Closes at"),
        help_text=_("On the next day if this is not after the opening time. For whole days, make both 00:00."),
    )
    time_zone = forms.ChoiceField(
        label=_("Time zone"),
        required=False,
        choices=lambda: [("", "---------"), *((name, name) for name in time_zones())],
        widget=widgets.UnfoldAdminSelectWidget,
    )
