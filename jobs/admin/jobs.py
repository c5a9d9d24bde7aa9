"""The admin pages for jobs, which can be controlled but not edited, and for what they cost waiting jobs."""

import shlex
from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.models import CHANGE, LogEntry
from django.db.models import QuerySet
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _
from rest_framework.exceptions import ValidationError
from unfold.decorators import display
from unfold.forms import ActionForm
from unfold.views import ChangeList
from unfold.widgets import UnfoldAdminTextInputWidget, UnfoldBooleanWidget

from accounts.authentication import caller
from accounts.models import Project
from core.admin import (
    AdministratorsOnly,
    BerthAdmin,
    ReadOnlyMixin,
    RowInline,
    as_lines,
    attribute_column,
    is_administrator,
    link_to,
)
from core.api.problems import field_errors
from core.errors import BerthError, Conflict
from core.units import with_share
from jobs.actions.controls import jobs_abandon_pods, jobs_cancel, jobs_hold, jobs_release
from jobs.actions.copies import build_resume, copy_submit
from jobs.actions.time_limits import jobs_set_time_limit, parse_time_limit
from jobs.codes import State
from jobs.credentials import hide_credentials, hide_credentials_in_arguments
from jobs.lists.filters import JobListing
from jobs.messages import explain, reason_message
from jobs.messages.impact import impact_message, offer_message
from jobs.models import Attempt, Job, JobImpact
from jobs.scheduler.positions import QueuePositions
from jobs.scheduler.promised import PromisedStarts
from jobs.spec import describe_other_fields
from planning.reasons import Reason

_COLOURS = {State.QUEUED: "warning", State.RUNNING: "info", State.SUCCEEDED: "success", State.FAILED: "danger"}
# The job's fields that have a row of their own, or are part of one.
_SHOWN_FIELDS = (
    "name kind nodes devices_per_node share cpu memory disk image command env framework batch git_repository "
    "git_revision time_limit_seconds retries priority preemptible dependencies"
)
_MAX_RESUMED = 200  # Each is a submission of its own.
_PAGES_AHEAD = 10
_LAST_PAGE = 200
_SELECTION = ("action", "select_across", ACTION_CHECKBOX_NAME)
_STATE, _PROJECT = "state__exact", "project__id__exact"


class _MoreThan(int):
    """A count that was cut short. It is shown as `550+`."""

    def __str__(self) -> str:
        return f"{int(self)}+"


class JobChangeList(ChangeList):  # type: ignore[misc]  # Unfold ships no types.
    """Counts jobs only a few pages ahead, so that a page costs the same however many jobs there are."""

    page_num: int

    def get_results(self, request: HttpRequest) -> None:
        max_count = min(max(self.page_num, 1) + _PAGES_AHEAD, _LAST_PAGE) * self.list_per_page
        ids = self._first_ids(request, max_count + 1)
        self.paginator = self.model_admin.get_paginator(request, ids[:max_count], self.list_per_page)
        shown = Job.objects.filter(pk__in=self.paginator.get_page(self.page_num).object_list)
        self.result_list = shown.select_related(*self.list_select_related).order_by(*self.queryset.query.order_by)
        self.result_count = _MoreThan(max_count) if len(ids) > max_count else len(ids)
        self.full_result_count, self.show_full_result_count = None, False
        self.show_admin_actions, self.can_show_all, self.multi_page = True, False, len(ids) > self.list_per_page
        self.page_num = min(max(self.page_num, 1), self.paginator.num_pages)

    def _first_ids(self, request: HttpRequest, count: int) -> list[int]:
        """A filter by only state and project uses the job list's own indexed queries."""
        asked = {name: value for name, value in self.params.items() if value}
        has_repeated_filter = any(len(values) > 1 for values in self.filter_params.values())
        if not asked or asked.keys() - {_STATE, _PROJECT} or has_repeated_filter:
            return list(self.queryset.values_list("pk", flat=True)[:count])
        project = Project.objects.filter(pk=asked[_PROJECT]).first() if _PROJECT in asked else None
        if _PROJECT in asked and project is None:
            return []
        listing = JobListing(caller(request), project=project.name if project else "", states=[asked.get(_STATE, "")])
        return listing.ids(count)


