"""The sentences that tell a running job what it costs the waiting ones."""

from collections.abc import Callable
from datetime import UTC, datetime

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from core.units import format_duration
from jobs.models import JobImpact


def impact_message(impact: JobImpact) -> str:
    cost = ngettext("%(count)s job waiting", "%(count)s jobs waiting", impact.waiting_jobs)
    cost %= {"count": impact.waiting_jobs}
    if impact.idle_devices:
        idle = {"count": impact.idle_devices, "type": impact.device_type}
        cost = _("%(count)s %(type)s idle and %(waiting)s") % {**idle, "waiting": cost}
    if not impact.other_jobs:
        return _("This job keeps %(cost)s.") % {"cost": cost}
    return ngettext(
        "This job and %(count)s other keep %(cost)s.", "This job and %(count)s others keep %(cost)s.", impact.other_jobs
    ) % {"count": impact.other_jobs, "cost": cost}


def _in_utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def offer_message(impact: JobImpact, format_time: Callable[[datetime], str] = _in_utc) -> str:
    """Says what the offered limit would gain. It is empty without an offer, and holds no user's text."""
    if not impact.has_offer:
        return ""
    facts: dict[str, object] = {"limit": format_duration(impact.offered_limit or 0)}
    if impact.starts_by is None:
        return (
            ngettext(
                "A limit of %(limit)s from its start would help, but gives no start time while another job has none.",
                "A limit of %(limit)s from its start would help, but gives no start time while other jobs have none.",
                impact.unlimited_jobs,
            )
            % facts
        )
    facts |= {"time": format_time(impact.starts_by), "count": impact.starting_jobs}
    if impact.starting_jobs < impact.waiting_jobs:
        return (
            ngettext(
                "With a limit of %(limit)s from its start, %(count)s of them starts by %(time)s.",
                "With a limit of %(limit)s from its start, %(count)s of them start by %(time)s.",
                impact.starting_jobs,
            )
            % facts
        )
    return (
        ngettext(
            "With a limit of %(limit)s from its start, the waiting job starts by %(time)s.",
            "With a limit of %(limit)s from its start, they start by %(time)s.",
            impact.starting_jobs,
        )
        % facts
    )
