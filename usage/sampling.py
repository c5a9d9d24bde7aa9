"""The duty that records, once a minute, how a cluster is used."""

from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Count, Q
from django.utils import timezone

from jobs.codes import State
from jobs.models import Attempt, Job
from planning.snapshot import Card, Node, Pool
from resources.models import Cluster
from usage.cluster_map.devices import compute_default_needs, compute_node_state
from usage.cluster_map.occupancy import Occupancy
from usage.models import Sampler
from usage.rollups import Sums, add_to, rollups_add, rollups_prune
from usage.selectors import idle_nodes_update, longest_hold_update
from usage.services import device_use_prune, device_use_record

COMMIT_LAG = timedelta(seconds=30)  # A row's time is set before its transaction commits.


def sample(cluster: Cluster) -> None:
    now = timezone.now()
    previous = Sampler.objects.get_or_create(cluster=cluster)[0].sampled_at
    if previous is None or previous.timestamp() // 60 < now.timestamp() // 60:
        _sample_nodes(cluster, previous, now)
        longest_hold_update(cluster=cluster, now=now)
        device_use_prune(now=now)
    device_use_record(cluster=cluster, now=now)


def _sample_nodes(cluster: Cluster, previous: datetime | None, now: datetime) -> None:
    occupancy = Occupancy(cluster, ())
    if occupancy.inventory_row.stale:
        return  # An unreachable cluster leaves a gap; it is not an idle one.
    by_type = measure(cluster, occupancy, admitted=((previous or now) - COMMIT_LAG, now - COMMIT_LAG))
    with transaction.atomic():
        if Sampler.objects.filter(cluster=cluster, sampled_at=previous).update(sampled_at=now):
            rollups_add(cluster=cluster, at=now, by_type=by_type)
            rollups_prune(cluster=cluster, now=now)
            idle_nodes_update(cluster=cluster, occupancy=occupancy, previous=previous, now=now)


# One look at a cluster: for each device type, what is held, what lies idle in pieces, and who waits.


def measure(cluster: Cluster, occupancy: Occupancy, *, admitted: tuple[datetime, datetime]) -> dict[int, Sums]:
    """By device type's id. It counts the waits that ended within `admitted`."""
    inventory = occupancy.inventory
    found = {
        inventory.types[name].pk: _measure_devices(pool, occupancy)
        for name, pool in inventory.snapshot.pools.items()
        if pool.nodes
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


def _measure_devices(pool: Pool, occupancy: Occupancy) -> Sums:
    sums, needs = Sums(samples=1), compute_default_needs(pool)
    for node in pool.nodes if pool.resource else ():
        state = compute_node_state(node, pool, needs, occupancy, ())
        devices = state.devices
        taken = devices.mine + devices.others
        held = min(taken, _sum_card_fullness(node)) if pool.card_memory and node.cards else taken
        sums.capacity += devices.total
        sums.held += held
        sums.stranded += devices.stranded
        if not state.unschedulable:
            sums.fragmented += devices.stranded + (devices.free if taken else 0) + taken - held
    return sums


def _sum_card_fullness(node: Node) -> float:
    if node.totals:
        return _fullness(node.totals) * len(node.cards)
    return sum(_fullness(card) for card in node.cards if card.healthy)


def _fullness(card: Card) -> float:
    return min(1.0, max(card.used_cores / max(1, card.cores), card.used_memory / max(1, card.memory)))
