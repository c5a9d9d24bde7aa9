"""The template tags that show what running jobs cost the waiting ones."""

from typing import Any

from django import template
from django.core.paginator import Page, Paginator
from django.utils.html import format_html
from django.utils.safestring import mark_safe

from accounts.models import User
from jobs.messages.impact import impact_message, offer_message
from jobs.models import JobImpact
from web.templatetags.pages import moment

register = template.Library()

_MAX_ON_QUEUE_PAGE, _MAX_ON_OVERVIEW = 5, 3


@register.simple_tag
def impact_words(impact: JobImpact) -> str:
    return format_html("{} {}", impact_message(impact), mark_safe(offer_message(impact, moment)))


@register.simple_tag
def costliest_jobs(user: User, device_type: str) -> Page[Any]:
    impacts = JobImpact.objects.controlled_by(user).ranked()
    return Paginator(impacts.filter(device_type=device_type) if device_type else impacts, _MAX_ON_QUEUE_PAGE).page(1)


@register.simple_tag
def own_impacts(user: User) -> list[JobImpact]:
    """Leaves out the jobs that end soon, since their owner has nothing to decide."""
    # The table is short. Given the user in the query, the database would go through all their jobs instead.
    own = [
        job for job, owner in JobImpact.objects.filter(score__gt=0).values_list("job", "job__user") if owner == user.pk
    ]
    return list(JobImpact.objects.controlled_by(user).filter(pk__in=own).ranked()[:_MAX_ON_OVERVIEW])
