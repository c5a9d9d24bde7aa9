"""The template tags for a waiting job's estimated start and its promised start."""

from datetime import datetime, timedelta
from math import ceil

from django import template
from django.utils import timezone
from django.utils.translation import gettext

from core.units import format_duration
from jobs.models import Job
from jobs.scheduler.positions import QueuePosition
from jobs.scheduler.promised import PromisedStart, PromisedStarts
from web.templatetags.pages import moment

register = template.Library()


@register.simple_tag
def promise_of(job: Job, promises: PromisedStarts, position: QueuePosition | None) -> PromisedStart:
    return promises.get(job, position)


@register.filter
def deadline(when: datetime | str) -> str:
    """Rounds up to the minute, so that a page never promises more than the API does."""
    return moment((_parse(when) + timedelta(minutes=1) - timedelta.resolution).replace(second=0, microsecond=0))


@register.filter
def estimated_wait(when: datetime | str) -> str:
    """Rounds the wait up, to a step that is no finer than an estimate deserves."""
    seconds = (_parse(when) - timezone.now()).total_seconds()
    if seconds < 60:
        return gettext("probably within a minute")
    step = 60 if seconds < 3600 else 300 if seconds < 6 * 3600 else 3600
    return gettext("in about %(time)s") % {"time": format_duration(ceil(seconds / step) * step)}


def _parse(when: datetime | str) -> datetime:
    return datetime.fromisoformat(when) if isinstance(when, str) else when
