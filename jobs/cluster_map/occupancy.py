"""Who takes what on a cluster's nodes. The only part of the map that knows how admitted jobs are counted."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from django.db.models import Q

from jobs.models import Attempt
from jobs.standing import read_standing
from planning.cluster import PODS, Amounts, Closure, Node, Pool
from planning.room import Hold, Role, holds_not_counted
from reservations.bookings import reserved_nodes
from resources.models import Cluster
from resources.snapshot import inventory_of


@dataclass(frozen=True, slots=True)
class Claim:
    """One pod of a job. While it is `held`, the node is promised to it but the inventory does not show it there."""

    job_id: int
    needs: Amounts
    held: bool


class Occupancy:
    def __init__(self, cluster: Cluster, projects: Collection[int]) -> None:
        self.inventory = inventory_of(cluster)  # First, so that the age never flatters the nodes.
        standing = read_standing(cluster)
        self.picture = standing.picture
        self._ledger = standing.ledger
        self._reserved = reserved_nodes(cluster, standing.ledger, projects)

    def closure(self, node: Node, pool: Pool) -> Closure | None:
        """Why the node takes none of these projects' jobs."""
        return node.closure(pool.tolerated) or (Closure.RESERVED if node.name in self._reserved else None)

    def left(self, node: Node, resource: str) -> int:
        """What pods and admitted jobs leave, whether or not the node takes jobs."""
        return max(0, self._ledger.room.free(resource).values[self._ledger.index.position[node.name]])

    def held(self, node: Node, resource: str) -> int:
        return node.free(resource) - self.left(node, resource)

    def claims(self, whose: Q, *, touching: str = "") -> dict[str, list[Claim]]:
        """By node name, for the attempts that `whose` picks. `touching` skips those with nothing on that node."""
        current = Q(ended_at=None)
        if self.inventory.collected_at:  # Until the next reading, the pods of a job that just ended are still its own.
            current |= Q(ended_at__gte=self.inventory.collected_at)
        attempts = Attempt.objects.filter(whose, current, cluster_id=self.inventory.cluster_id).order_by()
        nodes = {node.name: node for node in self.picture.snapshot.nodes}
        found = defaultdict(list)
        for attempt in attempts.only("job_id", "number", "holds", "workers", "ended_at"):
            counted = self.picture.counted_pods.get(attempt.key, {})
            if touching and touching not in counted and all(hold["node"] != touching for hold in attempt.holds):
                continue
            planned = [Hold(**hold) for hold in attempt.holds]
            for name, needs in _counted_pods(attempt, planned, counted):
                found[name].append(Claim(attempt.job_id, needs, held=False))
            for hold in () if attempt.ended_at else holds_not_counted(planned, counted):
                # A pod that has ended is not counted either, but nothing is held for it.
                if hold.node in nodes and self.held(nodes[hold.node], PODS):
                    found[hold.node].append(Claim(attempt.job_id, hold.needs, held=True))
        return dict(found)


def _counted_pods(attempt: Attempt, planned: list[Hold], counted: Amounts) -> Iterator[tuple[str, Amounts]]:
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
