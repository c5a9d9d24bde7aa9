"""Whether, how soon and where a job is tried again. Each rule applies to one `RetryClass` of reason codes."""

import time
from datetime import timedelta

from jobs.codes import RetryClass, RunCode
from jobs.manifests.pods import is_elevated
from jobs.models import Attempt, Job

# A job can cause these itself, for example by crashing its node or by asking for more than a device plugin allows.
MAX_DISRUPTIONS = 20
MAX_NODE_REFUSALS = 5

_FIRST_BACKOFF = timedelta(seconds=10)
_MAX_BACKOFF = timedelta(minutes=10)
_AVOID_REFUSING_NODE_SECONDS = 600


def should_retry(attempt: Attempt, retry_class: RetryClass) -> bool:
    """Whether another attempt follows if this one fails with a code of that class.

    The command of a job that asked for no retries never runs twice, whatever ended it, because that may not be safe.
    """
    job = attempt.job
    match retry_class:
        case RetryClass.FAILURE:
            return bool(job.retries) and _count_attempts(job, retry_class) < job.retries
        case RetryClass.DISRUPTION:
            return bool(job.retries) and _count_attempts(job, retry_class) < MAX_DISRUPTIONS
        case RetryClass.NODE_REFUSAL:
            return _count_attempts(job, retry_class) < MAX_NODE_REFUSALS
        case RetryClass.REJECTION:  # A cluster policy may forbid the privileges that Berth added to the pod.
            return is_elevated(attempt.manifest) and not _count_attempts(job, retry_class)
        case RetryClass.NONE | RetryClass.WITHDRAWAL:
            return False


def has_retries_left(attempt: Attempt) -> bool:
    """Whether the job would run again at once if this attempt were given up."""
    classes = (RetryClass.FAILURE, RetryClass.DISRUPTION)
    return not attempt.job.held and all(should_retry(attempt, each) for each in classes)


def compute_backoff(attempt: Attempt) -> timedelta:
    """The pause after an attempt that has ended. It doubles with each earlier attempt of the same retry class."""
    if attempt.retry_class in (RetryClass.FAILURE, RetryClass.WITHDRAWAL, RetryClass.NODE_REFUSAL):
        doublings = min(_count_attempts(attempt.job, attempt.retry_class) - 1, 10)
        return min(_FIRST_BACKOFF * (1 << doublings), _MAX_BACKOFF)
    # An eviction often begins a node drain, which the inventory should show before the job is placed again.
    return _FIRST_BACKOFF if attempt.cause == RunCode.EVICTED else timedelta(0)


def compute_failed_nodes(attempt: Attempt) -> dict[str, float]:
    """Returns the job's `failed_nodes` together with the node on which this attempt ended."""
    known: dict[str, float] = attempt.job.failed_nodes
    node = attempt.reasons[0]["details"].get("node") if attempt.reasons else None
    until = time.time() + _AVOID_REFUSING_NODE_SECONDS if attempt.retry_class is RetryClass.NODE_REFUSAL else 0
    return {**known, node: until} if node else known


def _count_attempts(job: Job, retry_class: RetryClass) -> int:
    return sum(attempt.retry_class is retry_class for attempt in job.attempts.only("job", "reasons"))
