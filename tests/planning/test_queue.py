"""Named cases of ordering, backfill, bin packing, preemption, start times and alternatives."""

from dataclasses import replace

import pytest

from planning.free_resources import PodAssignment
from planning.ordering import Ordering, PastUse, QueueRules, Use
from planning.quota import Charge, Limits
from planning.request import Constraints
from planning.runtimes import UNKNOWN, EstimateSource, History, PastRun
from planning.simulation import estimate_starts
from tests.planning.builders import (
    GIB,
    ME,
    OUTSIDER,
    TEAMMATE,
    by_id,
    cluster_state,
    decide,
    make_forecast,
    make_plan,
    node,
    pool,
    request,
)

NOW = 10_000


def running(nodes, *jobs):
    """Each job is (node, request, seconds since its start)."""
    state = cluster_state(pool(*nodes))
    for number, (name, job, age) in enumerate(jobs):
        state.advance(NOW - age)
        job = replace(job, id=-1 - number)
        state.admit(job, make_plan(state).after.decide(job, [PodAssignment(each, {}) for each in name]).placement)
    state.advance(NOW)
    return state


def numbered(*queue):
    return [replace(job, id=number) for number, job in enumerate(queue)]


def order(ordering, *queue, state=None, **rules):
    plan = make_plan(state or running([node("a", free=0)]), numbered(*queue), QueueRules(ordering, **rules))
    return [job.id for job, _ in plan.decisions]


def started(state, *queue, **rules):
    return [bool(each.placement) for each in by_id(make_plan(state, numbered(*queue), QueueRules(**rules)))]


def forecast_behind(state, job, *queue, **rules):
    return make_forecast(job, make_plan(state, numbered(*queue), QueueRules(**rules)))


def preemptible(devices, nodes=1):
    return request(devices, nodes, preemptible=True, grace=30, owner=OUTSIDER, cpu=1000)


def test_sjf_puts_the_shortest_first_and_an_unknown_run_at_a_day():
    limits = (2 * 86_400, None, 60, 600)
    assert order(Ordering.SJF, *(request(1, time_limit=limit) for limit in limits)) == [2, 3, 1, 0]


def test_hrn_lets_a_long_job_overtake_by_waiting():
    short = request(1, time_limit=100, waiting_since=NOW - 100)
    assert order(Ordering.HRN, request(1, time_limit=1000, waiting_since=NOW - 900), short) == [1, 0]
    assert order(Ordering.HRN, request(1, time_limit=1000, waiting_since=NOW - 1100), short) == [0, 1]


def test_priority_then_age_with_overdue_jobs_first_and_preemptible_jobs_last():
    queue = (replace(preemptible(1), priority=9), request(1), request(1, priority=5), request(1, priority=5))
    assert order(Ordering.PRIORITY, *queue) == [2, 3, 1, 0]
    overdue = request(1, priority=-1, waiting_since=NOW - 61)
    assert order(Ordering.PRIORITY, *queue, overdue, max_wait=60)[0] == 4


def test_fair_share_takes_turns_between_projects_by_weight_then_between_members():
    queue = [request(1, owner=owner) for owner in (ME, ME, TEAMMATE, OUTSIDER, OUTSIDER, OUTSIDER)]
    assert order(Ordering.FAIR_SHARE, *queue) == [0, 3, 2, 4, 1, 5]
    assert order(Ordering.FAIR_SHARE, *queue, weights={2: 3}) == [0, 3, 4, 5, 2, 1]


def test_fair_share_goes_by_the_dominant_resource_and_forgets():
    day = 86_400
    cpu_hog = Use.of_run(Charge(0, 60_000, 0), day, half_life=day)
    queue = (request(1), request(1, owner=OUTSIDER))

    def first(age):
        past = PastUse([(ME, "T", cpu_hog.aged(age, day)), (OUTSIDER, "T", Use(milli_devices=1000))])
        return order(Ordering.FAIR_SHARE, *queue, past_use=past)[0]

    assert (first(0), first(3 * day)) == (1, 0)


@pytest.mark.parametrize(
    ("limit", "similar", "expected"),
    [
        (600, (), (600, EstimateSource.TIME_LIMIT)),
        (600, (90, 100, 500), (100, EstimateSource.SIMILAR_JOBS)),
        (50, (90, 100, 500), (50, EstimateSource.TIME_LIMIT)),
        (None, (100,), (100, EstimateSource.SIMILAR_JOBS)),
        (None, (), (1, EstimateSource.SIMILAR_JOBS)),
    ],
)
def test_a_run_time_is_the_limit_improved_by_similar_jobs(limit, similar, expected):
    runs = (*(PastRun("T", 2, seconds) for seconds in similar), PastRun("T", 1, 1), PastRun("other", 2, 1))
    assert History(runs, (1, 1), 7).estimate("T", 2, limit) == expected


