"""Composes the emails and webhook posts about jobs. The `notices` app stores and sends them."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.db import InterfaceError, OperationalError, transaction
from django.db.models import Count, QuerySet, prefetch_related_objects
from django.urls import reverse
from django.utils import timezone, translation
from django.utils.translation import gettext as _
from more_itertools import map_reduce

from core.tasks import Task, wake
from core.units import format_duration, with_share
from jobs.codes import FINAL, RunCode, State
from jobs.messages import reason_message
from jobs.models import EmailOn, Job
from notices.messages import JobSummary, build_array_email, build_job_email
from notices.models import ArrayEnding, Delivery, Event, Preferences
from notices.selectors import load_enabled_webhooks, load_recipients
from notices.sender import deliveries_prune, send_due
from notices.services import build_webhook_deliveries, deliveries_enqueue
from planning.reasons import Reason, Verdict
from resources.models import Cluster

LONG_WAIT = timedelta(minutes=5)
# The first of these states that occurs in an array decides the event of its email.
_FINAL_EVENTS = {State.FAILED: Event.FAILED, State.CANCELLED: Event.CANCELLED, State.SUCCEEDED: Event.SUCCEEDED}
_EMAILED_ON = {
    Event.STARTED: {EmailOn.START},
    Event.SUCCEEDED: {EmailOn.END},
    **{event: {EmailOn.END, EmailOn.FAILURE} for event in (Event.FAILED, Event.CANCELLED)},
}
_ARRAY_BATCH_SIZE = 5000

logger = logging.getLogger(__name__)


def notify_started(job: Job) -> None:
    """Reports a job's first start if it had to wait, or asks for that. The caller holds its lock, and has saved it."""
    if job.forecast.get("verdict") != Verdict.STARTS_NOW or _waited(job) > LONG_WAIT:
        _enqueue(_build_webhook_posts({job: Event.STARTED}), [job])
    elif EmailOn.START not in job.email_on:
        return
    preferences = _load_recipient(job)
    if not preferences or not _is_emailed(job, Event.STARTED, preferences):
        return
    if job.array_id is None:
        _enqueue(_build_emails(job, Event.STARTED, preferences), [job])
    elif not _array_jobs(job.array_id).exclude(pk=job.pk).exclude(started_at=None).exists():
        with _composing(job, preferences.language):
            facts = {_("Jobs"): _array_jobs(job.array_id).count(), _("Waited"): _format_time(_waited(job))}
            _email_array(job.array_id, Event.STARTED, preferences, facts, once=f"array-{job.array_id}-start")


def notify_finished(*jobs: Job) -> None:
    """Reports the end of jobs in a few queries. The caller holds their locks, and has saved their final states."""
    events = {job: _FINAL_EVENTS[State(job.state)] for job in jobs}
    deliveries, recipients = _build_webhook_posts(events), load_recipients(owners={job.owner for job in jobs})
    with_recipient = [job for job in jobs if job.owner in recipients]
    prefetch_related_objects(with_recipient, "user")
    notable = [job for job in with_recipient if not _cancelled_by_owner(job)]
    emailed = [job for job in notable if job.array_id is None and _is_emailed(job, events[job], recipients[job.owner])]
    prefetch_related_objects(emailed, "project", "device_type")
    deliveries += [email for job in emailed for email in _build_emails(job, events[job], recipients[job.owner])]
    _enqueue(deliveries, jobs)
    if arrays := {job.array_id for job in notable if job.array_id}:
        ArrayEnding.objects.bulk_create(ArrayEnding(array_id=each) for each in arrays)
        wake(Task.NOTIFY, jobs[0].cluster_id)


def notify_promises_broken(broken: Mapping[Job, Reason]) -> None:
    """A start can slip again and again, so each receiver hears of a job once a day, and its owner of an array."""
    today, recipients = timezone.now().date(), load_recipients(owners={job.owner for job in broken})
    deliveries = _build_webhook_posts(dict.fromkeys(broken, Event.PROMISE_BROKEN), broken, key="promise")
    for post in deliveries:
        post.once = post.once or f"promise-{post.job_id}-{today}-{post.webhook_id}"
    for job, why in broken.items():
        if (preferences := recipients.get(job.owner)) and Event.PROMISE_BROKEN in preferences.events:
            with _composing(job, preferences.language):
                deliveries.append(email := _build_broken_promise_email(job, why, preferences))
                email.once = f"promise-{job.array_id or job.pk}-{today}"
    _enqueue(deliveries, list(broken))


