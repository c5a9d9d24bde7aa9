"""Checks the verdicts that users get against a search of every choice of nodes, with the rules written out again."""

from collections import Counter
from dataclasses import replace
from itertools import combinations, product

from hypothesis import given, settings
from hypothesis import strategies as st

from jobs.messages import reason_message
from planning.forecast import list_choices
from planning.quota import Limits
from planning.request import Constraints, JobKind, ParameterServers, Request, worker_needs
from planning.snapshot import DeviceKind, Node, Pool, Rule, Taint
from tests.planning.builders import (
    DEVICE,
    GIB,
    ME,
    TEAMMATE,
    by_id,
    cluster_state,
    decide,
    make_forecast,
    make_plan,
    publish,
)

thorough = settings(max_examples=150, deadline=None, derandomize=True, database=None)


def mostly(usual, *others):
    return st.sampled_from([usual] * 5 + list(others))


@st.composite
def nodes(draw, name):
    devices = draw(mostly(8, 1, 2, 4, 7, 16))
    size = {DEVICE: devices, "cpu": draw(mostly(16, 4)) * 1000, "memory": draw(mostly(64, 8)) * GIB, "pods": 4}
    requested = {resource: draw(st.one_of(st.just(0), st.integers(0, amount))) for resource, amount in size.items()}
    return Node(
        name,
        capacity=size,
        allocatable=size | {DEVICE: devices - draw(mostly(0, 1))},
        requested=requested,
        taints=draw(mostly((), (Taint("repair"),), (Taint(DEVICE),), (Taint("slow", effect="PreferNoSchedule"),))),
        labels=draw(st.sampled_from([{"rack": "1"}, {"rack": "1"}, {"rack": "2"}, {}])),
        ready=draw(mostly(True, False)),
        cordoned=draw(mostly(False, True)),
    )


@st.composite
def pools(draw):
    members = tuple(draw(nodes(f"n{index}")) for index in range(draw(mostly(4, 0, 1, 2, 3, 5))))
    kind, rule = draw(st.sampled_from([DeviceKind.GPU, DeviceKind.NPU])), draw(st.sampled_from(Rule))
    return Pool("T", kind, DEVICE, rule, members)


@st.composite
def requests(draw, limits=None):
    kind = draw(st.sampled_from(JobKind))
    return Request(
        owner=draw(st.sampled_from([ME, TEAMMATE])),
        limits=limits or Limits(draw(mostly(32, 0, 5, 8, 9, 15, 16)), draw(mostly(64, 12))),
        device_type="T",
        kind=kind,
        nodes=draw(mostly(1, 2) if kind == JobKind.REGULAR else st.integers(1, 4)),
        devices_per_node=draw(st.sampled_from([0, 1, 1, 2, 2, 3, 4, 8, 8, 16])),
        cpu=draw(mostly(2, 5, 17)) * 1000,
        memory=draw(mostly(4, 9, 65)) * GIB,
    )


def is_offered(request, pool):
    m, n, d = request.limits.devices, request.nodes, request.devices_per_node
    capacities = sorted((node.capacity[DEVICE] for node in pool.nodes), reverse=True)
    c, power_of_two, npu = max(capacities, default=0), d in (1, 2, 4, 8, 16), pool.kind == "npu"
    if request.kind == "regular":
        return n == 1 and d <= min(m, c) and (d == 0 or power_of_two or not npu)
    if pool.rule == "whole-node":
        return c > 0 and (m >= 16 if npu else m > c) and d == c and n <= m // c
    return n <= len(capacities) and n * d <= m and (d == c if npu else power_of_two and d <= capacities[n - 1])


def needs_of(request):
    return {DEVICE: request.devices_per_node, "cpu": request.cpu, "memory": request.memory, "pods": 1}


def fits_if_empty(node, needs):
    return all((node.capacity if name == DEVICE else node.allocatable)[name] >= need for name, need in needs.items())


def fits_now(node, needs):
    blocked = any(taint.key == "repair" for taint in node.taints) or node.cordoned or not node.ready
    room = all(node.requested[name] + need <= node.allocatable[name] for name, need in needs.items() if need)
    return room and not blocked


def is_surcharged_beyond_quota(request, pool):
    devices = sum(node.capacity[DEVICE] for node in pool.nodes)
    for name, least in (("cpu", 4000), ("memory", 32 * GIB)):
        one_device = max(least, 1.5 * sum(node.allocatable[name] for node in pool.nodes) / devices)
        if request.nodes * needs_of(request)[name] / one_device - 0.5 >= request.limits.devices + 0.01:
            return True
    return False


def search(request, pool):
    def some_choice(fits):
        return any(
            all(fits(node, needs_of(request)) for node in each) for each in combinations(pool.nodes, request.nodes)
        )

    if request.devices > request.limits.devices:
        return "refused", "over_quota"
    if not is_offered(request, pool):
        return "refused", "size_not_offered"
    if not some_choice(fits_if_empty):
        return "refused", "never_fits"
    if is_surcharged_beyond_quota(request, pool):
        return "refused", "over_quota"
    return ("starts_now" if some_choice(fits_now) else "will_queue"), None


@thorough
@given(pools(), requests())
def test_the_verdict_is_what_a_full_search_finds(pool, request):
    for kind, nodes, count in product(JobKind, range(1, 6), (0, 1, 2, 3, 4, 7, 8, 16)):
        check_verdict(replace(request, kind=kind, nodes=nodes, devices_per_node=count), pool)


