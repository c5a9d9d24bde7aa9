"""The background work's passes: published where the cluster is busy, and skipped while nothing changes."""

import time
from typing import NamedTuple

from jobs.marks import Marks
from jobs.outlook import Pass, make_pass
from jobs.publishing import bulletin_publish, publications_withdraw
from resources.models import Cluster

# Time alone changes things too, as when a reservation opens. A quiet cluster spends a twentieth of a core on that.
_REST_FOR_EACH_SECOND = 20
_LONGEST_REST_SECONDS = 30


class _Published(NamedTuple):
    made: Pass
    version: str
    rests_until: float


_latest: dict[int, _Published] = {}


def pass_publish(*, cluster: Cluster, marks: Marks) -> Pass:
    began = time.thread_time()
    made = make_pass(Cluster.objects.get(pk=cluster.pk), marks)  # The caller's may be older than the marks.
    if made.is_large:
        version = bulletin_publish(cluster=cluster, made=made)
        rest = min(_LONGEST_REST_SECONDS, (time.thread_time() - began) * _REST_FOR_EACH_SECOND)
        _latest[cluster.pk] = _Published(made, version, time.time() + rest)
    else:
        _latest.pop(cluster.pk, None)
        if marks.bulletin or marks.foresight:
            publications_withdraw(cluster=cluster)
    return made


def latest_pass(cluster: Cluster, marks: Marks) -> Pass | None:
    """The one that is published, if this process made it."""
    latest = _latest.get(cluster.pk)
    return latest.made if latest and latest.version == marks.bulletin else None


def would_change_nothing(cluster: Cluster, marks: Marks) -> bool:
    latest = _latest.get(cluster.pk)
    if latest is None or latest.version != marks.bulletin:
        return False
    made, resting = latest.made, 0 < latest.rests_until - time.time() <= _LONGEST_REST_SECONDS
    if not resting or any(decision.placement for decision in made.outlook.decisions):
        return False
    # With no job in line, readers lay the bulletin over a changed inventory by themselves.
    settled = not made.jobs and not made.standing.promises
    return made.marks.of_a_pass == marks.of_a_pass or (settled and made.marks.of_jobs == marks.of_jobs)
