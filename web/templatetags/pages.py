"""How icons, states, verdicts, sizes and times look, wherever they appear."""

from datetime import UTC, datetime
from typing import Any

from django import template
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext, pgettext_lazy
from django.utils.translation import gettext_lazy as _
from lucide.templatetags.lucide import lucide

from accounts.models import User
from accounts.selectors import managed_projects
from core import units
from jobs.codes import State
from jobs.messages import explain
from jobs.models import Job
from kube.quantities import parse_amount
from planning.reasons import Verdict
from web.form.notation import show_pairs

register = template.Library()
register.filter("explain", explain)
register.filter("duration", units.format_duration)
register.filter("listing", units.format_list)
register.filter("share_words", units.format_share)
register.filter("pair_lines", show_pairs)

_VERDICTS = {
    Verdict.STARTS_NOW: ("circle-check", _("Starts now")),
    Verdict.WILL_QUEUE: ("clock", _("Will queue")),
    Verdict.REFUSED: ("ban", _("Cannot fit")),
    Verdict.UNKNOWN: ("circle-question-mark", _("Not known")),
}
_STATE_ICONS = {
    State.QUEUED: "clock",
    State.SCHEDULING: "circle-dashed",
    State.STARTING: "circle-dot-dashed",
    State.RUNNING: "circle-play",
    State.STOPPING: "circle-stop",
    State.SUCCEEDED: "circle-check",
    State.FAILED: "circle-x",
    State.CANCELLED: "circle-minus",
}
_POD_PHASES = {
    "Pending": pgettext_lazy("pod phase", "Pending"),
    "Running": pgettext_lazy("pod phase", "Running"),
    "Succeeded": pgettext_lazy("pod phase", "Succeeded"),
    "Failed": pgettext_lazy("pod phase", "Failed"),
    "Unknown": pgettext_lazy("pod phase", "Unknown"),
    "Deleted": pgettext_lazy("pod phase", "Deleted"),
}


@register.simple_tag
def icon(name: str, size: int = 16) -> str:
    return lucide(name, size=size, aria_hidden="true", **{"class": "icon"})


@register.simple_tag
def verdict_mark(verdict: str, size: int = 12) -> str:
    name, words = _VERDICTS[Verdict(verdict)]
    return format_html('<span class="mark">{}{}</span>', icon(name, size), words)


@register.simple_tag
def state_badge(value: str, count: int | None = None) -> str:
    state = State(value)
    words = state.label if count is None else f"{state.label} {count}"
    return format_html('<span class="badge {}">{}{}</span>', state.value, icon(_STATE_ICONS[state], 14), words)


@register.simple_tag
def held_badge(job: Job) -> str:
    if not job.held or job.finished:
        return ""
    return format_html('<span class="badge">{}{}</span>', icon("circle-pause", 14), gettext("Held"))


@register.simple_tag
def size_words(nodes: int, devices: int, kind: str, share: dict[str, Any] | None = None) -> str:
    if not devices:
        return gettext("No devices")
    each = units.with_share(units.format_devices(devices, kind), share)
    return each if nodes == 1 else f"{units.format_nodes(nodes)} × {each}"


@register.filter
def cpu_words(quantity: str | None) -> str:
    return f"{parse_amount('cpu', quantity) / 1000:g}" if quantity else ""


@register.filter
def memory_words(quantity: str | int | None) -> str:
    if not quantity:
        return ""
    size = parse_amount("memory", str(quantity))
    return f"{round(size / 2**30, 1):g} GiB" if size >= 2**30 else f"{round(size / 2**20, 1):g} MiB"


@register.filter
def moment(when: datetime | str | None) -> str:
    """In UTC, until times.js puts it in the viewer's zone."""
    if when is None:
        return "–"
    when = (datetime.fromisoformat(when) if isinstance(when, str) else when).astimezone(UTC)
    return format_html(
        '<time datetime="{}">{}</time>', when.isoformat(timespec="seconds"), f"{when:%Y-%m-%d %H:%M} UTC"
    )


@register.filter
def run_time(job: Job) -> str:
    if job.started_at is None:
        return "–"
    minutes, seconds = divmod(max(0, int(((job.finished_at or timezone.now()) - job.started_at).total_seconds())), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"


@register.filter
def pod_phase(phase: str) -> str:
    return str(_POD_PHASES.get(phase, phase))


@register.filter
def manages_a_project(user: User) -> bool:
    return managed_projects(user).exists()
