from datetime import datetime
from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.utils import timezone
from django.utils.timesince import timeuntil
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from core.admin import AdministratorsOnly
from reservations.forms import ReservationForm
from reservations.models import Reservation
from reservations.selectors import opening_of
from reservations.services import reservation_delete, reservation_save
from reservations.wording import node_words, purpose_words, recurrence_words

_NODES = _("Name them, or give a device type and a number: Berth then chooses those that come free first.")
_PERIOD = _("In your browser's time zone. Without an end, it lasts until you delete it. Running jobs are not stopped.")
_WEEKLY = _("Leave this empty to keep the nodes for the whole period.")


@admin.register(Reservation)
class ReservationAdmin(AdministratorsOnly):
    form = ReservationForm
    list_display = ["name", "cluster", "kept_for", "which_nodes", "repeats", "standing"]
    list_filter = ["purpose", "cluster", "project"]
    list_select_related = ["cluster", "project", "device_type"]
    search_fields = ["name", "project__name", "device_type__name", "nodes"]
    ordering = ["-pk"]
    readonly_fields = ["stored_standing"]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        return [
            (None, {"fields": [*(["stored_standing"] if obj else []), "name", "cluster", "purpose", "project"]}),
            (_("Nodes"), {"fields": ["nodes", "device_type", "count"], "description": _NODES}),
            (_("Period"), {"fields": ["starts_at", "ends_at"], "description": _PERIOD}),
            (_("Every week"), {"fields": ["weekdays", "start_time", "end_time", "time_zone"], "description": _WEEKLY}),
        ]

    def save_model(self, request: HttpRequest, obj: Reservation, form: Any, change: bool) -> None:
        reservation_save(reservation=obj)

    def delete_model(self, request: HttpRequest, obj: Reservation) -> None:
        reservation_delete(reservation=obj)

    @admin.display(description=_("kept for"), ordering="purpose")
    def kept_for(self, row: Reservation) -> str:
        return purpose_words(row, row.project.name if row.project else None)

    @admin.display(description=_("nodes"))
    def which_nodes(self, row: Reservation) -> str:
        return node_words(row, row.nodes)

    @admin.display(description=_("repeats"))
    def repeats(self, row: Reservation) -> str:
        return recurrence_words(row) or "-"

    @admin.display(description=_("at present"))
    def standing(self, row: Reservation) -> str:
        window = opening_of(row)
        if window is None:
            return gettext("It is over")
        if not window.open:
            words = gettext("Opens in %(wait)s, at %(time)s")
            return words % {"wait": timeuntil(window.starts_at), "time": _local(window.starts_at)}
        if window.ends_at is None:
            return gettext("Open now, with no end")
        return gettext("Open now, until %(time)s") % {"time": _local(window.ends_at)}

    @admin.display(description=_("at present"))
    def stored_standing(self, row: Reservation) -> str:
        """Beside a form with errors, the row holds what was typed, which may be no schedule at all."""
        return self.standing(Reservation.objects.get(pk=row.pk))


def _local(moment: datetime) -> str:
    return f"{timezone.localtime(moment):%Y-%m-%d %H:%M %Z}"
