"""Who takes what on a cluster's nodes. The only part of the map that knows how admitted jobs are counted."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeVar

from django.db.models import Count, Max, Q
from django.utils import timezone

from jobs.models import Attempt
from jobs.scheduler.snapshot import read_snapshot
from planning.free_resources import PodAssignment, Role, uncounted_pods
from planning.snapshot import PODS, Amounts, Node, Pool, UnschedulableReason
from reservations.selectors import find_reserved_nodes
from resources.models import Cluster, Inventory
from resources.snapshot import load_inventory, load_inventory_snapshot

_MOST_FACTS = 200  # Viewers can ask for any labels.

Result = TypeVar("Fact")


@dataclass(frozen=True, slots=True)
class JobPod:
    """One pod of a job. While it is `held`, the node is promised to it but the inventory does not show it there."""

    job_id: int
    needs: Amounts
    held: bool


class _Reading:
    """A cluster's standing, which is expensive to read, and what has been worked out from it."""

    def __init__(self, cluster: Cluster, inventory_row: Inventory, attempts: object) -> None:
        standing = read_snapshot(cluster)
        self.inventory = standing.inventory
        self.ledger = standing.state.copy()  # Copying settles its columns, so that threads can share them.
        self.facts: dict[Hashable, Any] = {}
        self._attempts, self._read_at = attempts, inventory_row.collected_at

    def holds_for(self, inventory_row: Inventory, attempts: object) -> bool:
        # A hold can also lapse because a later reading still lacks its pod.
        same_holds = attempts == self._attempts and (
            inventory_row.collected_at == self._read_at or not self.ledger.assumed_total
        )
        return load_inventory_snapshot(inventory_row) is self.inventory and same_holds


_readings: dict[int, _Reading] = {}


def _reading_of(cluster: Cluster, inventory_row: Inventory) -> _Reading:
    attempts = Attempt.objects.filter(cluster=cluster, ended_at=None).aggregate(Count("pk"), Max("pk"))
    known = _readings.get(cluster.pk)
    if known is None or not known.holds_for(inventory_row, attempts):
        known = _readings[cluster.pk] = _Reading(cluster, inventory_row, attempts)
    return known


class Occupancy:
    def __init__(self, cluster: Cluster, projects: Collection[int]) -> None:
        self.inventory_row = load_inventory(cluster)  # First, so that the age never flatters the nodes.
        reading = _reading_of(cluster, self.inventory_row)
        self.inventory, self._facts = reading.inventory, reading.facts
        self._ledger = copy(reading.ledger)
        self._ledger.now = timezone.now().timestamp()
        self._reserved = frozenset(find_reserved_nodes(cluster, self._ledger, projects))

    def remember(self, key: Hashable, work_out: Callable[[], Result]) -> Result:
        """Until the cluster changes, for all viewers to whom the same nodes are reserved."""
        fact: Result | None = self._facts.get((self._reserved, key))
        if fact is None:
            if len(self._facts) > _MOST_FACTS:
                self._facts.clear()
            fact = self._facts[self._reserved, key] = work_out()
        return fact

    def closure(self, node: Node, pool: Pool) -> UnschedulableReason | None:
        """Why the node takes none of these projects' jobs."""
        return node.unschedulable_reason(pool.tolerated) or (
            UnschedulableReason.RESERVED if node.name in self._reserved else None
        )

    def left(self, node: Node, resource: str) -> int:
        """What pods and admitted jobs leave, whether or not the node takes jobs."""
        return max(0, self._ledger.room.free(resource).values[self._ledger.index.position[node.name]])

    def held(self, node: Node, resource: str) -> int:
        return node.free(resource) - self.left(node, resource)

    def claims(self, whose: Q, *, touching: str = "") -> dict[str, list[JobPod]]:
        """By node name, for the attempts that `whose` picks. `touching` skips those with nothing on that node."""
        current = Q(ended_at=None)
        if (
            self.inventory_row.collected_at
        ):  # Until the next reading, the pods of a job that just ended are still its own.
            current |= Q(ended_at__gte=self.inventory_row.collected_at)
        attempts = Attempt.objects.filter(whose, current, cluster_id=self.inventory_row.cluster_id).order_by()
        index = self._ledger.index
        found = defaultdict(list)
        for attempt in attempts.only("job_id", "number", "assignments", "workers", "ended_at"):
            counted = self.inventory.counted_pods.get(attempt.key, {})
            if touching and touching not in counted and all(hold["node"] != touching for hold in attempt.assignments):
                continue
            planned = [PodAssignment(**hold) for hold in attempt.assignments]
            for name, needs in _counted_pods(attempt, planned, counted):
                found[name].append(JobPod(attempt.job_id, needs, held=False))
            for hold in () if attempt.ended_at else uncounted_pods(planned, counted):
                # A pod that has ended is not counted either, but nothing is held for it.
                if hold.node in index.position and self.held(index.nodes[index.position[hold.node]], PODS):
                    found[hold.node].append(JobPod(attempt.job_id, hold.needs, held=True))
        return dict(found)


def _counted_pods(attempt: Attempt, planned: list[PodAssignment], counted: Amounts) -> Iterator[tuple[str, Amounts]]:
    """The inventory knows how many pods are on a node. Their roles come from the tracker, else from the plan."""
    needs = {hold.role: hold.needs for hold in planned}
    seen = {(pod["node"], pod["role"]) for pod in attempt.workers if pod["phase"] in ("Pending", "Running")}
    expected = {(hold.node, hold.role) for hold in planned}
    for name, pods in counted.items():
        roles = [role for role in needs if (name, role) in seen] or [role for role in needs if (name, role) in expected]
        if len(roles) < pods:
            roles = sorted(needs, key=lambda role: role != Role.WORKER)
        for role in roles[:pods]:
            yield name, needs[role]
