"""Whether, and how soon, a job is tried again."""

from datetime import timedelta

from jobs.codes import RunCode
from jobs.models import Attempt, Job
from planning.reasons import Reason

_OWN_FAULT = (RunCode.WORKER_FAILED, RunCode.OUT_OF_MEMORY, RunCode.CODE_UNAVAILABLE)
_CLUSTERS_FAULT = (RunCode.EVICTED, RunCode.NODE_LOST)
# A job can bring evictions on itself, say by filling its node's disk.
MOST_DISRUPTIONS = 20

_FIRST_BACKOFF = timedelta(seconds=10)
_LONGEST_BACKOFF = timedelta(minutes=10)


def is_due(job: Job, why: Reason) -> bool:
    """A job that asked for no retries is never run twice, whatever ended it: it may not be safe to."""
    if not job.retries:
        return False
    for causes, allowed in ((_OWN_FAULT, job.retries), (_CLUSTERS_FAULT, MOST_DISRUPTIONS)):
        if why.code in causes:
            return sum(attempt.cause in causes for attempt in job.attempts.only("job", "reasons")) < allowed
    return False


def backoff(attempt: Attempt) -> timedelta:
    if attempt.cause in (RunCode.HELD, RunCode.PREEMPTED, RunCode.CLUSTER_SILENT):
        return timedelta(0)
    doublings = min(attempt.number - 1, 10)
    return min(_FIRST_BACKOFF * (1 << doublings), _LONGEST_BACKOFF)
