import hashlib
from collections.abc import Iterable
from typing import NamedTuple

from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import Count
from django.utils.translation import gettext as _

from accounts.models import User
from core.errors import Conflict, Unprocessable
from core.tasks import Task, wake
from jobs.codes import EventCode, State
from jobs.forecasting.forecaster import get_forecaster
from jobs.forecasting.outlook_cache import outlook_add
from jobs.forecasting.questions import Refused, explain_forecast
from jobs.lifecycle.arrays import array_expand
from jobs.lifecycle.events import events_record, log_state_change
from jobs.models import Event, Job
from jobs.scheduler.marks import read_marks
from jobs.spec import JobSpec
from jobs.validators import parse_indices
from planning.reasons import Reason, Verdict, reason


class SubmitResult(NamedTuple):
    job: Job
    events: list[Event] | None = None  # All that has happened to it. None for a repeat.


def job_submit(*, user: User, spec: JobSpec, idempotency_key: str = "", may_queue: bool = True) -> Job:
    return job_hand_in(user=user, spec=spec, idempotency_key=idempotency_key, may_queue=may_queue).job


def job_hand_in(
    *, user: User, spec: JobSpec, idempotency_key: str = "", may_queue: bool = True, notes: Iterable[Reason] = ()
) -> SubmitResult:
    """Store the job as queued. The same job with the same key returns the first one, whatever has changed since."""
    digest = hashlib.sha256(f"{user.pk}:{idempotency_key}".encode()).hexdigest() if idempotency_key else None
    body_digest = spec.digest(idempotency_key) if idempotency_key else None
    if first := _submitted_with(digest, body_digest):
        return SubmitResult(first)

    inquiry = get_forecaster(user=user, spec=spec)
    question, forecast = inquiry.chosen, inquiry.forecast()
    if forecast["verdict"] == Verdict.REFUSED:
        raise Refused(Reason(**forecast["reasons"][0]), forecast=explain_forecast(forecast))
    if forecast["verdict"] == Verdict.WILL_QUEUE and not may_queue:
        if first := _submitted_with(digest, body_digest):  # A twin of this request has just taken the room.
            return SubmitResult(first)
        raise Conflict("would_queue", _("It would have to wait. Join the queue, or pick a size that starts now."))
    size = len(parse_indices(spec.array_indices)) if spec.array_indices else 1
    last_job = max(each.last_job for each in (question.marks or read_marks()).values())
    queued_limit_check(user=user, adding=size, last_job=last_job)
    job = question.job_from(spec)
    forecast["notes"] = [*forecast["notes"], *(note.as_json() for note in notes)]
    job.forecast, job.reasons = forecast, forecast["reasons"]
    job.idempotency_key, job.body_digest = digest, body_digest
    told = [reason(EventCode.SUBMITTED, by=user.username)]
    if inquiry.overflows:
        told.append(reason(EventCode.OVERFLOWED, cluster=question.cluster.name))
    try:
        with transaction.atomic():
            job.save()
            ids = array_expand(first=job) if job.array_indices else [job.pk]
            events = [event for what in told for event in events_record(ids, what, at=job.created_at)]
            log_state_change(ids, State.QUEUED)
            wake(Task.ADMIT, job.cluster_id)
    except IntegrityError:
        if first := _submitted_with(digest, body_digest):
            return SubmitResult(first)
        raise
    outlook_add(job=job, request=question.request)
    return SubmitResult(job, [event for event in events if event.job_id == job.pk])


def _submitted_with(digest: str | None, body_digest: str | None) -> Job | None:
    first = Job.objects.filter(idempotency_key=digest).first() if digest else None
    if first and first.body_digest not in (None, body_digest):
        message = _("This idempotency key was used for job %(id)s, which differs from this one. Use a new key.")
        raise Unprocessable("idempotency_key_reused", message % {"id": first.pk}, job=first.pk)
    return first


# The limit on one user's queued jobs.


class _Census(NamedTuple):
    last_job: int
    queued: dict[int, int]  # By user.


_census = _Census(0, {})


def queued_limit_check(*, user: User, adding: int, last_job: int) -> None:
    """`last_job` is the highest id of any job.

    Nobody has submitted more jobs since the last count than ids were given out. So jobs are counted again only
    when that many would pass the limit, and nearly every submission needs no query.
    """
    global _census
    most, census = settings.BERTH_QUEUED_JOBS_PER_USER, _census
    since = last_job - census.last_job
    if not most or 0 <= since <= most - adding - census.queued.get(user.pk, 0):
        return
    counts = Job.objects.filter(state=State.QUEUED).order_by().values_list("user").annotate(Count("pk"))
    census = _census = _Census(last_job, dict(counts))
    if (queued := census.queued.get(user.pk, 0)) + adding > most:
        message = _(
            "You have %(queued)s jobs queued, and %(adding)s more would pass the limit of %(most)s. "
            "Cancel some, or wait until they start."
        )
        raise Conflict("too_many_queued", message % {"queued": queued, "adding": adding, "most": most})
