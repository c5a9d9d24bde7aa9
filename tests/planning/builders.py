from planning.cluster_state import ClusterState
from planning.quota import Limits, Owner
from planning.request import JobKind, Request
from planning.snapshot import DeviceKind, Node, Pool, Rule, Snapshot

DEVICE = "example.com/device"
ME, TEAMMATE = Owner(project=1, user=1), Owner(project=1, user=2)
GIB = 2**30


def node(name, devices=8, *, free=None, healthy=None, cpu=64, busy_cpu=0, pods=110, **state):
    size = {DEVICE: devices, "cpu": cpu * 1000, "memory": 256 * GIB, "pods": pods}
    allocatable = size | ({} if healthy is None else {DEVICE: healthy})
    requested = {DEVICE: 0 if free is None else devices - free, "cpu": busy_cpu * 1000, "pods": 1}
    return Node(name, size, allocatable, requested, **state)


def pool(*nodes, kind="gpu", rule="flexible"):
    return Pool("T", DeviceKind(kind), DEVICE, Rule(rule), nodes)


def ledger(of, *, waiting=None, **options):
    return ClusterState(Snapshot(of.nodes, {"T": of}, int(bool(waiting)), waiting or {}), **options)


def request(devices, nodes=1, *, quota=64, owner=ME, limits=None, kind=None, **amounts):
    kind = kind or (JobKind.DISTRIBUTED if nodes > 1 else JobKind.REGULAR)
    return Request(owner, limits or Limits(quota, 64), "T", kind, nodes, devices, **amounts)
