"""How places in the queue, expected starts, alternatives and arrays look."""

from datetime import datetime
from math import ceil
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext as _

from core import units
from core.units import compact_duration
from jobs.lifecycle.arrays import ArraySummary
from jobs.models import Job
from jobs.queueing.places import Place, PlaceBook
from kube.quantities import parse_amount
from web.device_types import TypeOffer
from web.templatetags.pages import icon, size_words, state_badge

register = template.Library()


@register.filter
def place_in(job: Job, places: PlaceBook) -> Place | None:
    return places.of(job)


@register.filter
def array_in(job: Job, arrays: dict[int, ArraySummary]) -> ArraySummary | None:
    return arrays.get(job.array_id or 0)


@register.filter
def from_now(when: datetime | str) -> str:
    """Rounded up, and no finer than an estimate deserves."""
    seconds = ((datetime.fromisoformat(when) if isinstance(when, str) else when) - timezone.now()).total_seconds()
    if seconds < 60:
        return _("within a minute")
    step = 60 if seconds < 3600 else 300 if seconds < 6 * 3600 else 3600
    return _("in %(time)s") % {"time": units.format_duration(ceil(seconds / step) * step)}


@register.filter
def typed_duration(seconds: int | str) -> str:
    return compact_duration(int(seconds)) if seconds else ""


@register.simple_tag
def alternative_words(alternative: dict[str, Any], card: TypeOffer) -> str:
    """What differs from the job that was asked about."""
    if "timeLimitSeconds" in alternative:
        return _("A time limit of %(limit)s") % {"limit": units.format_duration(alternative["timeLimitSeconds"])}
    if less := [name for name in ("cpu", "memory") if name in alternative]:
        amounts = units.format_list(units.format_resource(name, parse_amount(name, alternative[name])) for name in less)
        return _("%(amounts)s on each node") % {"amounts": amounts}
    size = size_words(alternative["nodes"], alternative["devicesPerNode"], card.report.device_type.kind)
    return size if alternative["deviceType"] == card.name else f"{size} · {alternative['deviceType']}"


@register.simple_tag
def array_badges(array: ArraySummary) -> str:
    badges = format_html_join(" ", "{}", ((state_badge(state, count),) for state, count in array.states.items()))
    held = format_html('<span class="badge">{}{} {}</span>', icon("circle-pause", 14), _("Held"), array.held)
    return format_html('<span class="badges">{} {}</span>', badges, held if array.held else "")