@pytest.mark.parametrize(
    ("history", "elapsed", "expected"),
    [
        (History(of_project=(10, 20, 100, 300, 900)), 0, (100, EstimateSource.PROJECT_HISTORY)),
        (History(of_project=(10, 20, 100, 300, 900)), 150, (600, EstimateSource.PROJECT_HISTORY)),
        (History((PastRun("T", 2, 50),), (10, 20, 900)), 60, (900, EstimateSource.PROJECT_HISTORY)),
        (History(of_project=(10, 20), default=70), 0, (70, EstimateSource.PROJECT_DEFAULT)),
        (History(of_project=(10, 20, 30), default=70), 71, UNKNOWN),
    ],
)
def test_a_running_job_is_compared_with_the_past_runs_that_lasted_as_long(history, elapsed, expected):
    assert history.estimate("T", 2, None, elapsed) == expected


HALF_FULL = ([node("a")], ("a", request(4, time_limit=1000), 400))


@pytest.mark.parametrize(("limit", "passes"), [(600, True), (601, False), (None, False)])
def test_a_job_backfills_only_if_its_limit_ends_before_the_first_could_start(limit, passes):
    assert started(running(*HALF_FULL), request(8), request(1, time_limit=limit)) == [False, passes]


def test_a_job_backfills_with_what_the_first_does_not_need():
    assert started(running(*HALF_FULL), request(6), request(2), request(1)) == [False, True, False]


def test_no_estimate_lets_a_job_backfill_or_stops_it():
    quick = History((PastRun("T", 1, 10), PastRun("T", 4, 500)))
    assert started(running(*HALF_FULL), request(8), request(1, history=quick)) == [False, False]
    state = running([node("a")], ("a", request(4, time_limit=1000, history=quick), 400))
    assert started(state, request(8), request(1, time_limit=601), request(1, time_limit=600)) == [False, False, True]


def test_the_first_jobs_quota_is_reserved_too():
    limits = Limits(8, 12)
    state = running([node("a"), node("b", 4), node("c", 4)], ("a", request(4, owner=OUTSIDER), 0))
    queue = (request(8, limits=limits), *[request(3, owner=TEAMMATE, limits=limits)] * 2)
    plan = make_plan(state, numbered(*queue))
    assert [bool(each.placement) for each in by_id(plan)] == [False, True, False]
    assert by_id(plan)[2].reasons[0].details["where"] == "quota"


def test_a_job_that_waits_only_for_its_own_quota_blocks_nobody():
    state = running([node("a"), node("b")], ("a", request(6), 0))
    queue = (request(8, quota=8), request(2, quota=8), request(8, owner=TEAMMATE))
    assert started(state, *queue) == [False, True, True]


@pytest.mark.parametrize(
    "nodes", [[node("a", free=6)], [node("a", cordoned=True), node("b", 7)]], ids=["pods", "cordon"]
)
def test_nothing_is_reserved_for_a_job_that_berths_jobs_do_not_block(nodes):
    assert started(running(nodes), request(8), request(2)) == [False, True]


def test_such_a_job_reserves_the_nodes_that_it_needs_once_it_is_overdue():
    state = running([node("a", free=5), node("b", free=6)])
    plan = make_plan(state, numbered(request(8, waiting_since=0), request(5), request(1)), QueueRules(max_wait=60))
    assert [each.placement and each.placement.pods[0].node for each in by_id(plan)] == [None, "a", None]


def test_the_next_job_gets_a_reservation_where_the_first_cannot():
    state = running([node("a", free=7)], ("a", request(4), 0))
    assert started(state, request(8), request(7), request(1)) == [False, False, False]


def test_a_job_avoids_the_node_whose_other_devices_it_would_strand():
    nodes = pool(node("tight", free=4, busy_cpu=54), node("roomy", free=6))
    assert [decide(request(count, cpu=8000), cluster_state(nodes)).placement.pods[0].node for count in (1, 4)] == [
        "roomy",
        "tight",
    ]


def victims(state, *queue):
    decisions = by_id(make_plan(state, numbered(*queue)))
    return [each.preemption and sorted(-victim.id for victim in each.preemption.victims) for each in decisions]


def test_the_fewest_and_then_the_youngest_preemptible_jobs_are_stopped():
    sizes_and_ages = ((4, 900), (1, 1), (1, 2), (2, 50))
    state = running([node("a")], *(("a", preemptible(devices), age) for devices, age in sizes_and_ages))
    assert [victims(state, request(count))[0] for count in (1, 2, 3, 5, 8)] == [[2], [4], [1], [1, 2], [1, 2, 3, 4]]
    assert victims(state, request(3), request(1), request(1)) == [[1], [], [2]]


