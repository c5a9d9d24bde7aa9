"""A view of a published plan, as the inventory and the queue move on."""

from dataclasses import replace

import pytest
from hypothesis import given, settings

from planning.cluster_state import AdmittedJob, ClusterState
from planning.forecast import forecast
from planning.free_resources import PodAssignment
from planning.index import patch_snapshot
from planning.ordering import Ordering, QueueRules
from planning.published import AssumedPods, PlanView
from planning.quota import Charge, Usage
from planning.replay import Replay
from planning.simulation import estimate_starts
from tests.planning.builders import (
    DEVICE,
    ME,
    OUTSIDER,
    cluster_state,
    make_estimator,
    make_forecast,
    make_plan,
    node,
    pool,
    publish,
    request,
)
from tests.planning.test_queue import NOW, forecast_behind, preemptible, running
from tests.planning.test_queue_properties import AMPLE, TIGHT, any_rules, carried_out, clusters, jobs, thorough, traces


def later(view, *nodes, counted=None):
    snapshot = patch_snapshot(view.before.snapshot, nodes, 0, {})
    return PlanView(view.summary, snapshot, lambda *key: (counted or {}).get(key, {}), now=0, previous=view)


def queued(*requests):
    return [replace(each, id=number, waiting_since=0) for number, each in enumerate(requests, 1)]


def start_once_submitted(job, plan):
    queue = [*(each for each, _ in plan.decisions), replace(job, id=1000, waiting_since=plan.before.now)]
    return estimate_starts(make_plan(plan.before, queue, plan.context.rules))[1000]


@settings(thorough, max_examples=12)
@given(clusters(), traces(TIGHT), any_rules, jobs(TIGHT))
def test_a_forecast_has_the_position_that_the_job_gets_once_submitted(cluster, trace, rules, asked):
    def check(plan):
        plan = carried_out(plan)
        assert make_forecast(asked.request, plan).start.position == start_once_submitted(asked.request, plan).position

    Replay(cluster, rules, on_plan=check).run(trace)


@settings(thorough, max_examples=10)
@given(clusters(external_pods=False), traces(AMPLE, exact=True), jobs(AMPLE, exact=True))
def test_under_fifo_a_waiting_candidate_gets_a_start_and_never_too_early_a_one(cluster, trace, asked):
    def check(plan):
        plan = carried_out(plan)
        exact = start_once_submitted(asked.request, plan)
        if exact.position and exact.at is not None:
            assert make_forecast(asked.request, plan).start.at >= exact.at

    Replay(cluster, QueueRules(), on_plan=check).run(trace)


@pytest.mark.parametrize(("priority", "at"), [(9, 600), (8, 700), (7, 800), (5, 1000), (0, 1400)])
def test_a_candidates_start_ignores_the_jobs_that_it_would_overtake(priority, at):
    queue = [request(8, time_limit=100, priority=8 - number) for number in range(8)]
    state = running([node("a")], ("a", request(8, time_limit=600), 0))
    assert (
        forecast_behind(state, request(8, priority=priority), *queue, ordering=Ordering.PRIORITY).start.at == NOW + at
    )


def test_a_candidate_that_waits_for_quota_has_others_preempted_in_time():
    state = running([node("a"), node("b", 4)], ("a", preemptible(8), 0), ("b", request(4, time_limit=100), 0))
    assert forecast_behind(state, request(8, quota=8)).start.at == NOW + 100


def test_a_candidate_waits_for_the_victims_of_the_job_ahead():
    state = running([node("a")], ("a", preemptible(8), 0))
    assert forecast_behind(state, request(4), request(4)).start.at == NOW + 30


def test_a_candidate_does_not_count_on_the_nodes_that_a_job_ahead_will_preempt():
    state = running([node("a"), node("b", 4)], ("a", preemptible(8), 0), ("b", request(4, time_limit=100), 0))
    ahead = request(8, quota=8, time_limit=500)
    assert forecast_behind(state, request(8, quota=8), ahead).start.at == NOW + 100 + 500


