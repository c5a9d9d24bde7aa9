"""One look at a cluster: for each device type, what is held, what lies idle in pieces, and who waits."""

from datetime import datetime

from django.db.models import Count, Q

from jobs.cluster_map.devices import default_needs, node_state
from jobs.cluster_map.occupancy import Occupancy
from jobs.codes import State
from jobs.models import Attempt, Job
from planning.snapshot import Card, Node, Pool
from resources.models import Cluster
from usage.rollups import Sums, add_to


def measure(cluster: Cluster, occupancy: Occupancy, *, admitted: tuple[datetime, datetime]) -> dict[int, Sums]:
    """By device type's id. It counts the waits that ended within `admitted`."""
    picture = occupancy.picture
    found = {
        picture.types[name].pk: _devices(pool, occupancy) for name, pool in picture.snapshot.pools.items() if pool.nodes
    }
    queued = Job.objects.filter(cluster=cluster, state=State.QUEUED, held=False, awaiting=False)
    for device_type_id, jobs in queued.values_list("device_type").annotate(Count("pk")):
        found.setdefault(device_type_id, Sums(samples=1)).queued_jobs = jobs

    after, until = admitted
    firsts = Attempt.objects.filter(
        Q(ended_at=None) | Q(ended_at__gt=after), number=1, admitted_at__gt=after, admitted_at__lte=until
    ).order_by()
    # The cluster is tested here: in the query, SQLite would pick that index and read the cluster's whole history.
    for where, device_type_id, began, ended in firsts.values_list(
        "cluster", "job__device_type", "job__waiting_since", "admitted_at"
    ):
        if where == cluster.pk:
            seconds = max(0.0, (ended - began).total_seconds())
            wait = Sums(admitted_jobs=1, waited_seconds=seconds, longest_wait_seconds=seconds)
            add_to(found.setdefault(device_type_id, Sums(samples=1)), wait)
    return found


def _devices(pool: Pool, occupancy: Occupancy) -> Sums:
    sums, needs = Sums(samples=1), default_needs(pool)
    for node in pool.nodes if pool.resource else ():
        state = node_state(node, pool, needs, occupancy, ())
        devices = state.devices
        taken = devices.mine + devices.others
        held = min(taken, _cards_held(node)) if pool.card_memory and node.cards else taken
        sums.capacity += devices.total
        sums.held += held
        sums.stranded += devices.stranded
        if not state.closure:
            sums.fragmented += devices.stranded + (devices.free if taken else 0) + taken - held
    return sums


def _cards_held(node: Node) -> float:
    if node.totals:
        return _fullness(node.totals) * len(node.cards)
    return sum(_fullness(card) for card in node.cards if card.healthy)


def _fullness(card: Card) -> float:
    return min(1.0, max(card.used_cores / max(1, card.cores), card.used_memory / max(1, card.memory)))
