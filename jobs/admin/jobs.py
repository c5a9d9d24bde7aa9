"""Jobs are read-only here: their state changes only through `jobs.lifecycle.transitions`."""

import shlex
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _
from unfold.decorators import display

from accounts.authentication import caller
from core.admin import BerthAdmin, ReadOnlyMixin, RowInline, as_lines, is_administrator
from core.units import with_share
from jobs.actions.controls import jobs_abandon_pods, jobs_cancel, jobs_hold, jobs_release
from jobs.admin.changelist import JobChangeList
from jobs.codes import State
from jobs.credentials import hide_credentials, hide_credentials_in_arguments
from jobs.messages import explain, reason_message
from jobs.models import Attempt, Job
from jobs.scheduler.positions import QueuePositions
from planning.reasons import Reason

_COLOURS = {State.QUEUED: "warning", State.RUNNING: "info", State.SUCCEEDED: "success", State.FAILED: "danger"}


def _sentences(row: Job | Attempt) -> str:
    return as_lines(reason["message"] for reason in explain(row.reasons))


class AttemptInline(ReadOnlyMixin, RowInline):
    model = Attempt
    fields = readonly_fields = ["number", "volcano_job", "planned_nodes", "admitted_at", "ended_at", "outcome", "why"]

    @admin.display(description=_("Volcano Job"))
    def volcano_job(self, attempt: Attempt) -> str:
        return f"{attempt.namespace}/{attempt.name}"

    @admin.display(description=_("planned nodes"))
    def planned_nodes(self, attempt: Attempt) -> str:
        return ", ".join(hold["node"] for hold in attempt.assignments)

    @admin.display(description=_("why"))
    def why(self, attempt: Attempt) -> str:
        return _sentences(attempt)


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
            {"fields": ["framework", "script", "git_repository", "git_revision", "time_limit_seconds", "retries"]},
        ),
        (_("In the queue"), {"fields": ["place", "priority", "preemptible", "dependencies", "array", "array_index"]}),
        (_("Run"), {"fields": ["held", "created_at", "started_at", "finished_at", "exit_code", "timeline"]}),
    ]
    inlines = [AttemptInline]
    actions = ["cancel", "hold", "release", "abandon_pods"]

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[JobChangeList]:
        return JobChangeList

    def has_control_permission(self, request: HttpRequest) -> bool:
        return is_administrator(request)

    @admin.action(description=_("Cancel"), permissions=["control"])
    def cancel(self, request: HttpRequest, jobs: QuerySet[Job]) -> None:
        count = self._log(request, jobs_cancel(jobs, by=caller(request)), "Cancelled.")
        done = ngettext("%(count)s job was told to stop.", "%(count)s jobs were told to stop.", count)
        messages.success(request, done % {"count": count})

    @admin.action(description=_("Hold"), permissions=["control"])
    def hold(self, request: HttpRequest, jobs: QuerySet[Job]) -> None:
        count = self._log(request, jobs_hold(jobs, by=caller(request)), "Held.")
        messages.success(
            request, ngettext("%(count)s job is held.", "%(count)s jobs are held.", count) % {"count": count}
        )

    @admin.action(description=_("Release"), permissions=["control"])
    def release(self, request: HttpRequest, jobs: QuerySet[Job]) -> None:
        count = self._log(request, jobs_release(jobs, by=caller(request)), "Released.")
        done = ngettext("%(count)s job was released.", "%(count)s jobs were released.", count)
        messages.success(request, done % {"count": count})

    @admin.action(description=_("Give quota back now (for jobs stuck stopping)"), permissions=["control"])
    def abandon_pods(self, request: HttpRequest, jobs: QuerySet[Job]) -> None:
        if other := jobs.exclude(state=State.STOPPING).first():
            cause = gettext("This job is not stopping. Cancel it first.")
            messages.error(request, gettext("Job %(id)s: %(cause)s") % {"id": other.pk, "cause": cause})
        if count := self._log(request, jobs_abandon_pods(jobs, by=caller(request)), "Gave its quota back."):
            done = ngettext("%(count)s job gave its quota back.", "%(count)s jobs gave their quota back.", count)
            messages.success(request, done % {"count": count})

    def _log(self, request: HttpRequest, jobs: list[Job], note: str) -> int:
        """Adds the note to their histories, and returns how many they are."""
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

    @admin.display(description=_("why"))
    def why(self, job: Job) -> str:
        return _sentences(job)

    @admin.display(description=_("place in the queue"))
    def place(self, job: Job) -> str:
        place = QueuePositions().of(job)
        if place is None:
            return "-"
        start = place.start and f"{place.start:%Y-%m-%d %H:%M %Z}"
        return as_lines(str(each) for each in (place.position, start, place.explained["message"]) if each)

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
        return f"{system.label} {shlex.join(arguments)}" if system else "-"

    @admin.display(description=_("environment variables"))
    def variable_names(self, job: Job) -> str:
        """Their values are often credentials."""
        return ", ".join(job.env) or "-"
