import msgspec

from planning.cluster_state import ClusterState, all_pods
from planning.cycle import plan_cycle
from planning.cycle_state import CycleContext
from planning.estimator import SimulatedSchedule, StartEstimator
from planning.forecast import forecast
from planning.published import PlanSummary, PlanView, summarize
from planning.quota import Limits, Owner
from planning.request import JobKind, Request
from planning.simulation import Simulation
from planning.snapshot import DeviceKind, Node, Pool, Rule, Snapshot

DEVICE = "example.com/device"
ME, TEAMMATE, OUTSIDER = Owner(project=1, user=1), Owner(project=1, user=2), Owner(project=2, user=3)
GIB = 2**30


def node(name, devices=8, *, free=None, healthy=None, cpu=64, busy_cpu=0, pods=110, **state):
    size = {DEVICE: devices, "cpu": cpu * 1000, "memory": 256 * GIB, "pods": pods}
    allocatable = size | ({} if healthy is None else {DEVICE: healthy})
    requested = {DEVICE: 0 if free is None else devices - free, "cpu": busy_cpu * 1000, "pods": 1}
    return Node(name, size, allocatable, requested, **state)


def pool(*nodes, kind="gpu", rule="flexible"):
    return Pool("T", DeviceKind(kind), DEVICE, Rule(rule), nodes)


def cluster_state(of, *, waiting=None, **options):
    return ClusterState(Snapshot(of.nodes, {"T": of}, int(bool(waiting)), waiting or {}), **options)


def request(devices, nodes=1, *, quota=64, owner=ME, limits=None, kind=None, **amounts):
    kind = kind or (JobKind.DISTRIBUTED if nodes > 1 else JobKind.REGULAR)
    return Request(owner, limits or Limits(quota, 64), "T", kind, nodes, devices, **amounts)


def make_plan(state, queue=(), rules=None):
    return plan_cycle(state, queue, CycleContext(state, rules))


def stored(content, shape):
    return msgspec.msgpack.decode(msgspec.msgpack.encode(content), type=shape)


def publish(plan, **uncounted):
    """Returns the view that a web process would have. By default the snapshot counts no admitted job's pods."""
    uncounted = uncounted or {"unreported": all_pods(plan.before.admitted)}
    summary = stored(summarize(plan, owners=[ME, TEAMMATE, OUTSIDER], **uncounted), PlanSummary)
    return PlanView(summary, plan.before.snapshot, now=plan.before.now, stale=plan.before.stale)


def make_estimator(plan, snapshot=None):
    return StartEstimator(stored(Simulation(plan).store(), SimulatedSchedule), snapshot or plan.before.snapshot)


def make_forecast(job, plan, **uncounted):
    return forecast(job, publish(plan, **uncounted), lambda: make_estimator(plan))


def decide(job, state):
    """Returns the decision that a user would be told while the queue is empty."""
    return publish(make_plan(state)).decide(job)


def by_id(plan):
    """Returns the plan's decisions in the order of the jobs' ids."""
    return [decision for _, decision in sorted(plan.decisions, key=lambda pair: pair[0].id)]
