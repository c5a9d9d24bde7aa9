"""The job list and a job's page."""

import json
import re
from typing import Any

from django.conf import settings
from django.http import Http404, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, render
from django.utils import timezone
from django.utils.functional import SimpleLazyObject
from django_htmx.http import HTMX_STOP_POLLING

from accounts.models import User
from accounts.selectors import managed_projects, visible_projects
from core.api.downloads import download
from core.errors import InvalidField
from jobs.actions.controls import may_control
from jobs.api.serializers import AttemptQuery, JobFilter
from jobs.codes import FINAL, UNFINISHED, State
from jobs.credentials import fields_for_reader
from jobs.lifecycle.arrays import ArraySummary, load_array_summaries
from jobs.lists.awaited import load_awaited_by
from jobs.lists.filters import ORDERS, JobListing, JobPage
from jobs.lists.notes import load_notes
from jobs.manifest_preview import get_manifest
from jobs.messages import explain
from jobs.models import Attempt, BuiltIn, Job
from jobs.policy import Policies
from jobs.scheduler.impacts import load_impact
from jobs.scheduler.positions import QueuePositions
from jobs.scheduler.promised import PromisedStarts, load_broken_promises
from planning.ordering import Ordering
from planning.reasons import Code
from quotas.selectors import open_device_types
from web.access import PageRequest, parse_leniently, signed_in

PAGE_SIZE = 25
_LAST_NUMBERED_PAGE = 400
_MAX_TICKED = 500


@signed_in("GET")
def job_list(request: PageRequest) -> HttpResponse:
    everyones = request.GET.get("owner") == "all"
    query = parse_leniently(JobFilter, request.GET)
    wanted = {**query.validated_data, "fold_arrays": query.validated_data.keys().isdisjoint({"array", "node"})}
    first = visible_job(request, wanted["array"]) if "array" in wanted else None
    if first:
        wanted.setdefault("order", "oldest")
    elif not everyones:
        wanted["user"] = request.user.username
    wanted["states"] = shown_states(request.GET)
    listing = JobListing(request.user, **wanted)
    page = _load_page(listing, request.GET)
    jobs = _with_ticked(page.jobs, listing, request.headers.get("Berth-Ticked", ""))
    arrays = load_array_summaries([first] if first else [job for job in jobs if job.leads_array])
    context = {
        "page": jobs,
        "rows": [
            _build_row(job, arrays.get(job.pk) if wanted["fold_arrays"] else None, wanted["states"]) for job in jobs
        ],
        "before": page.has_previous and page.jobs and page.jobs[0].pk,
        "after": page.has_next and page.jobs and page.jobs[-1].pk,
        "managed": SimpleLazyObject(lambda: set(managed_projects(request.user).values_list("pk", flat=True))),
        "positions": QueuePositions(),
        "promises": PromisedStarts(jobs),
        "arrays": arrays,
        "first_of_array": first,
        "may_control_array": first and may_control(request.user, first),
        "everyones": everyones,
        "wanted": wanted,
        "states": State.choices,
        "unfinished_states": UNFINISHED,
        "orders": ORDERS,
        "projects": visible_projects(request.user),
        "device_types": SimpleLazyObject(lambda: sorted({each.name for _, each in open_device_types(request.user)})),
    }
    return render(request, "web/job/table.html" if request.htmx else "web/jobs.html", context)


def shown_states(query: QueryDict) -> list[State]:
    """Returns the states that the list is filtered by. An empty list means any state."""
    return [state for state in State if state in query.getlist("state")]


def _with_ticked(jobs: list[Job], listing: JobListing, ticked: str) -> list[Job]:
    """Adds the ticked jobs that newer jobs have pushed off the page, as long as they match the filter."""
    on_page = {job.pk for job in jobs}
    pushed_off = set(map(int, re.findall("[0-9]{1,18}", ticked)[:_MAX_TICKED])) - on_page
    return listing.among(on_page | pushed_off) if pushed_off else jobs


def _build_row(job: Job, array: ArraySummary | None, shown: list[State]) -> dict[str, Any]:
    """`covered` is JSON with the number of jobs in each state that a tick on the row would cancel, or empty if none."""
    counts = array.states if array else {State(job.state): 1}
    covered = {state: count for state, count in counts.items() if state in UNFINISHED and (state in shown or not shown)}
    return {"job": job, "array": array, "covered": json.dumps(covered) if covered else ""}


