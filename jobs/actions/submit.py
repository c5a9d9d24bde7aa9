"""Submits a job. The form, the API and the command all end up in `job_submit`."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import Count
from django.utils.translation import gettext as _

from accounts.models import User
from core.errors import Conflict, Unprocessable
from core.tasks import Task, wake
from jobs.codes import EventCode, State
from jobs.forecasting.cache import forecast_cache
from jobs.forecasting.candidate import Candidate, Refused, explain_forecast
from jobs.forecasting.forecaster import get_forecaster
from jobs.lifecycle.arrays import array_expand
from jobs.lifecycle.events import events_record, log_state_change
from jobs.lifecycle.run_history import work_key
from jobs.models import Event, Job
from jobs.spec import JobSpec
from jobs.validators import parse_indices
from planning.reasons import Reason, Verdict, reason


class SubmitResult(NamedTuple):
    job: Job
    events: list[Event] | None = None  # All the job's events, or None if the request was a repeat.


def job_submit(
    *, user: User, spec: JobSpec, idempotency_key: str = "", may_queue: bool = True, notes: Sequence[Reason] = ()
) -> SubmitResult:
    """Saves the job as queued, with its forecast. `notes` are added to the forecast's."""
    # 1. A repeated request returns the first one's job, whatever has changed since.
    key = hashlib.sha256(f"{user.pk}:{idempotency_key}".encode()).hexdigest() if idempotency_key else None
    digest = spec.digest(idempotency_key) if idempotency_key else None
    if repeat := _find_repeat(key, digest):
        return repeat

    # 2. Check the job against its project's policy, choose its cluster, and forecast it there.
    forecaster = get_forecaster(user=user, spec=spec)
    candidate, forecast = forecaster.chosen, forecaster.forecast()

    # 3. Refuse a job that can never run, that would wait against the user's wish, or that is one too many.
    if forecast.verdict == Verdict.REFUSED:
        raise Refused(forecast.reasons[0], forecast=explain_forecast(forecast.as_json()))
    if forecast.verdict == Verdict.WILL_QUEUE and not may_queue:
        if repeat := _find_repeat(key, digest):  # A concurrent copy of this request has just taken the nodes.
            return repeat
        raise Conflict("would_queue", _("It would have to wait. Join the queue, or pick a size that starts now."))
    size = len(parse_indices(spec.array_indices)) if spec.array_indices else 1
    queued_limit.check(user=user, adding=size, last_job=forecaster.last_job)

    # 4. Save the job, the rest of its array and their first events, and wake the scheduler after the commit.
    job = build_job(candidate)
    job.forecast = forecast.with_notes(after=notes).as_json()
    job.reasons, job.idempotency_key, job.body_digest = job.forecast["reasons"], key, digest
    first_events = [reason(EventCode.SUBMITTED, by=user.username)]
    if forecaster.overflows:
        first_events.append(reason(EventCode.OVERFLOWED, cluster=candidate.cluster.name))
    try:
        with transaction.atomic():
            job.save()
            ids = array_expand(first=job) if job.array_indices else [job.pk]
            events = [event for each in first_events for event in events_record(ids, each, at=job.created_at)]
            log_state_change(ids, State.QUEUED)
            wake(Task.ADMIT, job.cluster_id)
    except IntegrityError:
        if repeat := _find_repeat(key, digest):  # A concurrent copy of this request was saved first.
            return repeat
        raise

    # 5. Add the job to this process's cached plan, to spare the next forecast a query.
    forecast_cache.plans[job.cluster_id].add_submitted(job, candidate.request)
    return SubmitResult(job, [event for event in events if event.job_id == job.pk])


def build_job(candidate: Candidate) -> Job:
    """Returns the job's row without saving it."""
    spec, request = candidate.spec, candidate.request
    return Job(
        project=candidate.membership.project,
        user=candidate.membership.user,
        cluster=candidate.cluster,
        device_type=candidate.plan.inventory.types[spec.device_type],
        awaiting=request.delay is not None,  # Only unmet dependencies delay a candidate.
        work_key=work_key(request.owner, spec.image, spec.command),
        **spec.replace(share=candidate.share).columns(),
    )


def _find_repeat(key: str | None, digest: str | None) -> SubmitResult | None:
    first = Job.objects.filter(idempotency_key=key).first() if key else None
    if first and first.body_digest not in (None, digest):
        message = _("This idempotency key was used for job %(id)s, which differs from this one. Use a new key.")
        raise Unprocessable("idempotency_key_reused", message % {"id": first.pk}, job=first.pk)
    return SubmitResult(first) if first else None


class QueuedLimit:
    """Enforces the limit on one user's queued jobs, nearly always without a query.

    Since the last count, nobody has submitted more jobs than ids were given out. The jobs are therefore counted again
    only if that many more would exceed the limit.
    """

    def __init__(self) -> None:
        self._counted: tuple[int, dict[int, int]] = 0, {}  # The highest job id then, and the counts by user.

    def check(self, *, user: User, adding: int, last_job: int) -> None:
        most, (counted_at, counts) = settings.BERTH_QUEUED_JOBS_PER_USER, self._counted
        submitted_since, headroom = last_job - counted_at, most - adding - counts.get(user.pk, 0)
        if not most or 0 <= submitted_since <= headroom:
            return
        counts = dict(Job.objects.filter(state=State.QUEUED).order_by().values_list("user").annotate(Count("pk")))
        self._counted = last_job, counts
        if (queued := counts.get(user.pk, 0)) + adding > most:
            message = _(
                "You have %(queued)s jobs queued, and %(adding)s more would pass the limit of %(most)s. "
                "Cancel some, or wait until they start."
            )
            raise Conflict("too_many_queued", message % {"queued": queued, "adding": adding, "most": most})


queued_limit = QueuedLimit()
