"""Which of its project's clusters a job belongs in. Forecasts, submission and waiting jobs all go by this."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from jobs.codes import RunCode
from jobs.models import Volume
from planning.decision import Decision
from planning.reasons import Code, Reason, Verdict
from planning.request import CANDIDATE_ID, Request
from resources.models import Cluster

Place = TypeVar("Place")

NEVER_HERE = frozenset({Code.NEVER_FITS, Code.SIZE_NOT_OFFERED})
_NOT_HERE_NOW = frozenset(
    {
        Code.DEVICES_BUSY,
        Code.CPU_OR_MEMORY_BUSY,
        Code.NODES_UNAVAILABLE,
        Code.NODES_RESERVED,
        Code.JOBS_AHEAD,
        Code.INVENTORY_STALE,
        RunCode.CLUSTER_NOT_READY,
    }
)
_LOWEST_PRIORITY = -(2**31)


def route_of(clusters: Sequence[Cluster], volumes: Sequence[Volume]) -> list[Cluster]:
    """Of a project's clusters, its home and those that have all these volumes."""
    return [*clusters[:1], *(each for each in clusters[1:] if all(each.pk in volume.also_in for volume in volumes))]


def as_guest(request: Request) -> Request:
    """Neither its wait nor its priority counts in another cluster's queue."""
    return replace(request, id=CANDIDATE_ID, waiting_since=None, priority=_LOWEST_PRIORITY)


def is_about_the_cluster(reasons: Sequence[Reason]) -> bool:
    """Not about the job's quota, grants or turn, which would stand in its way anywhere."""
    return all(
        (each.code in NEVER_HERE or each.code in _NOT_HERE_NOW) and each.details.get("where") != "quota"
        for each in reasons
    )


def choose(decisions: Iterable[tuple[Place, Decision]]) -> Place | None:
    """The first that starts the job, else the first where it can wait. Reads no further than it has to."""
    waiting = None
    for place, decision in decisions:
        if decision.verdict == Verdict.STARTS_NOW:
            return place
        if waiting is None and decision.verdict != Verdict.REFUSED:
            waiting = place
        if not is_about_the_cluster(decision.reasons):
            break
    return waiting