def _load_page(listing: JobListing, query: QueryDict) -> JobPage:
    """A link names the job that its page follows or precedes. If that leads to no jobs, the first page is shown."""
    asked = {
        name: int(text)
        for name in ("after", "before", "page")
        if re.fullmatch("[1-9][0-9]{0,17}", text := query.get(name, ""))
    }
    skip = (min(asked.get("page", 1), _LAST_NUMBERED_PAGE) - 1) * PAGE_SIZE
    page = listing.page(PAGE_SIZE, after=asked.get("after"), before=asked.get("before"), skip=skip)
    back_at_the_start = "before" in asked and not page.has_previous
    return listing.page(PAGE_SIZE) if asked and (back_at_the_start or not page.jobs) else page


@signed_in("GET")
def job_page(request: PageRequest, id: int) -> HttpResponse:
    job = visible_job(request, id)
    events = list(job.events.all())
    explained = explain({"code": event.code, "details": event.details} for event in events)
    position, ever_broken = QueuePositions().get(job), any(event.code == Code.PROMISE_BROKEN for event in events)
    is_member = request.user.memberships.filter(project=job.project).exists()
    in_control = not job.finished and may_control(request.user, job)
    attempts = list(job.attempts.defer("assignments").reverse())
    started_at = attempts[0].started_at if job.state == State.RUNNING and attempts else None
    may_run_again = job.may_run_again or job.total_time_seconds
    context = {
        "job": job,
        # Private values are hidden from the owner too, who may be showing this page to someone.
        "shown": fields_for_reader(
            {name: getattr(job, name) for name in ("command", "setup", "batch", "env")}, to_owner=False
        ),
        "in_queue": position,
        "notes": load_notes(job),
        "is_others": job.user_id != request.user.pk,
        "promise": PromisedStarts([job]).get(job, position),
        "broken_promises": load_broken_promises([job.pk]) if ever_broken else [],
        "awaited": load_awaited_by(request.user, job, position),
        "impact": load_impact(job),
        "may_prioritise": in_control and job.state == State.QUEUED and job.cluster.ordering == Ordering.PRIORITY,
        "timeline": [{"at": event.at, **each} for event, each in zip(events, explained, strict=True)],
        "attempts": attempts,
        "running_seconds": (timezone.now() - started_at).total_seconds() if started_at else None,
        "time_limit": _present_limit(job, attempts) if in_control else None,
        "workers": range(job.nodes + job.parameter_servers),
        "may_cancel": in_control and job.state != State.STOPPING,
        # Once a job has its nodes, a hold only stops its retries.
        "may_hold": in_control and not job.held and (job.state in (State.QUEUED, State.SCHEDULING) or may_run_again),
        "may_release": in_control and job.held,
        "may_correct": may_correct(request.user, job),
        "may_clone": is_member,
        "may_enter": is_member and job.user_id == request.user.pk and job.state not in (State.STOPPING, *FINAL),
        "may_open_tensorboard": is_member and job.started_at and job.application != BuiltIn.TENSORBOARD,
        "has_links": bool(settings.BERTH_LINK_DOMAIN),
        "may_resume": is_member and job.user_id == request.user.pk and job.finished and not job.resumed_by,
    }
    if request.htmx:
        return render(request, "web/job/live.html", context, status=HTMX_STOP_POLLING if job.finished else 200)
    return render(request, "web/job.html", context)


def _present_limit(job: Job, attempts: list[Attempt]) -> int | None:
    is_admitted = attempts and job.state != State.QUEUED
    return attempts[0].time_limit_seconds if is_admitted else Policies([job.owner]).time_limit(job, job.owner)


@signed_in("GET")
def job_yaml(request: PageRequest, id: int) -> HttpResponse:
    job, query = visible_job(request, id), AttemptQuery(data=request.GET)
    if not query.is_valid():
        raise Http404
    try:
        manifest = get_manifest(job=job, reader=request.user, **query.validated_data)
    except InvalidField:
        raise Http404 from None
    if "download" not in request.GET:
        return render(request, "web/yaml.html", {"job": job, "manifest": manifest, **query.validated_data})
    return download(f"job-{job.pk}.yaml", manifest.yaml, "application/yaml; charset=utf-8")


def visible_job(request: PageRequest, id: int) -> Job:
    return get_object_or_404(Job.objects.visible_to(request.user), pk=id)


def may_correct(user: User, job: Job) -> bool:
    return job.user_id == user.pk and job.state == State.QUEUED