def _build_broken_promise_email(job: Job, why: Reason, preferences: Preferences) -> Delivery:
    times = {_("Promised start"): why.details["promisedStart"], _("New promise"): why.details["latestStart"]}
    facts = {label: _format_moment(datetime.fromisoformat(time)) for label, time in times.items() if time}
    sentences = [reason_message(why), _("If it slips again today, only the job's page says so.")]
    return build_job_email(preferences.user, _summarise(job), Event.PROMISE_BROKEN, facts=facts, sentences=sentences)


def _format_moment(moment: datetime) -> str:
    return f"{timezone.localtime(moment, timezone.get_default_timezone()):%Y-%m-%d %H:%M:%S %Z}"


def notify_owners(event: Event, notes: Mapping[Job, Reason], *, key: str, occasion: str = "") -> None:
    """Reports a note on each job, which webhooks get under `key`. The owner of an array gets one email.

    With an `occasion`, that holds for later calls too.
    """
    recipients, emailed = load_recipients(owners={job.owner for job in notes}), set()
    deliveries = _build_webhook_posts(dict.fromkeys(notes, event), notes, key=key)
    for job, note in notes.items():
        subject = job.array_id or job.pk
        if (preferences := recipients.get(job.owner)) and event in preferences.events and subject not in emailed:
            emailed.add(subject)
            with _composing(job, preferences.language):
                sentences = [reason_message(note)]
                email = build_job_email(preferences.user, _summarise(job), event, facts={}, sentences=sentences)
                email.once = f"{key}-{subject}-{occasion}" if occasion else None
                deliveries.append(email)
    _enqueue(deliveries, list(notes))


def notify_time_limit_set(stops_at: Mapping[Job, datetime | None], what: Reason) -> None:
    """Reports that someone else has limited these jobs. An array sends one email, about the job that stops first."""
    news = {job: Reason(what.code, {**what.details, "stopsAt": moment}) for job, moment in stops_at.items()}
    deliveries = _build_webhook_posts(dict.fromkeys(news, Event.TIME_LIMIT_SET), news, key="timeLimit")
    recipients = load_recipients(owners={job.owner for job in stops_at})
    for jobs in map_reduce(stops_at, lambda job: job.array_id or job.pk).values():
        running = {job: moment for job in jobs if (moment := stops_at[job])}
        job = min(running, key=running.__getitem__, default=jobs[0])
        if (preferences := recipients.get(job.owner)) and Event.TIME_LIMIT_SET in preferences.events:
            with _composing(job, preferences.language):
                facts: dict[str, object] = {_("Jobs"): len(jobs)} if job.array_id else {}
                if running:
                    facts[_("Reaches the limit at")] = _format_moment(running[job])
                user, event, sentences = preferences.user, Event.TIME_LIMIT_SET, [reason_message(what)]
                deliveries.append(build_job_email(user, _summarise(job), event, facts=facts, sentences=sentences))
    _enqueue(deliveries, list(stops_at))


def send_notifications(cluster: Cluster) -> None:
    """The periodic task `notify`. The outbox belongs to the whole site, so each cluster's run serves all of it."""
    endings = dict(ArrayEnding.objects.order_by("pk").values_list("pk", "array_id")[:_ARRAY_BATCH_SIZE])
    for array_id in set(endings.values()):
        _notify_array_finished(array_id)
    ArrayEnding.objects.filter(pk__in=endings).delete()
    send_due(Delivery.objects.all())
    deliveries_prune()


def _notify_array_finished(array_id: int) -> None:
    members = _array_jobs(array_id)
    if members.exclude(state__in=FINAL).exists():
        return
    last = members.order_by("finished_at", "pk").last()
    if last is None or _cancelled_by_owner(last) or not (preferences := _load_recipient(last)):
        return
    counts = dict(members.values_list("state").annotate(Count("pk")).order_by())
    events = [event for state, event in _FINAL_EVENTS.items() if state in counts]
    if any(_is_emailed(last, event, preferences) for event in events):
        with _composing(last, preferences.language):
            facts = {str(state.label): counts.get(state, 0) for state in FINAL}
            _email_array(array_id, events[0], preferences, facts, once=f"array-{array_id}-end")


