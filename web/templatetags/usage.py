"""Figures of use in words, and a job's real device use for its page."""

from typing import Any

from django import template

from core.zones import viewer_zone
from jobs.models import Job
from usage.prometheus.selectors import troubles, uses_of
from usage.scope import may_see_use
from web.usage import words
from web.usage.panels import device_use_chart

register = template.Library()
register.filter("amount", words.amount)


@register.inclusion_tag("web/usage/job.html", takes_context=True)
def job_device_use(context: template.RequestContext, job: Job) -> dict[str, Any]:
    """Of the last attempt that was measured."""
    request = context["request"]
    use = uses_of(job).last()
    if use is None or not may_see_use(request.user, job):
        return {}
    failing = [] if use.attempt.ended_at else troubles(request.user)
    return {
        "use": use,
        "chart": device_use_chart(use, viewer_zone(request)),
        "peak_bytes": (use.peak_memory_mib or 0) * 2**20,
        "shared": bool(job.device_type.sharing),
        "troubles": [each for each in failing if each.cluster == job.cluster.name],
    }
