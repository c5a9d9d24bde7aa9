"""Whether, how soon and where a job is tried again."""

import time
from collections.abc import Collection
from datetime import timedelta

from jobs.codes import RunCode
from jobs.manifests.pods import is_elevated
from jobs.models import Attempt, Job

_FAILURES = (RunCode.WORKER_FAILED, RunCode.OUT_OF_MEMORY, RunCode.OUT_OF_DISK, RunCode.CODE_UNAVAILABLE)
_DISRUPTIONS = (RunCode.EVICTED, RunCode.NODE_LOST)
_NOT_PLACED = (RunCode.NOT_PLACED, RunCode.CLUSTER_NOT_READY)
_REFUSALS = (RunCode.NODE_REFUSED,)
# A job can bring either on itself, say by crashing its node or by asking for more than a device plugin allows.
MAX_DISRUPTIONS = 20
MAX_NODE_REFUSALS = 5

_FIRST_BACKOFF = timedelta(seconds=10)
_LONGEST_BACKOFF = timedelta(minutes=10)
_AVOID_REFUSING_NODE_SECONDS = 600


def is_due(attempt: Attempt, cause: str) -> bool:
    """Whether an attempt that ends for this cause is followed by another.

    The command of a job that asked for no retries is never run twice, whatever ended it: it may not be safe to.
    """
    job = attempt.job
    if cause == RunCode.REJECTED:  # A policy may forbid what Berth added to the pod. One more attempt does without.
        return is_elevated(attempt.manifest) and not _count(job, [RunCode.REJECTED])
    if cause in _REFUSALS:
        return _count(job, _REFUSALS) < MAX_NODE_REFUSALS
    if job.retries and cause in _DISRUPTIONS:
        return _count(job, _DISRUPTIONS) < MAX_DISRUPTIONS
    return bool(job.retries) and cause in _FAILURES and _count(job, _FAILURES) < job.retries


def has_retries_left(attempt: Attempt) -> bool:
    """Whether the job would run again at once if this attempt were given up."""
    return not attempt.job.held and is_due(attempt, RunCode.WORKER_FAILED) and is_due(attempt, RunCode.NODE_LOST)


def backoff(attempt: Attempt) -> timedelta:
    """The pause after an attempt that has ended. It doubles with each earlier ending of the same kind."""
    for causes in (_FAILURES, _NOT_PLACED, _REFUSALS):
        if attempt.cause in causes:
            doublings = min(_count(attempt.job, causes) - 1, 10)
            return min(_FIRST_BACKOFF * (1 << doublings), _LONGEST_BACKOFF)
    # An eviction often begins a drain, which the inventory should show before the job is placed again.
    return _FIRST_BACKOFF if attempt.cause == RunCode.EVICTED else timedelta(0)


def failed_nodes(attempt: Attempt) -> dict[str, float]:
    """The job's `failed_nodes`, with the node on which this attempt ended."""
    known: dict[str, float] = attempt.job.failed_nodes
    node = attempt.reasons[0]["details"].get("node") if attempt.reasons else None
    until = time.time() + _AVOID_REFUSING_NODE_SECONDS if attempt.cause in _REFUSALS else 0
    return {**known, node: until} if node else known


def _count(job: Job, causes: Collection[str]) -> int:
    return sum(attempt.cause in causes for attempt in job.attempts.only("job", "reasons"))
