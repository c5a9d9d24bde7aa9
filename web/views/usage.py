"""The usage page."""

from datetime import timedelta
from typing import Any

from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone
from django.utils.http import urlencode
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from accounts.models import User
from accounts.selectors import managed_projects
from core.zones import time_zones, viewer_zone
from jobs.lifecycle.counters import ForecastOutcome
from jobs.messages.promises import cause_message
from quotas.selectors import open_device_types
from usage.periods import DAY, Period, Step
from usage.selectors import (
    DEFAULT_IDLE_HOURS,
    Starts,
    Trends,
    compute_hours,
    load_idle_jobs,
    load_idle_nodes,
    load_prometheus_problems,
    sum_hours,
)
from usage.serializers import DEFAULT_DAYS, ReportQuery
from web.access import PageRequest, signed_in
from web.charts import hours_chart, rankings, trend_charts

_MAX_COLUMNS = 100
_MAX_LISTED = 20


@signed_in("GET")
def usage(request: PageRequest) -> HttpResponse:
    asked = {name: value for name in ReportQuery().get_fields() if (value := request.GET.get(name))}
    asked.setdefault("timeZone", viewer_zone(request).key)
    query, context = ReportQuery(data=asked), _build_filters(request.user, asked)
    if not query.is_valid():
        problems = {name: " ".join(messages) for name, messages in query.errors.items()}
        return render(request, "web/usage/page.html", context | {"problems": problems}, status=400)

    scope, period = query.scope(request.user), query.period
    short = period.end - period.start < timedelta(hours=26)  # A day can have 25 hours.
    step = Step.HOUR if short else period.choose_step(max_steps=_MAX_COLUMNS, at_least=DAY)
    rows = compute_hours(scope, period, by=("project", "user", "device_type"), step=step)
    flagged = load_idle_jobs(scope)
    context |= {
        "period": period,
        "shortcuts": _list_shortcuts(period),
        "total": sum_hours(rows),
        "hours": hours_chart(rows, period, step) if rows else None,
        "rankings": rankings(rows),
        "trends": trend_charts(Trends(scope, period), period.zone),
        "starts": _describe_starts(Starts(scope, period)),
        "prometheus_problems": load_prometheus_problems(request.user),
        "idle_jobs": flagged[:_MAX_LISTED],
        "more_idle_jobs": len(flagged[_MAX_LISTED:]),
        "downloads": {
            "hours": _build_download_link("hours", asked | {"step": Step.DAY if short else step}),
            "trends": _build_download_link("trends", asked, "project", "user"),
            "starts": _build_download_link("starts", asked, "project", "user"),
            "jobs": _build_download_link("idle-jobs", asked, "since", "until", "timeZone"),
            "nodes": _build_download_link("idle-nodes", asked, "project", "user", "since", "until", "timeZone"),
        },
    }
    if request.user.is_superuser:
        nodes = list(load_idle_nodes(scope, hours=DEFAULT_IDLE_HOURS))
        context |= {
            "idle_nodes": nodes[:_MAX_LISTED],
            "more_idle_nodes": len(nodes[_MAX_LISTED:]),
            "idle_hours": DEFAULT_IDLE_HOURS,
        }
    return render(request, "web/usage/page.html", context)


def _describe_starts(starts: Starts) -> list[dict[str, Any]]:
    verdicts: dict[str, str] = {
        ForecastOutcome.WAITED: _("The job had to wait."),
        ForecastOutcome.NOT_PLACED: _("The cluster did not place the job."),
    }
    return [
        {
            "id": "verdicts",
            "title": _("“Starts now” held"),
            "about": _("The job's first attempt was placed without waiting, and started."),
            "outcomes": starts.starts_now,
            "failed": [(verdicts[outcome], count) for outcome, count in starts.starts_now.failed.items()],
        },
        {
            "id": "promises",
            "title": _("Promises kept"),
            "about": _("The job was running by its promised start."),
            "outcomes": starts.promises,
            "failed": [(cause_message(cause), count) for cause, count in starts.promises.failed.items()],
        },
    ]


def _build_filters(viewer: User, asked: dict[str, str]) -> dict[str, Any]:
    managed, pairs = set(managed_projects(viewer).values_list("name", flat=True)), open_device_types(viewer)
    choices = (
        ("project", _("Project"), managed.union(viewer.memberships.values_list("project__name", flat=True))),
        ("deviceType", _("Device type"), {device_type.name for _cluster, device_type in pairs}),
        ("cluster", _("Cluster"), {cluster.name for cluster, _type in pairs}),
    )
    if viewer.is_superuser:
        whose = _("Everyone's jobs")
    else:
        whose = _("Your jobs, and all in the projects that you manage") if managed else _("Your own jobs")
    selects = [
        (name, label, asked.get(name), sorted(names | {asked.get(name, "")} - {""}, key=str.casefold))
        for name, label, names in choices
        if len(names) > 1 or name in asked
    ]
    return {"asked": asked, "selects": selects, "zones": time_zones(), "whose": whose}


def _list_shortcuts(period: Period) -> list[tuple[str, str, bool]]:
    """Returns each preset period's label and first day, and whether it is the period that is shown."""
    today, found = timezone.localdate(timezone=period.zone), []
    for days in (1, 7, DEFAULT_DAYS, 30, 90):
        first = today - (days - 1) * DAY
        label = _("Today") if days == 1 else ngettext("%(count)s day", "%(count)s days", days) % {"count": days}
        found.append((label, first.isoformat(), (period.first_day, period.last_day) == (first, today)))
    return found


def _build_download_link(report: str, asked: dict[str, str], *without: str) -> str:
    query = urlencode({name: value for name, value in asked.items() if name not in without})
    return f"{reverse(f'usage-{report}-csv')}?{query}"
