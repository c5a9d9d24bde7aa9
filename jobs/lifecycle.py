"""Every change of a job's state. Each takes the job's row lock and looks again, so any of them can be repeated."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.models import User
from accounts.selectors import manages
from berth.errors import Conflict, Forbidden
from jobs.codes import RunCode
from jobs.manifests import build_manifest
from jobs.models import Attempt, Job
from jobs.policy import grants_of
from jobs.states import ON_THE_WAY, State
from planning.ledger import Placement
from planning.quota import Owner
from planning.reasons import Reason, reason
from quotas.allocations import allocation_close, allocation_open
from resources.duties import wake
from resources.snapshot import Picture

_FIRST_BACKOFF = timedelta(seconds=10)
_LONGEST_BACKOFF = timedelta(minutes=10)


def may_control(user: User, job: Job) -> bool:
    return job.user_id == user.pk or manages(user, job.project)


def job_admit(*, job: Job, placement: Placement, picture: Picture) -> Attempt:
    """The caller holds the locks of the cluster, the project and the queued job."""
    previous = job.attempts.last()
    number = previous.number + 1 if previous else 1
    # After a plan that Volcano would not follow, let it choose: it may know something that Berth does not.
    binding = not (previous and _has_reason(previous, RunCode.NOT_PLACED))
    manifest = build_manifest(
        job=job, number=number, placement=placement, picture=picture, grants=grants_of(job), binding=binding
    )
    allocation = allocation_open(
        cluster_id=job.cluster_id,
        owner=Owner(job.project_id, job.user_id),
        device_type_id=job.device_type_id,
        charge=placement.charge,
    )
    _save(job, state=State.SCHEDULING, reasons=[], not_before=None)
    return Attempt.objects.create(
        job=job,
        number=number,
        cluster_id=job.cluster_id,
        allocation=allocation,
        holds=[asdict(hold) for hold in placement.holds],
        manifest=manifest,
        namespace=manifest["metadata"]["namespace"],
        name=manifest["metadata"]["name"],
    )


@transaction.atomic
def job_cancel(*, job: Job, by: User) -> None:
    """A job that has ended, or is ending anyway, is left as it is."""
    if not may_control(by, job):
        raise Forbidden("not_yours", _("Only the job's owner or a manager of its project can do this."))
    job = Job.objects.select_for_update().get(pk=job.pk)
    why = reason(RunCode.CANCELLED, by=by.username)
    attempt = job.attempts.filter(ended_at=None).first()
    if attempt is None:
        if not job.finished:
            _save(job, state=State.CANCELLED, reasons=[why.as_json()], finished_at=timezone.now())
            wake("admit", job.cluster_id)
    elif attempt.outcome in ("", State.QUEUED):
        _begin_stop(job, attempt, State.CANCELLED, why, None)


def job_abandon_pods(*, job: Job, by: User) -> None:
    """Give back the quota of a job whose pods are stuck terminating, without waiting for the timeout."""
    if not by.is_superuser:
        raise Forbidden("administrators_only", _("Only an administrator can do this."))
    attempt = job.attempts.filter(ended_at=None).exclude(outcome="").first()
    if attempt is None:
        raise Conflict("not_stopping", _("This job is not stopping. Cancel it first."))
    attempt_close(attempt=attempt, pods_stuck=True)


def attempt_report(*, attempt: Attempt, state: State, reasons: Sequence[Reason] = ()) -> None:
    """Record progress. A job never moves back, though Volcano's phases do."""
    stored = [each.as_json() for each in reasons]
    if (attempt.job.state, attempt.job.reasons) == (state, stored):
        return
    with _locked(attempt) as (job, attempt):
        if attempt.outcome or ON_THE_WAY.index(state) < ON_THE_WAY.index(State(job.state)):
            return
        now = timezone.now()
        if state != State.SCHEDULING and not attempt.bound_at:
            _save(attempt, bound_at=now)
        if state == State.RUNNING and not attempt.started_at:
            _save(attempt, started_at=now)
        _save(job, state=state, reasons=stored, started_at=job.started_at or attempt.started_at)


def attempt_stop(*, attempt: Attempt, outcome: State, why: Reason | None, exit_code: int | None = None) -> None:
    """The first reason to stop stands. An outcome of `queued` sends the job back to its place in the queue."""
    with _locked(attempt) as (job, attempt):
        if not attempt.outcome:
            _begin_stop(job, attempt, outcome, why, exit_code)


def attempt_close(*, attempt: Attempt, pods_stuck: bool = False) -> None:
    """The pods are gone: give the quota back and let the job take the attempt's outcome."""
    with _locked(attempt) as (job, attempt):
        if attempt.ended_at:
            return
        now = timezone.now()
        reasons = [*attempt.reasons, *([reason(RunCode.PODS_STUCK).as_json()] if pods_stuck else [])]
        _save(attempt, ended_at=now, reasons=reasons)
        allocation_close(allocation_id=attempt.allocation_id)
        if attempt.outcome == State.QUEUED:
            backoff = min(_FIRST_BACKOFF * 2 ** min(attempt.number - 1, 10), _LONGEST_BACKOFF)
            _save(job, state=State.QUEUED, reasons=reasons, not_before=now + backoff)
        else:
            _save(job, state=attempt.outcome, reasons=reasons, exit_code=attempt.exit_code, finished_at=now)
        wake("collect", job.cluster_id)
        wake("admit", job.cluster_id)


def _begin_stop(job: Job, attempt: Attempt, outcome: State, why: Reason | None, exit_code: int | None) -> None:
    reasons = [why.as_json()] if why else []
    since = attempt.stopping_since or timezone.now()
    _save(attempt, outcome=outcome, reasons=reasons, exit_code=exit_code, stopping_since=since)
    _save(job, state=State.STOPPING, reasons=reasons)
    # Read after that write: from then on no create is begun, and one that was begun has left its mark.
    if Attempt.objects.filter(pk=attempt.pk, uid="", create_sent_at=None).exists():
        attempt_close(attempt=attempt)
    else:
        wake("track", job.cluster_id)


@contextmanager
def _locked(attempt: Attempt) -> Iterator[tuple[Job, Attempt]]:
    with transaction.atomic():
        job = Job.objects.select_for_update().get(pk=attempt.job_id)
        attempt.refresh_from_db()
        attempt.job = job
        yield job, attempt


def _save(row: Job | Attempt, **changes: Any) -> None:
    for name, value in changes.items():
        setattr(row, name, value)
    row.save(update_fields=list(changes))


def _has_reason(attempt: Attempt, code: RunCode) -> bool:
    return any(each["code"] == code for each in attempt.reasons)
