"""Named cases, each with the message that a researcher would read."""

import pytest

from jobs.messages import reason_message
from planning.cluster_state import MAX_UNBOUND_JOBS
from planning.free_resources import PodAssignment, split_counted_pods
from planning.quota import Charge, Limits, Usage
from planning.request import JobKind
from planning.snapshot import Taint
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
    node,
    pool,
    publish,
    request,
)

EXAMPLE = pool(node("a", 8, free=5), node("b", 7, free=3))
IDLE = pool(node("a"), node("b"), node("c"))


def using(owner, devices, cpu=0):
    usage = Usage()
    usage.add(owner, "T", Charge(devices * 1000, cpu * 1000, 0))
    return usage


CASES = {
    "fits": (request(5), cluster_state(EXAMPLE), "starts_now", {}),
    "two nodes fit": (request(2, 2), cluster_state(EXAMPLE), "starts_now", {}),
    "one too many": (
        request(6),
        cluster_state(EXAMPLE),
        "will_queue",
        {"devices_busy": "No suitable node has 6 GPUs free. The most on one is 5."},
    ),
    "second node short": (
        request(4, 2),
        cluster_state(EXAMPLE),
        "will_queue",
        {"devices_busy": "Only 1 of the 2 nodes needed has 4 GPUs free."},
    ),
    "devices stranded without CPU": (
        request(1, cpu=8000),
        cluster_state(pool(node("a", busy_cpu=62))),
        "will_queue",
        {"cpu_or_memory_busy": "The job needs 8 CPUs on a node. 1 otherwise suitable node has 2 CPUs free."},
    ),
    "no pod slot": (
        request(1),
        cluster_state(pool(node("a", pods=1))),
        "will_queue",
        {"cpu_or_memory_busy": "1 otherwise suitable node runs as many pods as it may."},
    ),
    "closed nodes": (
        request(8),
        cluster_state(pool(node("a", cordoned=True), node("b", healthy=7), node("c", taints=(Taint("repair"),)))),
        "will_queue",
        {
            "nodes_unavailable": "3 nodes that could run the job are unavailable: "
            "1 cordoned, 1 tainted, 1 with unhealthy devices."
        },
    ),
    "taints that do not block": (
        request(8),
        cluster_state(pool(node("a", taints=(Taint(DEVICE, "present"), Taint("slow", effect="PreferNoSchedule"))))),
        "starts_now",
        {},
    ),
    "own quota in use": (
        request(2, quota=4),
        cluster_state(IDLE, usage=using(ME, 3)),
        "will_queue",
        {"quota_in_use": "Your other jobs hold 3 GPUs of your quota of 4 GPUs, and this one needs 2 GPUs."},
    ),
    "project quota in use": (
        request(2, quota=4),
        cluster_state(IDLE, usage=using(TEAMMATE, 63)),
        "will_queue",
        {"quota_in_use": "The project's jobs hold 63 GPUs of its limit of 64 GPUs, and this one needs 2 GPUs."},
    ),
    "no devices asked of an overdrawn quota": (
        request(0, quota=1),
        cluster_state(IDLE, usage=using(ME, 8)),
        "starts_now",
        {},
    ),
    "running jobs capped": (
        request(0, limits=Limits(8, 8, jobs=1)),
        cluster_state(IDLE, usage=using(TEAMMATE, 0)),
        "will_queue",
        {"quota_in_use": "The project has reached its limit of 1 running job."},
    ),
    "over a memory cap": (
        request(0, limits=Limits(8, 8, memory=8 * GIB), memory=9 * GIB),
        cluster_state(IDLE),
        "refused",
        {"over_quota": "The job asks for 9 GiB of memory, more than the project's limit of 8 GiB of memory."},
    ),
    "quota comes before size": (
        request(9, quota=5),
        cluster_state(EXAMPLE),
        "refused",
        {"over_quota": "The job asks for 9 GPUs, more than your quota of 5 GPUs."},
    ),
    "three chips": (
        request(3),
        cluster_state(pool(node("a"), kind="npu")),
        "refused",
        {"size_not_offered": "A regular job cannot take 3 NPUs. On offer: 0, 1, 2, 4, 8."},
    ),
    "distributed is hidden": (
        request(4, 2, quota=8),
        cluster_state(pool(node("a"), node("b"), rule="whole-node")),
        "refused",
        {"size_not_offered": "Distributed jobs need a quota of at least 9 GPUs; yours is 8."},
    ),
    "more CPUs than any node": (
        request(1, cpu=73000),
        cluster_state(pool(node("a", cpu=72))),
        "refused",
        {"never_fits": "No node of this type has 73 CPUs. The largest has 72 CPUs."},
    ),
    "more whole nodes than exist": (
        request(8, 2),
        cluster_state(pool(*EXAMPLE.nodes, rule="whole-node")),
        "refused",
        {"never_fits": "The job needs 2 nodes with 8 GPUs each, and this type has only 1."},
    ),
    "locked out by a waiting PodGroup": (
        request(2, 3),
        cluster_state(pool(node("a", free=6), node("b"), node("c")), waiting={DEVICE: 24}),
        "will_queue",
        {"jobs_ahead": "1 job from outside Berth waits in Volcano, which lets no more in until it has room."},
    ),
    "small enough to pass that PodGroup": (
        request(2),
        cluster_state(pool(node("a", free=6), node("b"), node("c")), waiting={DEVICE: 24}),
        "starts_now",
        {},
    ),
    "Volcano is behind": (
        request(1),
        cluster_state(IDLE, unbound_jobs=MAX_UNBOUND_JOBS),
        "will_queue",
        {"jobs_ahead": "Volcano has yet to place 500 admitted jobs. More follow as it catches up."},
    ),
    "stale": (
        request(1),
        cluster_state(IDLE, stale=True),
        "unknown",
        {"inventory_stale": "Berth has no recent data from the cluster. Jobs are accepted, and wait until it answers."},
    ),
}