@admin.display(description=_("why"))
def _why(self: Any, row: Job | Attempt) -> str:
    return as_lines(reason["message"] for reason in explain(row.reasons))


class AttemptInline(ReadOnlyMixin, RowInline):
    model = Attempt
    fields = readonly_fields = ["number", "volcano_job", "planned_nodes", "admitted_at", "ended_at", "outcome", "why"]
    why = _why

    @admin.display(description=_("Volcano Job"))
    def volcano_job(self, attempt: Attempt) -> str:
        return f"{attempt.namespace}/{attempt.name}"

    @admin.display(description=_("planned nodes"))
    def planned_nodes(self, attempt: Attempt) -> str:
        return ", ".join(each["node"] for each in attempt.assignments)


class TimeLimitForm(forms.Form):
    time_limit = forms.CharField(
        label=_("Time limit"),
        widget=UnfoldAdminTextInputWidget({"placeholder": "90m, 12h, 2d"}),
        help_text=_("The limit counts from the job's start. A longer one is granted if it delays nobody."),
    )
    extend = forms.BooleanField(label=_("Extend it by this time"), required=False, widget=UnfoldBooleanWidget)
    may_stop = forms.BooleanField(
        label=_("Even if that stops a job at once"), required=False, widget=UnfoldBooleanWidget
    )

    def clean_time_limit(self) -> int:
        return parse_time_limit(self.cleaned_data["time_limit"])


class JobActionForm(ActionForm):  # type: ignore[misc]  # Unfold ships no types.
    reason = forms.CharField(
        label="",
        required=False,
        max_length=200,
        widget=UnfoldAdminTextInputWidget({"placeholder": _("Reason, which the owner sees")}),
    )


def _get_reason(request: HttpRequest) -> str:
    return " ".join(request.POST.get("reason", "").split())


def _report_time_limits(request: HttpRequest, jobs: list[Job]) -> None:
    LogEntry.objects.log_actions(caller(request).pk, jobs, CHANGE, "Set a time limit.")
    done = ngettext("%(count)s job has the time limit.", "%(count)s jobs have the time limit.", len(jobs))
    messages.success(request, done % {"count": len(jobs)})


def _describe_start(start: datetime | None, basis: dict[str, Any]) -> str:
    return as_lines([f"{start:%Y-%m-%d %H:%M:%S %Z}", basis["message"]] if start else [basis["message"]])


