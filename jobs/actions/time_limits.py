"""Changes the time limit of jobs that are queued or running.

Only the database holds a limit: the job's own for its later attempts, and an attempt's for the reconciler to enforce.
"""

from datetime import timedelta
from math import inf

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet, prefetch_related_objects
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.models import User
from core.audit.services import changes_record
from core.database import update_rows
from core.errors import Conflict, InvalidField
from core.tasks import Task, wake_clusters
from core.units import format_duration, parse_duration
from jobs.actions.controls import controlled_ids, load_open_attempts
from jobs.codes import EventCode, State
from jobs.lifecycle.events import events_record
from jobs.lifecycle.notifications import notify_time_limit_set
from jobs.lifecycle.transitions import jobs_lock
from jobs.messages import reason_message
from jobs.models import Attempt, Job
from jobs.models.fields import MAX_TIME_LIMIT
from jobs.policy import Policies, time_limit_violation
from planning.reasons import reason
from resources.reconcile_requests import reconcile_requests_add

_MIN_SECONDS_LEFT = 60  # A limit that leaves less is probably meant as the time from now.


def parse_time_limit(text: str) -> int:
    if not 1 <= (seconds := parse_duration(text)) <= MAX_TIME_LIMIT:
        raise ValidationError(_("Write a time between 1 s and %(most)s.") % {"most": format_duration(MAX_TIME_LIMIT)})
    return seconds


@transaction.atomic
def jobs_set_time_limit(jobs: QuerySet[Job], *, by: User, seconds: int) -> list[Job]:
    """Gives the jobs a limit or shortens theirs, and returns those that have it. A refusal changes none of them.

    A job with a shorter limit keeps it. If all have shorter ones, the request is refused.
    """
    locked = jobs_lock(controlled_ids(jobs, by))
    attempts = {each.job: each for each in load_open_attempts(locked)}
    going_on = [job for job in locked if job.state == State.QUEUED or _runs_on(attempts.get(job))]
    if not going_on:
        raise Conflict("finished", _("This job has ended."))
    attempts = {job: each for job, each in attempts.items() if not each.outcome or each.being_withdrawn}
    policies = Policies({job.owner for job in going_on})
    present = {
        job: attempts[job].time_limit_seconds if job in attempts else policies.time_limit(job, job.project_id)
        for job in going_on
    }
    if not (limited := [job for job in going_on if seconds <= (present[job] or inf)]):
        message = _("The time limit is %(limit)s. It can be shortened, but not made longer.")
        raise Conflict("time_limit_longer", message % {"limit": format_duration(present[going_on[0]] or 0)})
    changed = {job: present[job] for job in limited if present[job] != seconds}
    for job in changed:
        if job in attempts:
            _require_time_left(attempts[job], seconds)
        elif violation := time_limit_violation(seconds, policies.policy(job.project_id)):
            raise InvalidField("timeLimitSeconds", reason_message(violation))
    their_attempts = [attempts[job] for job in changed if job in attempts]
    _save(list(changed), their_attempts, policies, seconds)
    _report(changed, their_attempts, seconds, by)
    return limited


def _runs_on(attempt: Attempt | None) -> bool:
    return attempt is not None and attempt.outcome in ("", State.QUEUED)


def _require_time_left(attempt: Attempt, seconds: int) -> None:
    if attempt.started_at is None:
        return
    if seconds - (ran := (timezone.now() - attempt.started_at).total_seconds()) < _MIN_SECONDS_LEFT:
        message = _(
            "Job %(id)s has run for %(time)s, and a limit counts from its start, so %(limit)s would stop it at once. "
            "Give a longer limit, or cancel the job."
        )
        times = {"time": format_duration(ran, parts=2), "limit": format_duration(seconds)}
        raise Conflict("time_limit_passed", message % {"id": attempt.job_id, **times})


def _save(jobs: list[Job], attempts: list[Attempt], policies: Policies, seconds: int) -> None:
    # An attempt may have begun before its project got a maximum. The job's next attempt must still be within it.
    own = {job: min(seconds, policies.policy(job.project_id).max_time_limit_seconds or seconds) for job in jobs}
    update_rows([(job, {"time_limit_seconds": limit}) for job, limit in own.items()])
    update_rows([(each, {"time_limit_seconds": seconds}) for each in attempts])
    # The reconciler sets the timers. One that was set here could be overwritten by a run that read the old limit.
    for cluster in {each.cluster_id for each in attempts}:
        keys = [each.key for each in attempts if each.cluster_id == cluster]
        reconcile_requests_add(cluster_id=cluster, attempt_keys=keys)
    wake_clusters(Task.ADMIT, (job.cluster_id for job in jobs))


def _report(old: dict[Job, int | None], attempts: list[Attempt], seconds: int, by: User) -> None:
    """Writes the timelines and the audit trail, and tells the owners of other people's jobs."""
    what = reason(EventCode.TIME_LIMIT_SET, by=by.username, seconds=seconds)
    events_record([job.pk for job in old], what)
    prefetch_related_objects(list(old), "project")
    changes_record(([job, job.project], {"time_limit_seconds": (limit, seconds)}) for job, limit in old.items())
    stops_at = {each.job: each.started_at + timedelta(seconds=seconds) for each in attempts if each.started_at}
    notify_time_limit_set({job: stops_at.get(job) for job in old if job.user_id != by.pk}, what)
