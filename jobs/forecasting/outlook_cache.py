"""Each cluster's present outlook, as this process keeps it for questions about jobs that are not in its queue."""

import threading
import time
from collections import defaultdict
from typing import NamedTuple

from jobs.forecasting.rosters import Rosters, rosters_at
from jobs.lifecycle.run_history import RunHistories
from jobs.models import Job
from jobs.scheduler.marks import CacheVersions, marks_of
from jobs.scheduler.passes import arrived_in, make_pass
from jobs.scheduler.publishing import Edition, published_edition, published_foresight
from jobs.scheduler.snapshot import request_in_line
from kube.labels import attempt_key
from planning.foresight import Foresight, ForesightViewer
from planning.ordering import Ordering
from planning.outlook import CyclePlan
from planning.published_outlook import PublishedOutlook
from planning.request import NO_HISTORY, Request
from planning.runtimes import History
from resources.models import Cluster
from resources.snapshot import InventorySnapshot, load_inventory, load_inventory_snapshot

_OWN_PASS_SECONDS = 1
_BULLETIN_SECONDS = 120  # An older one means that the background work is down. Slow answers are then the right ones.
_MOST_HISTORIES = 10_000


class Present(NamedTuple):
    outlook: CyclePlan | PublishedOutlook
    inventory: InventorySnapshot


def outlook_of(cluster: Cluster, marks: CacheVersions | None = None) -> Present:
    marks = marks or marks_of(cluster)
    cache = _caches[cluster.pk]
    with cache.lock:
        return cache.published(cluster, marks) or cache.own_pass(cluster, marks)


def history_of(cluster: Cluster, marks: CacheVersions, project: int, work_key: str) -> History:
    """A job's own run time has a say in its forecast only where the line is ordered by it."""
    if cluster.ordering not in (Ordering.SJF, Ordering.HRN):
        return NO_HISTORY
    cache = _caches[cluster.pk]
    valid_for, known = cache.histories
    if valid_for != (marks.site, marks.work) or len(known) > _MOST_HISTORIES:
        known = {}
        cache.histories = (marks.site, marks.work), known
    if work_key not in known:
        known[work_key] = RunHistories([(project, work_key)], rosters_at(marks).of(project).policies).get(work_key)
    return known[work_key]


def outlook_add(*, job: Job, request: Request) -> None:
    """For a job that this process has just stored. It spares the next question a query."""
    cache = _caches[job.cluster_id]
    with cache.lock:
        if cache.outlook and job.pk == cache.last_job + 1 and not (job.array_id or job.awaiting):
            cache.take_in([request.replace(id=job.pk, waiting_since=job.waiting_since.timestamp())], job.pk)


class _ClusterCache:
    """`lock` guards all but `histories`. `_arrivals` are the jobs that were submitted after the bulletin."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.histories: tuple[object, dict[str, History]] = None, {}
        self.outlook: PublishedOutlook | None = None
        self.last_job = 0
        self._arrivals: list[Request] = []
        self._edition: tuple[str | None, Edition | None] = None, None
        self._foresight: tuple[str | None, Foresight | None] = None, None
        self._inventory: tuple[object, InventorySnapshot] | None = None
        self._own: tuple[object, float, Present] | None = None

    def own_pass(self, cluster: Cluster, marks: CacheVersions) -> Present:
        own, self.outlook = self._own, None
        if own is None or own[0] != marks.of_a_pass or not 0 <= time.time() - own[1] < _OWN_PASS_SECONDS:
            made = make_pass(cluster, marks)
            own = self._own = marks.of_a_pass, time.time(), Present(made.outlook, made.standing.inventory)
        return own[2]

    def published(self, cluster: Cluster, marks: CacheVersions) -> Present | None:
        if marks.bulletin != self._edition[0]:
            self._edition = published_edition(cluster.pk)
            self._inventory = None  # The pass may have seen a later one.
        edition, now = self._edition[1], time.time()
        if edition is None or abs(now - edition.made_at) > _BULLETIN_SECONDS:
            return None
        rosters, self._own = rosters_at(marks), None
        if self._inventory is None or self._inventory[0] != (marks.inventory, marks.site):
            self._inventory = (
                (marks.inventory, marks.site),
                load_inventory_snapshot(load_inventory(cluster), rosters.types),
            )
        inventory = self._inventory[1]
        outlook = self._laid_over(edition, inventory, now, stale=marks.stale)
        outlook.set_clock(now)
        if marks.last_job > self.last_job:
            self._read_arrivals(cluster, marks, rosters, inventory)
        if marks.foresight != self._foresight[0]:
            self._foresight, outlook.ahead = published_foresight(cluster.pk), None
        foresight, index = self._foresight[1], outlook.before.index
        if foresight and outlook.ahead is None and foresight.layout == index.layout:
            outlook.ahead = ForesightViewer(foresight, index.first)
        return Present(outlook, inventory)

    def take_in(self, arrivals: list[Request], last_job: int) -> None:
        assert self.outlook
        for request in arrivals:
            self.outlook.arrive(request)
        self._arrivals += arrivals
        self.last_job = last_job

    def _laid_over(
        self, edition: Edition, inventory: InventorySnapshot, now: float, *, stale: bool
    ) -> PublishedOutlook:
        before = self.outlook
        earlier = before if before and before.bulletin is edition.bulletin else None
        if earlier and earlier.before.snapshot is inventory.snapshot and earlier.before.stale == stale:
            return earlier
        self.outlook = outlook = PublishedOutlook(
            edition.bulletin,
            inventory.snapshot,
            lambda job, attempt: inventory.counted_pods.get(attempt_key(job, attempt), {}),
            now=now,
            stale=stale,
            earlier=earlier,
        )
        same_nodes = before is not None and before.before.index.first is outlook.before.index.first
        if before and same_nodes:
            outlook.ahead = before.ahead
        if earlier is None:
            later = [each for each in self._arrivals if same_nodes and each.id > edition.last_job]
            self._arrivals = []
            self.take_in(later, later[-1].id if later else edition.last_job)
        return outlook

    def _read_arrivals(
        self, cluster: Cluster, marks: CacheVersions, rosters: Rosters, inventory: InventorySnapshot
    ) -> None:
        """Also those that were admitted meanwhile: the bulletin knows nothing of them either."""
        arrivals = []
        for job in arrived_in(cluster, after=self.last_job, until=marks.last_job):
            roster = rosters.of(job.project_id)
            history = history_of(cluster, marks, job.project_id, job.work_key)
            arrivals.append(request_in_line(job, inventory, roster.limits, roster.policies, history))
        self.take_in(arrivals, marks.last_job)


_caches: defaultdict[int, _ClusterCache] = defaultdict(_ClusterCache)