@admin.register(Job)
class JobAdmin(ReadOnlyMixin, BerthAdmin):
    list_display = ["id", "short_name", "state_label", "user", "project", "size", "created_at", "why"]
    list_display_links = ["id", "short_name"]
    list_filter = ["state", "preemptible", "project", "device_type", "cluster"]
    list_select_related = ["user", "project", "device_type"]
    search_fields = ["=id", "name", "user__username"]
    ordering = ["-id"]
    fieldsets = [
        (None, {"fields": ["name", "state", "why", "user", "project", "cluster"]}),
        (
            _("Request"),
            {"fields": ["kind", "size", "share", "cpu", "memory", "disk", "image", "command_text", "variable_names"]},
        ),
        (
            _("Needs"),
            {
                "fields": [
                    "framework",
                    "script",
                    "git_repository",
                    "git_revision",
                    "time_limit_seconds",
                    "retries",
                    "other_fields",
                ]
            },
        ),
        (
            _("In the queue"),
            {
                "fields": [
                    "position",
                    "estimated_start",
                    "promised_start",
                    "priority",
                    "preemptible",
                    "dependencies",
                    "array",
                    "array_index",
                ]
            },
        ),
        (_("Run"), {"fields": ["held", "created_at", "started_at", "finished_at", "exit_code", "timeline"]}),
    ]
    inlines = [AttemptInline]
    action_form = JobActionForm
    actions = ["cancel", "hold", "release", "resume", "set_time_limit", "abandon_pods"]
    why = _why

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[JobChangeList]:
        return JobChangeList

    def has_control_permission(self, request: HttpRequest) -> bool:
        return is_administrator(request)

    @admin.action(description=_("Cancel"), permissions=["control"])
    def cancel(self, request: HttpRequest, jobs: QuerySet[Job]) -> None:
        count = self._log(
            request, jobs_cancel(jobs, by=caller(request), explanation=_get_reason(request)), "Cancelled."
        )
        done = ngettext("%(count)s job was told to stop.", "%(count)s jobs were told to stop.", count)
        messages.success(request, done % {"count": count})

    @admin.action(description=_("Hold"), permissions=["control"])
    def hold(self, request: HttpRequest, jobs: QuerySet[Job]) -> None:
        count = self._log(request, jobs_hold(jobs, by=caller(request), explanation=_get_reason(request)), "Held.")
        done = ngettext("%(count)s job is held.", "%(count)s jobs are held.", count)
        messages.success(request, done % {"count": count})

    @admin.action(description=_("Release"), permissions=["control"])
    def release(self, request: HttpRequest, jobs: QuerySet[Job]) -> None:
        count = self._log(request, jobs_release(jobs, by=caller(request)), "Released.")
        done = ngettext("%(count)s job was released.", "%(count)s jobs were released.", count)
        messages.success(request, done % {"count": count})

    @admin.action(description=_("Resume for their owners"), permissions=["control"])
    def resume(self, request: HttpRequest, jobs: QuerySet[Job]) -> None:
        """No field can be changed here, since the new jobs run with their owners' secrets and folders."""
        if jobs[_MAX_RESUMED:].exists():
            messages.error(request, gettext("Select at most %(most)s jobs.") % {"most": _MAX_RESUMED})
            return
        resumed = []
        for job in jobs.order_by("pk"):  # A parent is resumed before the jobs that depend on it.
            try:
                new = build_resume(job, by=job.user, changes={}, alone=True)
                copy_submit(user=job.user, new=new, by=caller(request))
            except (BerthError, ValidationError) as error:
                cause = error.message if isinstance(error, BerthError) else next(field_errors(error.detail))["message"]
                messages.error(request, gettext("Job %(id)s: %(cause)s") % {"id": job.pk, "cause": cause})
            else:
                resumed.append(job)
        if count := self._log(request, resumed, "Resumed."):
            done = ngettext("%(count)s job was resumed.", "%(count)s jobs were resumed.", count)
            messages.success(request, done % {"count": count})

    @admin.action(description=_("Change the time limit"), permissions=["control"])
    def set_time_limit(self, request: HttpRequest, jobs: QuerySet[Job]) -> TemplateResponse | None:
        """Shows a form that posts the same selection again, with the limit."""
        form = TimeLimitForm(request.POST if "time_limit" in request.POST else None)
        if form.is_valid():
            try:
                seconds = form.cleaned_data.pop("time_limit")
                limited = jobs_set_time_limit(jobs, by=caller(request), seconds=seconds, **form.cleaned_data)
            except BerthError as error:
                form.add_error("time_limit", error.message)
            else:
                _report_time_limits(request, limited)
                return None
        selection = [(name, value) for name in _SELECTION for value in request.POST.getlist(name)]
        context = {"title": _("Change the time limit"), "form": form, "selection": selection, "count": jobs.count()}
        context |= {"opts": self.opts, **self.admin_site.each_context(request)}
        return TemplateResponse(request, "admin/time_limit.html", context)

    @admin.action(description=_("Give quota back now (for jobs stuck stopping)"), permissions=["control"])
    def abandon_pods(self, request: HttpRequest, jobs: QuerySet[Job]) -> None:
        if other := jobs.exclude(state=State.STOPPING).first():
            cause = gettext("This job is not stopping. Cancel it first.")
            messages.error(request, gettext("Job %(id)s: %(cause)s") % {"id": other.pk, "cause": cause})
        if count := self._log(request, jobs_abandon_pods(jobs, by=caller(request)), "Gave its quota back."):
            done = ngettext("%(count)s job gave its quota back.", "%(count)s jobs gave their quota back.", count)
            messages.success(request, done % {"count": count})

    def _log(self, request: HttpRequest, jobs: list[Job], note: str) -> int:
        """Adds the note to each job's history, and returns the number of jobs."""
        LogEntry.objects.log_actions(caller(request).pk, jobs, CHANGE, note)
        return len(jobs)

    @admin.display(description=_("name"), ordering="name")
    def short_name(self, job: Job) -> str:
        return Truncator(job.name).chars(60)

    @display(description=_("state"), ordering="state", label=_COLOURS)  # type: ignore[untyped-decorator]
    def state_label(self, job: Job) -> tuple[str, Any]:
        return job.state, job.get_state_display()

    @admin.display(description=_("size"))
    def size(self, job: Job) -> str:
        if not job.devices_per_node:
            return job.device_type.name
        counts = [job.nodes, job.devices_per_node] if job.nodes > 1 else [job.devices_per_node]
        size = "\N{NO-BREAK SPACE}×\N{NO-BREAK SPACE}".join(map(str, [*counts, job.device_type]))
        return with_share(size, job.share)

    @admin.display(description=_("Queue position"))
    def position(self, job: Job) -> str:
        queued = QueuePositions().get(job)
        return str(queued.position) if queued and queued.position else "-"

    @admin.display(description=_("Estimated start"))
    def estimated_start(self, job: Job) -> str:
        queued = QueuePositions().get(job)
        return _describe_start(queued.start, queued.explained) if queued else "-"

    @admin.display(description=_("Promised start"))
    def promised_start(self, job: Job) -> str:
        promise = PromisedStarts([job]).get(job, QueuePositions().get(job))
        return _describe_start(promise.latest, promise.explained) if promise.explained else "-"

    @admin.display(description=_("Timeline"))
    def timeline(self, job: Job) -> str:
        events = job.events.all()
        return as_lines(
            f"{each.at:%Y-%m-%d %H:%M:%S %Z} {reason_message(Reason(each.code, each.details))}" for each in events
        )

    @admin.display(description=_("command"))
    def command_text(self, job: Job) -> str:
        return format_html(
            '<pre class="font-mono" style="white-space: pre-wrap">{}</pre>', hide_credentials(job.command)
        )

    @admin.display(description=_("batch script"))
    def script(self, job: Job) -> str:
        system, arguments = job.batch_system, hide_credentials_in_arguments((job.batch or {}).get("arguments", []))
        return f"{system.label} ({job.script_runs_on.label}) {shlex.join(arguments)}" if system else "-"

    @admin.display(description=_("environment variables"))
    def variable_names(self, job: Job) -> str:
        """Shows no values, since they are often credentials."""
        return ", ".join(job.env) or "-"

    @admin.display(description=_("other settings"))
    def other_fields(self, job: Job) -> str:
        return as_lines(f"{field.label}: {value}" for field, value in describe_other_fields(job, _SHOWN_FIELDS))