@pytest.mark.parametrize(("asked", "state", "verdict", "reasons"), CASES.values(), ids=CASES)
def test_verdict_and_reasons(asked, state, verdict, reasons):
    decision = decide(asked, state)
    assert (decision.verdict, {each.code: reason_message(each) for each in decision.reasons}) == (verdict, reasons)


def test_the_fullest_node_that_fits_is_chosen():
    nodes = pool(node("empty"), node("half", free=4), node("nearly-full", free=1))
    assert [pod.node for pod in decide(request(2), cluster_state(nodes)).placement.pods] == ["half"]


def test_smaller_jobs_pass_one_that_other_peoples_pods_block():
    plan = make_plan(cluster_state(EXAMPLE), [request(8), request(5), request(5), request(3)])
    assert [bool(decision.placement) for decision in by_id(plan)] == [False, True, False, True]


def test_a_forecast_counts_the_jobs_ahead_of_it():
    plan = make_plan(cluster_state(EXAMPLE), [request(5)])
    assert [reason.code for reason in publish(plan).decide(request(4)).reasons] == ["jobs_ahead", "devices_busy"]


@pytest.mark.parametrize(
    ("asked", "offered"), [(request(7), ("regular", 1, 5)), (request(4, 2), ("regular", 1, 5)), (request(1), None)]
)
def test_the_alternative_is_the_largest_smaller_size_that_starts(asked, offered):
    alternatives = make_forecast(asked, make_plan(cluster_state(EXAMPLE), [])).alternatives
    sizes = [(JobKind(each.kind), each.nodes, each.devices_per_node) for each in alternatives]
    assert sizes[:1] == ([offered] if offered else [])


@pytest.mark.parametrize(
    ("counted", "left"),
    [({}, "ab"), ({"a": 1}, "b"), ({"a": 1, "b": 1}, ""), ({"elsewhere": 1}, "a"), ({"b": 1, "elsewhere": 1}, "")],
)
def test_a_pod_is_assumed_until_the_snapshot_counts_it(counted, left):
    _, missing = split_counted_pods([PodAssignment("a", {}), PodAssignment("b", {})], counted)
    assert "".join(pod.node for pod in missing) == left


@pytest.mark.parametrize("asked", [request(3), request(1, 5, kind=JobKind.REGULAR), request(0, 2)])
def test_a_size_that_no_cluster_would_offer_is_refused_even_when_stale(asked):
    assert decide(asked, cluster_state(pool(node("a"), kind="npu"), stale=True)).reasons[0].code == "size_not_offered"


def test_a_start_that_rests_on_volcanos_queue_shares_carries_a_note():
    plan = make_plan(
        cluster_state(pool(node("a", free=0), node("b", free=4), node("c", free=6)), waiting={DEVICE: 8}), []
    )
    assert [[note.code for note in make_forecast(request(count), plan).notes] for count in (2, 4)] == [
        [],
        ["queues_contend"],
    ]


def test_a_generous_device_limit_does_not_shrink_the_defaults_to_nothing():
    capped = Limits(1000, 1000, cpu=8000, memory=32 * GIB)
    answer = make_forecast(request(1, limits=capped), make_plan(cluster_state(IDLE), []))
    assert (answer.cpu, answer.memory) == (1000, 4 * GIB)
