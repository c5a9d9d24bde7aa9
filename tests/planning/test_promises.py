"""Named cases of promised starts, and of passing a job whose start is unknown. The allowances are the defaults."""

from dataclasses import replace
from math import inf

import pytest

from planning.cluster_state import ClusterState, Placement, Timing, all_pods
from planning.estimator import DelayedJob
from planning.ordering import Ordering, QueueRules
from planning.quota import Charge, Limits, Owner
from planning.request import Constraints
from planning.reservations import ReservedNodes
from planning.runtimes import History
from planning.simulation import Simulation, estimate_starts
from planning.snapshot import Snapshot
from tests.planning.builders import (
    GIB,
    ME,
    OUTSIDER,
    TEAMMATE,
    by_id,
    make_forecast,
    make_plan,
    node,
    pool,
    publish,
    request,
)
from tests.planning.test_queue import NOW, numbered, preemptible, running
from tests.planning.virtual_site import Job, VirtualSite

HOUR = 3600
TIMING = Timing(start=300, stop=30, short=4 * HOUR)
FOURTH = Owner(project=3, user=4)


def cluster(nodes, *jobs):
    state = running(nodes, *jobs)
    state.timing = TIMING
    return state


def with_promises(state, queue, *, nodes=None, at=NOW, **rules):
    """Returns the cluster once a cycle's promises are stored, perhaps later or with changed nodes."""
    promises = make_plan(state, queue, QueueRules(**rules)).after.promises.values()
    snapshot = Snapshot(tuple(nodes), {"T": pool(*nodes)}) if nodes else state.snapshot
    now = {"usage": state.usage, "admitted": state.admitted, "assumed": list(all_pods(state.admitted))}
    return ClusterState(snapshot, now=at, promises=promises, timing=TIMING, **now)


def latest_starts(plan):
    return {job: promise.latest - NOW for job, promise in plan.after.promises.items()}


def small_site(*nodes, **rules):
    return VirtualSite(Snapshot(nodes, {"T": pool(*nodes)}), QueueRules(**rules), timing=TIMING)


def test_a_promise_allows_for_pods_to_stop_and_to_start():
    state = cluster([node("a")], ("a", request(8, time_limit=1000, grace=20), 400))
    queue = numbered(request(8, time_limit=100, grace=10), request(8), request(8, owner=TEAMMATE))
    # The teammate's job is behind one without a limit, and that job is not its owner's oldest.
    assert latest_starts(make_plan(state, queue)) == {0: 600 + 20 + 30 + 300}
    assert latest_starts(make_plan(state, queue[::2])) == {0: 950, 2: 950 + 100 + 10 + 30 + 300}


@pytest.mark.parametrize("ordering", list(Ordering))
def test_a_long_small_job_does_not_pass_a_promised_job_in_second_place(ordering):
    state = cluster([node("a"), node("b")], ("a", request(8, time_limit=60), 0), ("b", request(4, time_limit=90), 0))
    queue = numbered(request(8, owner=TEAMMATE, time_limit=8 * HOUR), request(8, owner=OUTSIDER, time_limit=20 * HOUR))
    state = with_promises(state, queue, ordering=ordering)
    late = request(1, owner=FOURTH, time_limit=12 * HOUR, id=9)

    plan = make_plan(state, [*queue, late], QueueRules(ordering))

    assert [each.placement for each in by_id(plan)] == [None] * 3
    assert sorted(latest_starts(plan).values())[:2] == [390, 420]


def test_a_promise_moves_earlier_when_a_job_ends_early():
    state = cluster([node("a")], ("a", request(4, time_limit=9000), 0), ("a", request(4, time_limit=100), 0))
    state = with_promises(state, queue := numbered(request(8)))
    state.release(state.admitted[-1])
    plan = make_plan(state, queue)
    assert ([step.promise.latest - NOW for step in plan.steps], plan.repairs) == ([430], {})


BUSY = ([node("a"), node("b")], ("a", request(8, time_limit=1000), 0), ("b", request(8, time_limit=5000), 0))
WAITING = request(8, owner=TEAMMATE, time_limit=HOUR, id=1)
MAINTENANCE = ReservedNodes("maintenance", ((NOW, inf),), nodes=frozenset("a"))