@admin.register(JobImpact)
class ImpactAdmin(ReadOnlyMixin, AdministratorsOnly):
    list_display = ["linked_job", "user", "project", "device_type", "idle_devices", "waiting_jobs", "explanation"]
    list_display_links = None
    list_filter = ["device_type"]
    fields = ["linked_job", "explanation"]
    actions = ["set_offered_limit"]
    user = attribute_column("job.user", _("user"))
    project = attribute_column("job.project", _("project"))

    def get_queryset(self, request: HttpRequest) -> QuerySet[JobImpact]:
        impacts: QuerySet[JobImpact] = JobImpact.objects.ranked()
        return impacts

    def has_control_permission(self, request: HttpRequest) -> bool:
        return is_administrator(request)

    @admin.action(description=_("Set the offered time limit"), permissions=["control"])
    def set_offered_limit(self, request: HttpRequest, impacts: QuerySet[JobImpact]) -> None:
        limited = []
        for each in impacts:
            try:
                if not (each.has_offer and each.offered_limit):
                    raise Conflict("no_offer", gettext("No limit is offered for it."))
                job = Job.objects.filter(pk=each.pk)
                limited += jobs_set_time_limit(job, by=caller(request), seconds=each.offered_limit)
            except BerthError as error:
                messages.error(request, gettext("Job %(id)s: %(cause)s") % {"id": each.pk, "cause": error.message})
        if limited:
            _report_time_limits(request, limited)

    @admin.display(description=_("job"))
    def linked_job(self, impact: JobImpact) -> str:
        return link_to(impact.job, Truncator(impact.job).chars(60))

    @admin.display(description=_("why"))
    def explanation(self, impact: JobImpact) -> str:
        return as_lines([impact_message(impact), offer_message(impact)])
