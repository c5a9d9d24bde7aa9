"""Whether, how soon and where a job is tried again. Each rule applies to one `RetryClass` of reason codes."""

import time
from datetime import timedelta
from math import inf

from django.utils import timezone

from jobs.codes import RetryClass, RunCode
from jobs.manifests.pods import is_elevated
from jobs.models import Attempt, Job

# A job can cause these itself, for example by crashing its node or by asking for more than a device plugin allows.
MAX_DISRUPTIONS = 20
MAX_NODE_REFUSALS = 5
MAX_REQUEUES_AT_LIMIT = 1000

_FIRST_BACKOFF = timedelta(seconds=10)
_MAX_BACKOFF = timedelta(minutes=10)
_AVOID_REFUSING_NODE_SECONDS = 600
_UNCOUNTED_OVERRUN_SECONDS = 60


def should_retry(attempt: Attempt, retry_class: RetryClass) -> bool:
    """Whether another attempt follows if this one fails with a code of that class.

    The command of a job that asked for no retries never runs again after a failure, because that may not be safe.
    """
    job = attempt.job
    match retry_class:
        case RetryClass.FAILURE:
            return bool(job.retries) and _count_attempts(job, retry_class) < job.retries
        case RetryClass.DISRUPTION:
            return job.may_run_again and _count_attempts(job, retry_class) < MAX_DISRUPTIONS
        case RetryClass.TIME_LIMIT:
            left = (job.total_time_seconds or 0) - job.used_seconds - seconds_used(attempt, at_limit=True)
            return left > 0 and _count_attempts(job, retry_class) < MAX_REQUEUES_AT_LIMIT
        case RetryClass.REQUEUE:
            has_time = job.used_seconds + seconds_used(attempt, at_limit=False) < (job.total_time_seconds or inf)
            return has_time and _count_attempts(job, retry_class) < MAX_REQUEUES_AT_LIMIT
        case RetryClass.NODE_REFUSAL:
            return _count_attempts(job, retry_class) < MAX_NODE_REFUSALS
        case RetryClass.REJECTION:  # A cluster policy may forbid the privileges that Berth added to the pod.
            return is_elevated(attempt.manifest) and not _count_attempts(job, retry_class)
        case RetryClass.NONE | RetryClass.WITHDRAWAL:
            return False


def seconds_used(attempt: Attempt, *, at_limit: bool) -> int:
    """Returns how much of its job's total time the attempt takes, if it stops now or has stopped.

    One that ends `at_limit` counts as exactly its limit, although it may leave after its signal or be stopped a little
    late. Otherwise a total of twice the limit would leave a few minutes for a third attempt.
    """
    if attempt.started_at is None:
        return 0
    ran = max(0, int(((attempt.stopping_since or timezone.now()) - attempt.started_at).total_seconds()))
    limit = attempt.time_limit_seconds
    return limit if at_limit and limit and ran < limit + _UNCOUNTED_OVERRUN_SECONDS else ran


def has_retries_left(attempt: Attempt) -> bool:
    """Whether the job would run again at once if this attempt were given up."""
    classes = [RetryClass.DISRUPTION] + [RetryClass.FAILURE] * (not attempt.job.requeue)
    return not attempt.job.held and all(should_retry(attempt, each) for each in classes)


def compute_backoff(attempt: Attempt) -> timedelta:
    """The pause after an attempt that has ended. It doubles with each earlier attempt of the same retry class."""
    if attempt.retry_class in (RetryClass.FAILURE, RetryClass.WITHDRAWAL, RetryClass.NODE_REFUSAL):
        doublings = min(_count_attempts(attempt.job, attempt.retry_class) - 1, 10)
        return min(_FIRST_BACKOFF * (1 << doublings), _MAX_BACKOFF)
    # An eviction often begins a node drain, which the inventory should show before the job is placed again.
    return _FIRST_BACKOFF if attempt.cause in (RunCode.EVICTED, RunCode.REQUEUED_ITSELF) else timedelta(0)


def compute_failed_nodes(attempt: Attempt) -> dict[str, float]:
    """Returns the job's `failed_nodes` together with the node on which this attempt ended."""
    known: dict[str, float] = attempt.job.failed_nodes
    node = attempt.reasons[0]["details"].get("node") if attempt.reasons else None
    until = time.time() + _AVOID_REFUSING_NODE_SECONDS if attempt.retry_class is RetryClass.NODE_REFUSAL else 0
    return {**known, node: until} if node else known


def _count_attempts(job: Job, retry_class: RetryClass) -> int:
    return sum(attempt.retry_class is retry_class for attempt in job.attempts.only("job", "reasons"))
