"""A large inventory, stored without a cluster behind it."""

from random import Random

from django.utils import timezone

from kube.nodes import NodeState
from kube.store import ClusterListing
from resources.collector.poller import inventory_store
from tests.support.cluster_objects import GPU

ZONE, RACK = "topology.kubernetes.io/zone", "example.com/rack"


def store_fleet(cluster, count, *, pools=("T4",)):
    """Stores nodes of 8 cards in racks of 20 and zones of 1,000, in every state."""
    chance = Random(1)
    nodes = [_reading(index, pools[index // 20 % len(pools)], chance) for index in range(count)]
    inventory_store(cluster=cluster, listing=ClusterListing(nodes, 0, {}), began=timezone.now())


def _reading(index, pool, chance):
    name, used = f"node-{index}", chance.choice((0, 2, 4, 6, 8, 8, 8))
    size = {"cpu": 96_000, "memory": 2**40, "pods": 110, GPU: 8}
    features = {f"feature.node.kubernetes.io/cpu-cpuid.F{number}": "true" for number in range(30 + index % 2)}
    place = {ZONE: f"zone-{index // 1000}", RACK: f"rack-{index // 20}"}
    return NodeState(
        name=name,
        architecture="amd64",
        labels={"kubernetes.io/hostname": name, "gpuType": pool, **place, **features},
        taints=[],
        ready=chance.random() > 0.01,
        cordoned=chance.random() < 0.02,
        capacity=size,
        allocatable=size | {GPU: 7 if chance.random() < 0.03 else 8},
        requested={GPU: used, "cpu": 90_000 if chance.random() < 0.1 else used * 8000, "memory": used * 2**35},
    )