@pytest.mark.parametrize(
    ("cause", "change", "queue", "rules"),
    [
        ("reservation", {}, [WAITING], {"reservations": [MAINTENANCE]}),
        ("quota_lowered", {}, [replace(WAITING, limits=Limits(8, 8))], {}),
        ("external_pods", {"nodes": [node("a", free=7), node("b")]}, [WAITING], {}),
        ("nodes_unavailable", {"nodes": [node("a", ready=False), node("b")]}, [WAITING], {}),
        ("nodes_unavailable", {"nodes": [node("b")]}, [WAITING], {}),
        ("overrun", {"at": NOW + 1400}, [WAITING], {}),
        (
            "higher_priority",
            {},
            [WAITING, request(8, owner=OUTSIDER, time_limit=9 * HOUR, priority=1, id=2)],
            {"ordering": Ordering.PRIORITY},
        ),
    ],
)
def test_a_broken_promise_names_its_cause_and_is_replaced(cause, change, queue, rules):
    state = with_promises(cluster(*BUSY), [WAITING], **change)
    plan = make_plan(state, queue, QueueRules(**rules))
    assert {job: why.details["cause"] for job, why in plan.broken.items()} == {1: cause}
    assert plan.repairs[1].latest > state.promises[1].latest == NOW + 1330


def test_a_job_that_a_lowered_quota_rules_out_loses_its_promise():
    plan = make_plan(with_promises(cluster(*BUSY), [WAITING]), [replace(WAITING, limits=Limits(4, 4))])
    assert (plan.repairs, plan.broken[1].details) == ({1: None}, {"cause": "quota_lowered"})


def test_a_short_overrun_uses_up_some_allowance_and_breaks_nothing():
    queue = numbered(*(request(8, owner=owner, time_limit=HOUR) for owner in (TEAMMATE, OUTSIDER)))
    state = with_promises(cluster([node("a")], BUSY[1]), queue, at=NOW + 1040)
    plan = make_plan(state, queue)
    assert (plan.broken, [each.start - state.promises[job].start for job, each in plan.repairs.items()]) == (
        {},
        [30, 30],
    )
    assert plan.after.promises[1].latest == state.promises[1].latest


@pytest.mark.parametrize("ordering", [Ordering.FAIR_SHARE, Ordering.PRIORITY])
def test_a_long_overrun_moves_the_promises_behind_it_and_keeps_their_order(ordering):
    queue = numbered(*(request(8, owner=owner, time_limit=HOUR) for owner in (TEAMMATE, OUTSIDER, FOURTH)))
    state = with_promises(cluster([node("a")], BUSY[1]), queue, at=NOW + 1400)
    plan = make_plan(state, queue, QueueRules(ordering))
    assert [why.details["cause"] for why in plan.broken.values()] == ["overrun"] * 3
    assert [each.latest - state.promises[job].latest for job, each in plan.repairs.items()] == [390] * 3


def test_a_promise_that_is_lost_delays_no_other():
    queue = numbered(*(request(8, owner=owner, time_limit=9 * HOUR) for owner in (TEAMMATE, OUTSIDER)))
    plan = make_plan(with_promises(cluster(*BUSY), queue, nodes=[node("a", cordoned=True), node("b")]), queue)
    assert (list(plan.broken), latest_starts(plan)[1]) == ([0], 5330)


def test_a_requeued_job_yields_to_a_promise_though_it_has_waited_longer():
    promised = replace(WAITING, waiting_since=NOW)
    state = with_promises(cluster([node("a")], ("a", request(4, time_limit=1000), 0)), [promised])
    retry = request(4, time_limit=HOUR, waiting_since=0, id=0)
    assert latest_starts(make_plan(state, [retry, promised])) == {1: 1330, 0: 1330 + HOUR + 330}


def test_a_promise_holds_quota_against_its_owners_later_jobs():
    state = cluster([node("a"), node("b")], ("a", request(4, quota=8, time_limit=1000), 0))
    queue = numbered(request(8, quota=8), request(1, quota=8, time_limit=HOUR), request(1, quota=8, time_limit=600))
    assert [bool(each.placement) for each in by_id(make_plan(state, queue))] == [False, False, True]


def test_a_promise_counts_the_surcharge_on_cpu_as_it_changes():
    hog = request(0, cpu=60_000, memory=GIB, quota=8, time_limit=1000)
    state = cluster([node("a"), node("b")], ("a", hog, 0), ("a", request(1, quota=8, cpu=1000, time_limit=5000), 0))
    wide = request(8, owner=TEAMMATE, limits=Limits(9, 9))
    assert latest_starts(make_plan(state, numbered(wide))) == {0: 1330}


def test_a_preemptible_job_uses_promised_nodes_and_is_stopped_in_time():
    site = small_site(node("a"))
    promised, guest = Job(request(8, owner=TEAMMATE), 10, 100), Job(preemptible(4), 20, 10**5)
    site.run([Job(request(4, time_limit=1000), 0, 10**5), promised, guest], until=2000)
    assert guest.first_start < 400 < promised.first_start <= promised.forecast.promise.latest
    assert (site.broken, site.late) == ([], [])


