"""Chooses which of its project's clusters a job goes to. Forecasts, submission and overflow all use this rule."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from jobs.codes import RunCode, Trait
from jobs.models import Volume
from planning.checks import Decision
from planning.reasons import Blocker, Reason, Verdict
from planning.request import Request
from resources.models import Cluster

T = TypeVar("T")

_LOWEST_PRIORITY = -(2**31)
_ALLOW_OVERFLOW = {code for code in RunCode if Trait.ALLOWS_OVERFLOW in code.traits}


def usable_clusters(clusters: Sequence[Cluster], volumes: Sequence[Volume]) -> list[Cluster]:
    """Returns a project's primary cluster, followed by its overflow clusters that have all these volumes."""
    return [*clusters[:1], *(each for each in clusters[1:] if all(each.pk in volume.also_in for volume in volumes))]


def as_overflow(request: Request) -> Request:
    """In another cluster's queue, neither a job's wait nor its priority counts."""
    return request.replace(waiting_since=None, priority=_LOWEST_PRIORITY)


def allows_overflow(reasons: Sequence[Reason]) -> bool:
    """Returns whether all the reasons are about the cluster, and none would stop the job in any other too."""
    return all(each.blocker is not Blocker.JOB or each.code in _ALLOW_OVERFLOW for each in reasons)


def choose_cluster(decisions: Iterable[tuple[T, Decision]]) -> T | None:
    """Returns the first that starts the job, or else the first where it can wait. It reads only as many as it needs."""
    waiting = None
    for cluster, decision in decisions:
        if decision.verdict == Verdict.STARTS_NOW:
            return cluster
        if waiting is None and decision.verdict != Verdict.REFUSED:
            waiting = cluster
        if not allows_overflow(decision.reasons):
            break
    return waiting
