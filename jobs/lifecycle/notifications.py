"""What is said about a job by email and webhook. The `notices` app keeps and sends it."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import InterfaceError, OperationalError, transaction
from django.db.models import Count, QuerySet, prefetch_related_objects
from django.urls import reverse
from django.utils import timezone, translation
from django.utils.translation import gettext as _

from core.tasks import Task, wake
from core.units import format_duration, with_share
from jobs.codes import FINAL, RunCode, State
from jobs.messages import reason_message
from jobs.models import Job
from notices.messages import JobSummary, build_array_email, build_job_email
from notices.models import ArrayEnding, Delivery, Event, Preferences
from notices.selectors import load_enabled_webhooks, load_recipients
from notices.sender import deliveries_prune, send_due
from notices.services import build_email_delivery, build_webhook_deliveries, deliveries_enqueue
from planning.reasons import Reason, Verdict
from resources.models import Cluster

LONG_WAIT = timedelta(minutes=5)
# In the order in which they name an array's end.
_ENDINGS = {State.FAILED: Event.FAILED, State.CANCELLED: Event.CANCELLED, State.SUCCEEDED: Event.SUCCEEDED}
_BATCH = 5000

logger = logging.getLogger(__name__)


def notify_started(job: Job) -> None:
    """The caller holds the job's lock, and has saved its first start."""
    if job.forecast.get("verdict") == Verdict.STARTS_NOW and _waited(job) <= LONG_WAIT:
        return
    _enqueue(_posts({job: Event.STARTED}), [job])
    preferences = _reader(job)
    if not preferences or Event.STARTED not in preferences.events:
        return
    if job.array_id is None:
        _enqueue(_email(job, Event.STARTED, preferences), [job])
    elif not _members(job.array_id).exclude(pk=job.pk).exclude(started_at=None).exists():
        with _writing(job, preferences.language):
            facts = {_("Jobs"): _members(job.array_id).count(), _("Waited"): _length(_waited(job))}
            _email_array(job.array_id, Event.STARTED, preferences, facts, once=f"array-{job.array_id}-start")


def notify_finished(*jobs: Job) -> None:
    """In a few queries however many they are. The caller holds their locks, and has saved their final states."""
    events = {job: _ENDINGS[State(job.state)] for job in jobs}
    deliveries, listening = _posts(events), load_recipients(owners={job.owner for job in jobs})
    of_readers = [job for job in jobs if job.owner in listening]
    prefetch_related_objects(of_readers, "user")
    untold = [job for job in of_readers if not _cancelled_by_owner(job)]
    emailed = [job for job in untold if job.array_id is None and events[job] in listening[job.owner].events]
    prefetch_related_objects(emailed, "project", "device_type")
    deliveries += [email for job in emailed for email in _email(job, events[job], listening[job.owner])]
    _enqueue(deliveries, jobs)
    if arrays := {job.array_id for job in untold if job.array_id}:
        ArrayEnding.objects.bulk_create(ArrayEnding(array_id=each) for each in arrays)
        wake(Task.NOTIFY, jobs[0].cluster_id)


def send_notifications(cluster: Cluster) -> None:
    """The duty. The outbox belongs to the site, so each cluster's run serves all of it."""
    endings = dict(ArrayEnding.objects.order_by("pk").values_list("pk", "array_id")[:_BATCH])
    for array_id in set(endings.values()):
        _announce_array_end(array_id)
    ArrayEnding.objects.filter(pk__in=endings).delete()
    send_due(Delivery.objects.all())
    deliveries_prune()


def _announce_array_end(array_id: int) -> None:
    members = _members(array_id)
    if members.exclude(state__in=FINAL).exists():
        return
    last = members.order_by("finished_at", "pk").last()
    if last is None or _cancelled_by_owner(last) or not (preferences := _reader(last)):
        return
    counts = dict(members.values_list("state").annotate(Count("pk")).order_by())
    events = [event for state, event in _ENDINGS.items() if state in counts]
    if any(event in preferences.events for event in events):
        with _writing(last, preferences.language):
            facts = {str(state.label): counts.get(state, 0) for state in FINAL}
            _email_array(array_id, events[0], preferences, facts, once=f"array-{array_id}-end")


