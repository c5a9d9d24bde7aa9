"""What pods and admitted jobs take on a cluster's nodes, read from the scheduler's snapshot."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from cachetools import LRUCache, cachedmethod
from django.db.models import Count, Max
from django.utils import timezone

from jobs.models import Attempt
from jobs.scheduler.cycle import schedulers
from kube.labels import attempt_key
from planning.availability import IdleDevices, measure_idle_devices
from planning.columns import NodeSet
from planning.snapshot import Amounts, Node, Pool
from reservations.selectors import find_reserved_nodes
from resources.models import Cluster, Inventory
from resources.snapshot import load_inventory, load_inventory_snapshot

_MAX_RESULTS = 200  # Viewers can group by any label, so the number of keys has no other limit.

Result = TypeVar("Result")


@dataclass(frozen=True, slots=True)
class JobPod:
    """One pod of an admitted job."""

    job_id: int
    needs: Amounts


class _CachedSnapshot:
    """A cluster's snapshot, which is expensive to read, and the results computed from it. Threads share both."""

    def __init__(self, cluster: Cluster, inventory_row: Inventory, open_attempts: object) -> None:
        self.snapshot = schedulers[cluster.pk].reader.read(cluster)
        self.state = self.snapshot.state.copy()  # Copying applies pending changes, so that reading writes nothing.
        self._open_attempts, self._collected_at = open_attempts, inventory_row.collected_at
        has_ended_jobs = any(job.id not in self.snapshot.admitted_jobs for job in self.state.admitted)
        # Assumed pods and the pods of ended jobs expire with a later collection, even if no node has changed.
        self._expires = has_ended_jobs or bool(self.state.assumed_total)
        self._results, self._lock = LRUCache[Hashable, Any](_MAX_RESULTS), threading.Lock()

    def is_current(self, inventory_row: Inventory, open_attempts: object) -> bool:
        return (
            load_inventory_snapshot(inventory_row) is self.snapshot.inventory
            and open_attempts == self._open_attempts
            and not (self._expires and inventory_row.collected_at != self._collected_at)
        )

    @cachedmethod(lambda self: self._results, key=lambda self, key, compute: key, lock=lambda self: self._lock)
    def memoize(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        return compute()


class _SnapshotCache:
    """This process's latest snapshot of each cluster. Racing threads may each read a snapshot, which is harmless."""

    def __init__(self) -> None:
        self._by_cluster: dict[int, _CachedSnapshot] = {}

    def get(self, cluster: Cluster, inventory_row: Inventory) -> _CachedSnapshot:
        open_attempts = Attempt.objects.filter(cluster=cluster, ended_at=None).aggregate(Count("pk"), Max("pk"))
        cached = self._by_cluster.get(cluster.pk)
        if cached is None or not cached.is_current(inventory_row, open_attempts):
            cached = self._by_cluster[cluster.pk] = _CachedSnapshot(cluster, inventory_row, open_attempts)
        return cached


_snapshots = _SnapshotCache()


class Occupancy:
    """One cluster as it is now."""

    def __init__(self, cluster: Cluster) -> None:
        self.inventory_row = load_inventory(cluster)  # It is read first, so the nodes are at least as new as it says.
        self._cached = _snapshots.get(cluster, self.inventory_row)
        self.inventory = self._cached.snapshot.inventory
        self._state = copy(self._cached.state)
        self._state.now = timezone.now().timestamp()

    def memoize(self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Caches a result until the cluster changes, for all viewers."""
        result: Result = self._cached.memoize(key, compute)
        return result

    def measure_idle_devices(self, pool: Pool) -> IdleDevices:
        """Counts for nobody in particular: every open reservation applies, and nothing is kept for waiting jobs."""
        return measure_idle_devices(pool, self._state).reserving(self._reserved, now=self._reserved)

    @cached_property
    def _reserved(self) -> NodeSet:
        return self._state.index.named(find_reserved_nodes(self.inventory_row.cluster, self._state))

    def left(self, node: Node, resource: str) -> int:
        """Returns the amount that pods and admitted jobs leave, whether or not the node takes jobs."""
        return max(0, self._state.free.column(resource).values[self._state.index.position[node.name]])

    def assumed(self, node: Node, resource: str) -> int:
        """Returns the amount that admitted jobs take beyond what the inventory shows."""
        return node.free(resource) - self.left(node, resource)

    def find_pods(self, projects: Collection[int], *, user: int | None = None) -> dict[str, list[JobPod]]:
        """Returns the pods of these projects' jobs by node name. With `user`, only that user's jobs count."""
        found = defaultdict(list)
        for job in self._state.admitted:
            if job.owner.project in projects and user in (None, job.owner.user):
                for pod in job.pods:
                    found[pod.node].append(JobPod(job.id, pod.needs))
        return dict(found)

    def find_assumed_jobs(self, node: Node) -> set[int]:
        """Returns the jobs with assumed pods of which the inventory shows no pod on this node yet."""
        return {
            each.job
            for each in self._cached.snapshot.assumed
            if node.name not in self.inventory.counted_pods.get(attempt_key(each.job, each.attempt), {})
        }
