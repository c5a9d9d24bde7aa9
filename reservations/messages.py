"""Describes a reservation in words, for the admin and the pages."""

from collections.abc import Sequence

from django.utils.dates import WEEKDAYS_ABBR
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from reservations.models import Purpose, Reservation

_MAX_NAMES = 6


def abbreviate_names(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_MAX_NAMES])
    if len(names) <= _MAX_NAMES:
        return shown
    return _("%(names)s and %(count)s more") % {"names": shown, "count": len(names) - _MAX_NAMES}


def describe_purpose(reservation: Reservation, project: str | None) -> str:
    if reservation.purpose != Purpose.PROJECT:
        return reservation.get_purpose_display()
    return _("Project %(name)s") % {"name": project} if project else _("Another project")


def describe_nodes(reservation: Reservation, nodes: Sequence[str]) -> str:
    if not reservation.count:
        return abbreviate_names(nodes)
    words = ngettext("Any %(count)s node of %(type)s", "Any %(count)s nodes of %(type)s", reservation.count)
    return words % {"count": reservation.count, "type": reservation.device_type}


def describe_recurrence(reservation: Reservation) -> str:
    """Returns an empty text if the reservation does not repeat."""
    if (weekly := reservation.schedule.weekly) is None:
        return ""
    parts = {
        "days": _describe_days(sorted(weekly.weekdays)),
        "opens": f"{weekly.opens:%H:%M}",
        "closes": f"{weekly.closes:%H:%M}",
        "zone": weekly.zone.key,
    }
    if parts["opens"] == parts["closes"] == "00:00":
        return _("%(days)s, all day (%(zone)s)") % parts
    if weekly.closes <= weekly.opens:
        return _("%(days)s, %(opens)s to %(closes)s the next day (%(zone)s)") % parts
    return _("%(days)s, %(opens)s to %(closes)s (%(zone)s)") % parts


def _describe_days(days: list[int]) -> str:
    names = [str(WEEKDAYS_ABBR[day]) for day in days]
    if len(days) == 7:
        return _("Every day")
    if len(days) > 2 and days[-1] - days[0] == len(days) - 1:
        return f"{names[0]}–{names[-1]}"
    return ", ".join(names)