def _build_webhook_posts(
    events: Mapping[Job, Event], news: Mapping[Job, Reason] | None = None, *, key: str = ""
) -> list[Delivery]:
    """`news` explains an event that is no change of state. The payload has it under `key`."""
    if not (enabled := load_enabled_webhooks(project_ids={job.project_id for job in events})):
        return []
    prefetch_related_objects(list(events), "user", "project", "device_type", "cluster")
    posts = []
    for job, event in events.items():
        wanted = [each for each in enabled if each.project_id in (None, job.project_id) and event in each.events]
        for language, webhooks in map_reduce(wanted, lambda each: each.language).items():
            with _composing(job, language):
                at, data = job.finished_at or job.started_at or timezone.now(), _build_payload(job)
                if news:
                    at, data[key] = timezone.now(), {**news[job].details, "message": reason_message(news[job])}
                posts += build_webhook_deliveries(webhooks=webhooks, event=event, at=at, data=data)
    return posts


def _build_payload(job: Job) -> dict[str, Any]:
    return {
        "id": job.pk,
        "name": job.name,
        "url": _job_url(job),
        "project": job.project.name,
        "user": job.user.username,
        "cluster": job.cluster.name,
        "deviceType": job.device_type.name,
        "nodes": job.nodes,
        "devicesPerNode": job.devices_per_node,
        "share": job.share,
        "arrayId": job.array_id,
        "arrayIndex": job.array_index,
        "state": job.state,
        "exitCode": job.exit_code,
        "reasons": [{"code": each["code"], "message": _message_without_cause(Reason(**each))} for each in job.reasons],
        "createdAt": job.created_at,
        "startedAt": job.started_at,
        "finishedAt": job.finished_at,
    }


def _message_without_cause(why: Reason) -> str:
    """Leaves out the cluster's own message, which can quote a command or a variable."""
    return reason_message(Reason(why.code, {**why.details, "cause": ""}))


def _build_emails(job: Job, event: Event, preferences: Preferences) -> list[Delivery]:
    """Returns one unsaved email, or none if composing it fails."""
    with _composing(job, preferences.language):
        facts = {_("Size"): with_share(f"{job.nodes} × {job.devices_per_node} {job.device_type.name}", job.share)}
        if event == Event.STARTED:
            facts[_("Waited")] = _format_time(_waited(job))
        elif job.started_at and job.finished_at:
            facts[_("From start to end")] = _format_time(job.finished_at - job.started_at)
        sentences = [reason_message(Reason(**each)) for each in job.reasons]
        return [build_job_email(preferences.user, _summarise(job), event, facts=facts, sentences=sentences)]
    return []


def _email_array(array_id: int, event: Event, preferences: Preferences, facts: dict[str, Any], *, once: str) -> None:
    first = Job.objects.get(pk=array_id)
    _enqueue([build_array_email(preferences.user, _summarise(first), event, facts=facts, once=once)], [first])


def _enqueue(deliveries: Sequence[Delivery], jobs: Sequence[Job]) -> None:
    if deliveries:
        with _composing(jobs[0], settings.LANGUAGE_CODE), transaction.atomic():
            deliveries_enqueue(deliveries)
            wake(Task.NOTIFY, jobs[0].cluster_id)  # Each cluster's run serves the whole outbox.


@contextmanager
def _composing(job: Job, language: str) -> Iterator[None]:
    """Switches the language, and logs any error, because a broken notification must not keep a job from ending."""
    try:
        with translation.override(language):
            yield
    except (OperationalError, InterfaceError):  # These errors lose the whole transaction.
        raise
    except Exception:
        logger.exception("A notification about job %s could not be written", job.pk, extra={"job_id": job.pk})


def _is_emailed(job: Job, event: Event, preferences: Preferences) -> bool:
    """For a job's start and end, its own choice replaces its owner's."""
    return not _EMAILED_ON[event].isdisjoint(job.email_on) if job.email_on else event in preferences.events


def _load_recipient(job: Job) -> Preferences | None:
    return load_recipients(owners=[job.owner]).get(job.owner)


def _array_jobs(array_id: int) -> QuerySet[Job]:
    return Job.objects.filter(array_id=array_id)


def _cancelled_by_owner(job: Job) -> bool:
    cancellers = [each["details"].get("by") for each in job.reasons if each["code"] == RunCode.CANCELLED]
    return bool(cancellers) and job.user.username in cancellers


def _waited(job: Job) -> timedelta:
    return (job.started_at or job.created_at) - job.created_at


def _format_time(time: timedelta) -> str:
    return format_duration(max(1, int(time.total_seconds())))


def _summarise(job: Job) -> JobSummary:
    return JobSummary(job.pk, job.name, job.project.name, _job_url(job))


def _job_url(job: Job) -> str:
    return f"{settings.BERTH_URL}{reverse('job', args=[job.pk])}"