def _posts(events: Mapping[Job, Event]) -> list[Delivery]:
    """What the webhooks are to be told. It is not stored yet."""
    if not (enabled := load_enabled_webhooks(project_ids={job.project_id for job in events})):
        return []
    prefetch_related_objects(list(events), "user", "project", "device_type", "cluster")
    posts = []
    for job, event in events.items():
        if webhooks := [each for each in enabled if each.project_id in (None, job.project_id) and event in each.events]:
            with _writing(job, settings.LANGUAGE_CODE):
                at = job.finished_at or job.started_at or timezone.now()
                posts += build_webhook_deliveries(webhooks=webhooks, event=event, at=at, data=_data(job))
    return posts


def _data(job: Job) -> dict[str, Any]:
    return {
        "id": job.pk,
        "name": job.name,
        "url": _link(job),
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
        "reasons": [{"code": each["code"], "message": _own_words(Reason(**each))} for each in job.reasons],
        "createdAt": job.created_at,
        "startedAt": job.started_at,
        "finishedAt": job.finished_at,
    }


def _own_words(why: Reason) -> str:
    """Without the cluster's, which can quote a command or a variable."""
    return reason_message(Reason(why.code, {**why.details, "cause": ""}))


def _email(job: Job, event: Event, preferences: Preferences) -> list[Delivery]:
    """Empty if it cannot be worded. It is not stored yet."""
    with _writing(job, preferences.language):
        facts = {_("Size"): with_share(f"{job.nodes} × {job.devices_per_node} {job.device_type.name}", job.share)}
        if event == Event.STARTED:
            facts[_("Waited")] = _length(_waited(job))
        elif job.started_at and job.finished_at:
            facts[_("From start to end")] = _length(job.finished_at - job.started_at)
        sentences = [reason_message(Reason(**each)) for each in job.reasons]
        email = build_job_email(_about(job), event, facts=facts, sentences=sentences)
        return [build_email_delivery(user=preferences.user, event=event, job_id=job.pk, email=email)]
    return []


def _email_array(array_id: int, event: Event, preferences: Preferences, facts: dict[str, Any], *, once: str) -> None:
    first = Job.objects.get(pk=array_id)
    email = build_array_email(_about(first), event, facts=facts)
    _enqueue(
        [build_email_delivery(user=preferences.user, event=event, job_id=array_id, email=email, once=once)], [first]
    )


def _enqueue(deliveries: Sequence[Delivery], jobs: Sequence[Job]) -> None:
    if deliveries:
        with _writing(jobs[0], settings.LANGUAGE_CODE), transaction.atomic():
            deliveries_enqueue(deliveries)
            wake(Task.NOTIFY, jobs[0].cluster_id)  # Each cluster's run serves the whole outbox.


@contextmanager
def _writing(job: Job, language: str) -> Iterator[None]:
    """A notice that cannot be written must not keep a job from ending."""
    try:
        with translation.override(language):
            yield
    except (OperationalError, InterfaceError):  # The whole transaction is lost, not just this part.
        raise
    except Exception:
        logger.exception("A notice about job %s could not be written", job.pk, extra={"job_id": job.pk})


def _reader(job: Job) -> Preferences | None:
    return load_recipients(owners=[job.owner]).get(job.owner)


def _members(array_id: int) -> QuerySet[Job]:
    return Job.objects.filter(array_id=array_id)


def _cancelled_by_owner(job: Job) -> bool:
    cancellers = [each["details"].get("by") for each in job.reasons if each["code"] == RunCode.CANCELLED]
    return bool(cancellers) and job.user.username in cancellers


def _waited(job: Job) -> timedelta:
    return (job.started_at or job.created_at) - job.created_at


def _length(time: timedelta) -> str:
    return format_duration(max(1, int(time.total_seconds())))


def _about(job: Job) -> JobSummary:
    return JobSummary(job.pk, job.name, job.project.name, _link(job))


def _link(job: Job) -> str:
    return f"{settings.BERTH_URL}{reverse('job', args=[job.pk])}"
