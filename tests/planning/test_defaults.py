"""The CPU and memory of jobs that ask for none."""

import random
from dataclasses import replace

import pytest

from planning.cluster_state import ClusterState
from planning.cycle_state import CycleContext, CycleState
from planning.limit_rules import Ceiling, ClusterLimits, LimitKind, ProjectLimits
from planning.quota import Charge, Limits, Usage
from planning.request import ParameterServers
from planning.snapshot import DeviceKind, Node, Snapshot
from tests.planning.builders import (
    DEVICE,
    GIB,
    ME,
    by_id,
    cluster_state,
    decide,
    make_forecast,
    make_plan,
    pool,
    request,
)


def large(name="a", devices=8, *, cpu=192, memory=2000, taken=(0, 0), daemons=(0, 0), busy=0):
    size = {DEVICE: devices, "cpu": cpu * 1000, "memory": memory * GIB, "pods": 110}
    of_daemons = {"cpu": daemons[0] * 1000, "memory": daemons[1] * GIB}
    requested = {DEVICE: busy, "cpu": (taken[0] + daemons[0]) * 1000, "memory": (taken[1] + daemons[1]) * GIB}
    return Node(name, size, size, requested, daemons=of_daemons)


def amounts(decision):
    """Returns the CPUs and the GiB of the workers, which must all have the same."""
    workers = [pod.needs for pod in decision.placement.pods if pod.role == "worker"]
    (found,) = {(needs["cpu"] / 1000, needs["memory"] / GIB) for needs in workers}
    return found


def gets(job, *nodes, **of_type):
    return amounts(decide(job, cluster_state(replace(pool(*nodes), **of_type))))


def run_all(jobs, state):
    return by_id(make_plan(state, [replace(job, id=id, waiting_since=id) for id, job in enumerate(jobs)]))


@pytest.mark.parametrize(
    ("job", "nodes", "expected"),
    [
        (request(8), [large()], (190, 1992)),
        (request(1), [large()], (23, 249)),
        (request(0), [large()], (1, 4)),
        (request(1), [large(daemons=(30, 392))], (20, 200)),
        (request(1), [large(taken=(30, 392))], (23, 249)),
        (request(8), [large(taken=(100, 1000))], (90, 992)),
        (request(8), [large(taken=(160, 1744))], (32, 256)),
        (request(1), [large(taken=(150, 0))], (12, 249)),  # The other 7 devices keep 4 CPUs each.
        (request(8, cpu=16_000), [large()], (16, 1992)),
        (request(8, grows=False), [large()], (32, 256)),
        (request(8, shared_memory=500 * GIB, grows=False), [large()], (32, 500)),
        (request(8, 2), [large(), large("b", cpu=96, memory=1000)], (94, 992)),
        (request(8, 2), [large(), large("b", taken=(100, 0))], (90, 1992)),
        (request(8, servers=ParameterServers(1, cpu=20_000)), [large()], (170, 1988)),
    ],
)
def test_omitted_amounts_grow_towards_the_devices_share(job, nodes, expected):
    assert gets(job, *nodes) == expected


def test_a_type_sets_the_amounts():
    assert gets(request(8), large(), default_amounts={"cpu": 24_000, "memory": 8 * GIB}) == (192, 64)
    assert gets(request(1), large(), default_amounts={"cpu": 10**6}) == (192 - 7 * 4, 249)
    cpu_only = {"kind": DeviceKind.CPU, "resource": ""}
    assert gets(request(0), large(devices=0), **cpu_only) == (1, 4)
    assert gets(request(0), large(devices=0), default_amounts={"cpu": 8000}, **cpu_only) == (8, 4)


def test_the_default_is_never_surcharged():
    nodes = [large(devices=1), *(large(f"b{number}", cpu=64, memory=512, busy=8) for number in range(4))]
    decision = decide(request(1, quota=1), cluster_state(pool(*nodes)))
    assert amounts(decision) == (20, 183)
    assert decision.placement.charge.weight == 1000


def test_a_cap_is_divided_among_all_the_projects_devices():
    assert gets(request(4, limits=Limits(8, 8, cpu=80_000)), large())[0] == 40
    assert gets(request(4, limits=Limits(8, 8, cpu=80_000, other_devices=8)), large())[0] == 20


def test_a_namespaces_quota_is_divided_too():
    ceiling = Ceiling("key", LimitKind.RESOURCE_QUOTA, "ns", "site", "requests.cpu", 80_000, 80_000)
    limits = ClusterLimits({ME.project: ProjectLimits((ceiling,))})
    assert gets(request(4), large(), limits=limits) == (40, 996)


def test_a_job_takes_what_is_left_of_a_cap_and_does_not_wait():
    usage = Usage()
    usage.add(ME, "other", Charge(0, 53_000, 0))
    state = cluster_state(pool(large()), usage=usage)
    assert amounts(decide(request(4, limits=Limits(8, 8, cpu=80_000)), state)) == (27, 996)


def test_a_node_with_two_kinds_of_devices_is_divided_among_both():
    size = {**large(devices=4).capacity, "example.com/slice": 4}
    whole = pool(Node("a", size, size))
    pools = {"T": whole, "S": replace(whole, name="S", resource="example.com/slice")}
    both = run_all([request(4), replace(request(4), device_type="S")], ClusterState(Snapshot(whole.nodes, pools)))
    assert [amounts(each) for each in both] == [(95, 996)] * 2


def test_of_equally_full_nodes_the_one_with_the_full_share_is_chosen():
    assert gets(request(8), large(taken=(100, 0)), large("b")) == (190, 1992)


def test_the_commit_gives_no_more_than_was_planned():
    planned = decide(request(8), cluster_state(pool(large(taken=(100, 0))))).placement.pods
    for taken, cpus in ((0, 90), (100, 90), (140, 50)):
        state = cluster_state(pool(large(taken=(taken, 0))))
        assert amounts(CycleState(state, CycleContext(state)).decide(request(8), planned)) == (cpus, 1992)


def test_the_forecast_of_a_waiting_job_gives_both_bounds():
    waits = make_forecast(request(8), make_plan(cluster_state(pool(large(busy=1), large("b", 1)))))
    assert (waits.least_cpu, waits.cpu, waits.least_memory, waits.memory) == (32_000, 190_000, 256 * GIB, 1992 * GIB)
    starts = make_forecast(request(8), make_plan(cluster_state(pool(large(taken=(100, 0))))))
    assert (starts.least_cpu, starts.cpu) == (None, 90_000)


@pytest.mark.parametrize("seed", range(20))
def test_growing_keeps_no_other_default_job_from_starting_on_the_node(seed):
    draw = random.Random(seed)
    node = large(cpu=draw.choice([48, 96, 192]), taken=(draw.randint(0, 40), draw.randint(0, 1900)))
    jobs, state = [request(draw.choice([1, 1, 2, 4])) for _ in range(8)], cluster_state(pool(node))
    grown, least = (run_all([replace(job, grows=grows) for job in jobs], state) for grows in (True, False))
    assert [each.verdict for each in grown] == [each.verdict for each in least]