def check_verdict(request, pool):
    decision = decide(request, cluster_state(pool))
    refusal = decision.reasons[0].code if decision.verdict == "refused" else None
    assert (decision.verdict, refusal) == search(request, pool)
    assert bool(decision.reasons) == (decision.verdict != "starts_now")
    assert all(reason_message(reason).endswith(".") for reason in decision.reasons)


@thorough
@given(pools(), requests())
def test_choices_list_exactly_the_offered_sizes_with_their_verdicts(pool, request):
    choices = list_choices(request, publish(make_plan(cluster_state(pool), [])))

    def verdicts(kind, count, node_counts):
        sizes = [replace(request, kind=kind, nodes=nodes, devices_per_node=count) for nodes in node_counts]
        return [search(size, pool)[0] for size in sizes if is_offered(size, pool)]

    regular = {count: found[0] for count in range(17) if (found := verdicts(JobKind.REGULAR, count, [1]))}
    assert {choice.devices: choice.verdict for choice in choices.regular} == regular
    distributed = {
        count: (len(found), len(found) - found.count("refused"), found.count("starts_now"))
        for count in range(17)
        if (found := verdicts(JobKind.DISTRIBUTED, count, range(1, 33)))
    }
    listed = {s.devices_per_node: (s.max_nodes, s.max_nodes_that_fit, s.max_nodes_now) for s in choices.distributed}
    assert listed == distributed


@thorough
@given(pools(), st.lists(requests(Limits(16, 24, cpu=20_000, jobs=6)), max_size=12))
def test_a_cycle_overcommits_no_node_and_no_quota_and_leaves_nothing_that_fits(pool, queue):
    plan = make_plan(cluster_state(pool), queue)
    started = [(job, each.placement) for job, each in zip(queue, by_id(plan), strict=True) if each.placement]
    taken = {node.name: Counter() for node in pool.nodes}
    for job, placement in started:
        assert len({pod.node for pod in placement.pods}) == job.nodes
        for pod in placement.pods:
            taken[pod.node].update(needs_of(job))
    assert all(fits_now(node, taken[node.name]) for node in pool.nodes if taken[node.name])
    assert all(sum(job.devices for job, _ in started if job.owner == owner) <= 16 for owner in (ME, TEAMMATE))
    assert sum(job.devices for job, _ in started) <= 24
    assert sum(job.cpu * job.nodes for job, _ in started) <= 20_000
    assert len(started) <= 6
    # A job that waits for `jobs_ahead` may fit, but what it needs is reserved.
    waiting = [
        job for job, it in plan.decisions if not it.placement and all(r.code != "jobs_ahead" for r in it.reasons)
    ]
    assert not any(decide(job, plan.after.cluster).placement for job in waiting)


@thorough
@given(pools(), requests())
def test_every_alternative_starts(pool, request):
    for alternative in make_forecast(request, make_plan(cluster_state(pool), [])).alternatives:
        assert search(alternative, pool)[0] == "starts_now"


@thorough
@given(pools(), requests())
def test_default_cpu_and_memory_fit_every_empty_node_that_has_the_devices(pool, request):
    needs = worker_needs(replace(request, cpu=None, memory=None), pool)
    assert all(fits_if_empty(node, needs) for node in pool.nodes if node.capacity[DEVICE] >= request.devices_per_node)


constraints = st.builds(
    Constraints,
    labels=mostly(frozenset(), frozenset({("rack", "1")})),
    avoided=mostly(frozenset(), frozenset({"n0"})),
    topology=st.sampled_from(["", "rack"]),
)


@thorough
@given(pools(), requests(), constraints, st.sampled_from([1, 8, 15]))
def test_constraints_and_parameter_servers_against_a_full_search(pool, request, wishes, server_cpus):
    pool = replace(pool, kind=DeviceKind.GPU, rule=Rule.FLEXIBLE)
    server = Counter(cpu=server_cpus * 1000, memory=GIB, pods=1)
    allowed = [node for node in pool.nodes if node.name not in wishes.avoided and wishes.labels <= node.labels.items()]

    def works(job, workers, servers, fits):
        load = {node: Counter() for node in (*workers, *servers)}
        for node, needs in [*((each, needs_of(job)) for each in workers), *((each, server) for each in servers)]:
            load[node].update(needs)
        racks = {node.labels.get("rack") for node in load}
        together = not wishes.topology or len(workers) + len(servers) == 1 or (len(racks) == 1 and None not in racks)
        return together and all(fits(node, needs) for node, needs in load.items())

    for nodes, servers in product(range(1, len(pool.nodes) + 1), range(3)):
        size = {"kind": JobKind.DISTRIBUTED, "nodes": nodes, "devices_per_node": 1, "limits": Limits(64, 64)}
        job = replace(request, **size, constraints=wishes, servers=ParameterServers(servers, server["cpu"], GIB))
        ways = list(product(combinations(allowed, nodes), combinations(allowed, servers)))
        ever, now = (any(works(job, *way, fits) for way in ways) for fits in (fits_if_empty, fits_now))
        decision = decide(job, cluster_state(pool))
        assert decision.verdict == ("starts_now" if now else "will_queue" if ever else "refused")
        assert all(reason_message(reason).endswith(".") for reason in decision.reasons)
        if now:
            by_name = {node.name: node for node in allowed}
            plan = [
                [by_name[pod.node] for pod in decision.placement.pods if pod.role == role] for role in ("worker", "ps")
            ]
            assert [len(set(hosts)) for hosts in plan] == [nodes, servers]
            assert works(job, *plan, fits_now)