@pytest.mark.parametrize("arrives", [5, 20], ids=["before the promise", "after it"])
def test_a_preemptible_job_is_not_stopped_for_a_promise_that_an_idle_node_can_keep(arrives):
    site, guest = small_site(node("a"), node("b"), node("c")), Job(preemptible(8), arrives, 5000)
    first, second = (Job(request(8, quota=8, time_limit=1000), at, 1000) for at in (0, 10))
    first.request = replace(first.request, constraints=Constraints(avoided=frozenset("ab")))
    second.request = replace(second.request, constraints=Constraints(avoided=frozenset("c")))
    site.run([first, guest, second])
    assert (guest.attempt, site.kept, site.broken, site.late) == (1, 1, [], [])


def test_no_job_is_preempted_for_one_that_would_run_into_a_reservation_after_the_grace_period():
    state = cluster([node("a")], ("a", replace(preemptible(8), grace=600), 0))
    rules = QueueRules(reservations=[replace(MAINTENANCE, windows=((NOW + 1000, NOW + 9000),))])
    plan = make_plan(state, numbered(request(8, time_limit=900)), rules)
    assert (plan.victims, latest_starts(plan)) == (set(), {0: 9300})


def test_no_job_is_preempted_for_one_that_would_run_into_promised_quota_after_the_grace_period():
    guest, other = replace(preemptible(8), grace=600), request(8, owner=OUTSIDER, time_limit=2000)
    state = cluster([node("a"), node("b")], ("a", guest, 0), ("b", other, 0))
    on_b = request(8, quota=8, time_limit=HOUR, constraints=Constraints(avoided=frozenset("a")))
    queue = numbered(on_b, request(8, quota=8, time_limit=1500))
    assert make_plan(state, queue).victims == set()


def test_a_promise_from_an_old_plan_allows_for_a_whole_grace_period():
    view = publish(make_plan(cluster([node("a")], ("a", replace(preemptible(8), grace=60), 0))))
    for now in (NOW, NOW + 100):
        view.set_clock(now)
        assert view.find_promise(request(8), view.decide(request(8))).start == now + 60 + TIMING.stop


def test_no_job_is_preempted_for_a_promise_while_the_inventory_is_stale():
    state = cluster([node("a")], ("a", request(4, time_limit=1000), 0), ("a", preemptible(4), 0))
    state = with_promises(state, [WAITING], at=NOW + 1000)
    assert make_plan(state, [WAITING]).victims
    state.stale = True
    assert not make_plan(state, [WAITING]).victims


def test_a_reservation_by_count_does_not_move_onto_a_promised_node_for_no_gain():
    state = cluster([node("a"), node("b")], ("a", request(8, time_limit=1000), 0), ("b", request(8, time_limit=900), 0))
    tonight = [ReservedNodes("tonight", ((NOW + 2000, NOW + 9000),), project=7, device_type="T", count=1)]
    queue = [replace(WAITING, limits=Limits(8, 8))]
    state.admit(request(8, owner=TEAMMATE, time_limit=1000, id=5), Placement((), Charge(8000, 0, 0)))
    state = with_promises(state, queue, reservations=tonight)
    state.release(next(job for job in state.admitted if job.pods and job.pods[0].node == "a"))
    assert make_plan(state, queue, QueueRules(reservations=tonight)).repairs == {}


ENDLESS = ([node(name) for name in "abcd"], ("a", request(1, owner=OUTSIDER), 0))


@pytest.mark.parametrize(
    ("job", "passes"),
    [
        (request(1, time_limit=60), True),
        (request(8, 3, time_limit=4 * HOUR), True),
        (request(1, time_limit=4 * HOUR + 1), False),
        (request(1), False),
        (preemptible(8), True),
    ],
)
def test_short_and_preemptible_jobs_pass_a_job_whose_start_is_unknown(job, passes):
    plan = make_plan(cluster(*ENDLESS), numbered(request(8, 4, owner=TEAMMATE), job))
    assert bool(by_id(plan)[1].placement) == passes


@pytest.mark.parametrize(("limit", "passes"), [(60, True), (5 * HOUR, False)])
def test_a_short_job_also_passes_one_that_waits_for_the_projects_quota(limit, passes):
    limits = Limits(16, 16)
    state = cluster([node(name) for name in "abcd"], ("a", request(1, limits=limits), 0))
    queue = numbered(request(8, 2, owner=TEAMMATE, limits=limits), request(1, limits=limits, time_limit=limit))
    assert bool(by_id(make_plan(state, queue))[1].placement) == passes


def test_the_short_limit_is_offered_as_an_alternative():
    plan = make_plan(cluster(*ENDLESS), numbered(request(8, 4, owner=TEAMMATE)))
    assert [each.time_limit for each in make_forecast(request(1), plan).alternatives] == [4 * HOUR]