def test_a_candidate_may_start_in_what_a_backfill_reservation_leaves_of_a_node():
    state = running([node("a")], ("a", request(2, time_limit=100), 0), ("a", request(6, time_limit=900), 0))
    assert forecast_behind(state, request(2), request(6, time_limit=500)).start.at == NOW + 100


def test_no_start_is_invented_behind_external_pod_groups():
    state = cluster_state(pool(node("a", free=6), node("b"), node("c"), node("d", 0)), waiting={DEVICE: 24})
    ends = replace(request(0, owner=OUTSIDER, time_limit=100), id=1)
    start = make_forecast(request(2, 3), make_plan(state, [ends])).start
    assert (start.at, start.basis) == (None, "blocked_from_outside")


@pytest.mark.parametrize(("devices", "quota", "at"), [(2, 64, 100), (4, 64, 200), (8, 64, 400), (2, 4, 300)])
def test_the_start_is_when_both_nodes_and_quota_are_free(devices, quota, at):
    usage, charge, pods = Usage(), Charge(2000, 0, 0), (PodAssignment("a", {DEVICE: 2}),)
    usage.add(ME, "T", charge, times=4)
    admitted = [AdmittedJob(-end, ME, "T", pods, charge, 0, end) for end in (100, 200, 300, 400)]
    plan = make_plan(cluster_state(pool(node("a", free=0)), admitted=admitted, usage=usage))

    start = make_forecast(request(devices, quota=quota), plan, unreported=()).start

    assert (start.at, start.basis, start.position) == (at, "time_limits", 1)


def test_a_resource_that_no_job_uses_is_simulated_as_the_cycle_saw_it_and_not_as_the_process_first_did():
    first = cluster_state(pool(node("a"))).snapshot
    taken_by_external_pods = patch_snapshot(first, [node("a", free=0)], 0, {})
    without_devices = AdmittedJob(-1, ME, "T", (PodAssignment("a", {"cpu": 1000}),), Charge(0, 0, 0), 0, 100)
    plan = make_plan(ClusterState(taken_by_external_pods, admitted=[without_devices]))

    start = forecast(request(8), publish(plan), lambda: make_estimator(plan, first)).start

    assert (start.at, start.basis) == (None, "blocked_from_outside")


def test_a_later_snapshot_takes_devices_away_and_gives_them_back_without_a_cycle():
    view = publish(make_plan(cluster_state(pool(node("a", free=4)))))

    assert later(view, node("a", free=3)).verdict(request(4)) == "will_queue"
    assert later(view, node("a", free=8)).verdict(request(8)) == "starts_now"


def test_devices_that_come_free_are_not_offered_while_jobs_wait_for_them():
    view = publish(make_plan(cluster_state(pool(node("a", free=1), node("b", free=0))), queued(request(4))))
    freed = later(view, node("b", free=4))

    assert [each.code for each in freed.decide(request(4)).reasons] == ["jobs_ahead"]
    assert freed.verdict(request(1)) == "starts_now"


def test_an_admitted_job_counts_once_before_and_after_its_pod_is_seen():
    pods = (PodAssignment("a", {DEVICE: 4}),)
    view = publish(make_plan(cluster_state(pool(node("a")), assumed=pods)), assumed=[AssumedPods(7, 2, pods)])
    seen = later(view, node("a", free=4), counted={(7, 2): {"a": 1}})

    for each in (view, seen):
        assert [each.verdict(request(4)), each.verdict(request(5))] == ["starts_now", "will_queue"]


def test_jobs_that_are_submitted_after_the_cycle_take_nodes_quota_and_positions():
    view = publish(make_plan(cluster_state(pool(node("a"), node("b")))))
    first, second, third = queued(request(8), request(8), request(8))

    view.add(first)
    assert [each.code for each in view.decide(request(8, quota=8)).reasons] == ["jobs_ahead", "quota_in_use"]
    view.add(second)
    view.add(third)

    for each in (view, later(view, node("a", busy_cpu=1))):
        answer = forecast(request(1), each, lambda: None)
        assert (answer.verdict, answer.start.position) == ("will_queue", 2)