def test_a_preemptible_job_on_several_nodes_counts_once():
    state = running(
        [node(name) for name in "abcd"],
        ("ab", preemptible(8, 2), 9),
        ("c", preemptible(8), 90),
        ("d", preemptible(8), 50),
    )
    assert victims(state, request(8, 2)) == [[1]]


def test_nobody_is_stopped_for_a_preemptible_job_for_a_job_over_quota_or_twice():
    state = running([node("a"), node("b")], ("a", request(8), 0), ("b", preemptible(4), 5), ("b", preemptible(4), 9))
    assert victims(state, preemptible(1), request(1, quota=8), request(8, 2, owner=TEAMMATE)) == [None] * 3
    state.stop(next(admitted for admitted in state.admitted if admitted.id == -3))
    assert victims(state, request(4)) == [[]]


def test_the_forecast_tells_of_a_preemption():
    answer = forecast_behind(running([node("a")], ("a", preemptible(8), 5)), request(2))
    assert (answer.verdict, [each.as_json() for each in answer.reasons]) == (
        "will_queue",
        [{"code": "preempting", "details": {"jobs": 1}}],
    )
    assert (answer.start.at, answer.start.basis) == (NOW + 30, "grace_period")


def test_a_start_follows_from_the_jobs_before_it():
    start = forecast_behind(running(*HALF_FULL), request(8), request(8, time_limit=100)).start
    assert (start.at, start.basis, start.position) == (NOW + 700, "time_limits", 2)


def test_a_start_names_its_weakest_source_and_gives_up_an_estimate_that_was_outrun():
    history = History(of_project=(500, 500, 500))
    starts = [
        forecast_behind(running([node("a")], ("a", request(4, history=history), age)), request(8)).start
        for age in (400, 600)
    ]
    assert [(start.at, start.basis) for start in starts] == [(NOW + 100, "past_runs"), (None, "run_times_unknown")]


@pytest.mark.parametrize(
    ("nodes", "basis"), [([node("a", free=7)], "blocked_from_outside"), ([node("a", cordoned=True)], "awaits_nodes")]
)
def test_no_start_is_invented(nodes, basis):
    start = forecast_behind(running(nodes), request(8)).start
    assert (start.at, start.basis, start.position) == (None, basis, 1)


def test_every_job_of_a_long_queue_has_a_start_and_a_position():
    queue = numbered(*[request(8, time_limit=100)] * 1001)
    starts = list(estimate_starts(make_plan(running(*HALF_FULL), queue)).values())
    assert [start.at for start in starts[:3]] == [NOW + 600, NOW + 700, NOW + 800]
    assert (starts[-1].at, starts[-1].basis, starts[-1].position) == (NOW + 100_600, "time_limits", 1001)


def test_the_same_total_is_offered_in_another_shape_within_the_jobs_constraints():
    state = running([node("a", free=4), node("b", free=5)])
    assert [(each.nodes, each.devices_per_node) for each in forecast_behind(state, request(8)).alternatives] == [
        (2, 4),
        (1, 5),
    ]
    picky = request(8, constraints=Constraints(avoided=frozenset("b")))
    assert [(each.nodes, each.devices_per_node) for each in forecast_behind(state, picky).alternatives] == [(1, 4)]


def test_less_cpu_is_offered_with_the_memory_left_alone():
    (offer,) = forecast_behind(running([node("a", busy_cpu=54)]), request(1, cpu=16_000, memory=8 * GIB)).alternatives
    assert (offer.cpu, offer.memory) == (10_000, 8 * GIB)


def test_a_shorter_limit_that_would_backfill_leaves_time_to_decide():
    (offer,) = forecast_behind(running(*HALF_FULL), request(1), request(8)).alternatives
    assert offer.time_limit == 540


def test_a_job_that_waits_for_quota_too_leaves_the_next_its_own_reservation():
    mine, theirs = request(8, time_limit=10**6), request(4, owner=OUTSIDER, time_limit=600)
    state = running([node("a"), node("b")], ("a", mine, 0), ("b", theirs, 0))
    queue = (request(8, quota=8), request(8, owner=TEAMMATE), request(2, owner=OUTSIDER, time_limit=86_400))
    plan = make_plan(state, numbered(*queue))
    assert [each.placement for each in by_id(plan)] == [None] * 3
    assert estimate_starts(plan)[1].at == NOW + 600


def test_jobs_at_an_arrays_cap_are_ahead_of_no_other_job():
    queue = numbered(*[request(8, array=7, array_cap=1)] * 3, request(8))
    assert [start.position for start in estimate_starts(make_plan(running([node("a")]), queue)).values()] == [
        None,
        1,
        2,
        1,
    ]