@pytest.mark.parametrize("ordering", [Ordering.FIFO, Ordering.FAIR_SHARE])
def test_short_jobs_delay_a_job_by_at_most_their_limit_once_it_could_start(ordering):
    endless, large = Job(request(1, owner=OUTSIDER), 0, 10 * HOUR), Job(request(8, 2), 10, 100)
    owners = [Owner(5, user) for user in range(12)]
    short = [Job(request(7, owner=owner, time_limit=4 * HOUR), 20, 4 * HOUR) for owner in owners]
    site = small_site(node("a"), node("b"), ordering=ordering).run([endless, large, *short])
    assert sum(job.first_start < large.first_start for job in short) >= 6
    assert large.first_start <= endless.first_start + 10 * HOUR + 4 * HOUR + 2 * (TIMING.start + TIMING.stop)
    assert (site.broken, site.late) == ([], [])


@pytest.mark.parametrize("long_limit", [None, 72 * HOUR], ids=["no limits", "only the long job has a limit"])
def test_the_reserved_nodes_are_those_that_will_be_empty_first(long_limit):
    def one_card(owner, **fields):
        return request(1, owner=owner, cpu=1000, memory=GIB, **fields)

    three_days = Job(one_card(OUTSIDER, time_limit=long_limit), 0, 72 * HOUR)
    stream = [Job(one_card(TEAMMATE), 60 + 140 * number, HOUR) for number in range(190)]
    large = Job(request(8), 3 * HOUR, HOUR)
    site = small_site(node("a"), node("b"), node("c"), max_wait=72 * HOUR)
    site.run([three_days, large, *stream], until=5 * HOUR)
    assert (large.first_start or inf) <= large.arrives + 2 * HOUR


def test_a_job_behind_a_long_run_is_estimated_from_the_runs_that_lasted_as_long():
    history = History(of_project=(100, 200, 300, 5000, 9000))
    start = make_forecast(request(8), make_plan(cluster([node("a")], ("a", request(1, history=history), 1000)))).start
    assert (start.at - NOW, start.basis) == (7000 - 1000, "past_runs")


def test_a_chain_of_dependencies_is_estimated_unless_a_parents_end_is_unknown():
    state = cluster([node("a")], ("a", request(1, time_limit=1000), 0), ("a", request(1), 0))
    parents = {1: [-1], 2: [1], 3: [-2], 4: [3, 1]}
    delayed = [DelayedJob(request(1, time_limit=50, id=job), each) for job, each in parents.items()]
    starts = Simulation(make_plan(state), delayed).starts
    assert [start.at and start.at - NOW for start in starts.values()] == [1000, 1050, None, None]
    assert (starts[2].waits_for, starts[4].basis) == ((1,), "run_times_unknown")


def test_a_waiting_job_names_the_jobs_that_it_waits_for():
    limits = (100, 200, 300)
    state = cluster([node("a")], *(("a", request(2, time_limit=limit, owner=ME), 0) for limit in limits))
    queue = numbered(request(6, time_limit=1000), request(8, time_limit=50))
    assert [sorted(each.waits_for) for each in estimate_starts(make_plan(state, queue)).values()] == [[-2, -1], [0]]


@pytest.mark.parametrize(
    ("limits", "device_type", "is_promised"),
    [(Limits(64, 8), "U", True), (Limits(8, 64), "T", True), (Limits(64, 64, jobs=2), "U", False)],
)
def test_a_backfill_reservation_keeps_only_the_quota_that_its_job_needs(limits, device_type, is_promised):
    first, second = [node("a"), node("b")], [node("c")]
    pools = {"T": pool(*first), "U": replace(pool(*second), name="U")}
    state = ClusterState(Snapshot((*first, *second), pools), now=NOW, timing=TIMING)
    limited = replace(request(8, owner=TEAMMATE, limits=limits, time_limit=9 * HOUR), device_type=device_type)
    on_a = Constraints(avoided=frozenset("b"))
    for job in (request(1, id=-1, constraints=on_a), replace(limited, id=-2)):
        state.admit(job, make_plan(state).after.decide(job).placement)

    plan = make_plan(state, numbered(request(8, constraints=on_a), limited))

    assert 0 in {each.job for each in plan.after.reservations.of_nodes.values()}
    assert (1 in plan.after.promises) == is_promised


def test_a_job_without_a_limit_is_not_estimated_into_the_gap_before_a_promised_job():
    state = cluster([node("a"), node("b")], ("a", request(8, time_limit=HOUR), 0), ("b", request(8, time_limit=600), 0))
    large, usually_brief = request(8, 2, time_limit=HOUR), request(8, owner=TEAMMATE, history=History(default=60))
    starts = estimate_starts(make_plan(state, numbered(large, usually_brief), QueueRules(Ordering.FIFO)))
    assert [start.at - NOW for start in starts.values()] == [HOUR, 2 * HOUR]
