import random
from dataclasses import replace
from math import inf

import pytest

from planning.columns import members
from planning.ordering import QueueRules
from planning.quota import Owner
from planning.reasons import Basis, Code, Verdict
from planning.reservations import WEEK, ReservationSchedule, ReservedNodes, overlap
from tests.planning.builders import (
    ME,
    OUTSIDER,
    by_id,
    cluster_state,
    make_forecast,
    make_plan,
    node,
    pool,
    request,
)

HOUR, DAY = 3600, 24 * 3600
THIRD = Owner(project=3, user=4)
ALWAYS, SOON, FOR_AN_HOUR = ((0, inf),), ((HOUR, 2 * HOUR),), ((0, HOUR),)
NIGHTS = tuple((day * DAY + 20 * HOUR, day * DAY + 32 * HOUR) for day in range(60))


def named(*nodes, windows=ALWAYS, project=ME.project, name="r", **options):
    return ReservedNodes(name, windows, project, frozenset(nodes), **options)


def any_of(count, *, windows=ALWAYS, project=ME.project, name="r"):
    return ReservedNodes(name, windows, project, device_type="T", count=count)


def cluster(names="ab", now=0):
    return cluster_state(pool(*map(node, names)), now=now)


def theirs(devices=8, nodes=1, **fields):
    return request(devices, nodes, owner=OUTSIDER, **fields)


def plan(state, queue, *reservations, **rules):
    numbered = [replace(each, id=1000 + place) for place, each in enumerate(queue)]
    return make_plan(state, numbered, QueueRules(reservations=reservations, **rules))


def ask(state, job, *reservations):
    return make_forecast(job, plan(state, [], *reservations))


def run(state, on, job):
    """Start a job on a node of the test's choosing."""
    placement = by_id(make_plan(cluster([on]), [job]))[0].placement
    return state.admit(replace(job, id=len(state.admitted)), placement)


def where(decision):
    return "".join(sorted(pod.node for pod in decision.placement.pods)) if decision.placement else None


def chosen(state, *reservations):
    entries = ReservationSchedule(reservations, state).resolved
    return {
        reservation.name: "".join(state.index.nodes[each].name for each in members(nodes))
        for reservation, nodes in entries
    }


@pytest.mark.parametrize(
    ("job", "reservation", "starts"),
    [
        pytest.param(request(8), named("a"), True, id="the project's own job"),
        pytest.param(theirs(), named("a"), False, id="another project's"),
        pytest.param(theirs(time_limit=1), named("a"), False, id="however short, once it is open"),
        pytest.param(theirs(0), named("a"), False, id="without devices"),
        pytest.param(theirs(preemptible=True), named("a"), False, id="preemptible"),
        pytest.param(theirs(), named("a", windows=SOON), False, id="beforehand, with no time limit"),
        pytest.param(theirs(time_limit=HOUR), named("a", windows=SOON), True, id="ending as it opens"),
        pytest.param(theirs(time_limit=HOUR + 1), named("a", windows=SOON), False, id="ending a second late"),
        pytest.param(theirs(), named("a", windows=((-HOUR, 0),)), True, id="once it is over"),
        pytest.param(request(8), named("a", project=None), False, id="maintenance"),
        pytest.param(theirs(), named("gone"), True, id="of a node that has left"),
        pytest.param(theirs(), any_of(5), False, id="of more nodes than there are"),
        pytest.param(theirs(), replace(any_of(1), device_type="other"), True, id="of another type"),
    ],
)
def test_who_gets_a_reserved_node(job, reservation, starts):
    decision = by_id(plan(cluster("a"), [job], reservation))[0]
    expected = (Verdict.STARTS_NOW, []) if starts else (Verdict.WILL_QUEUE, [Code.NODES_RESERVED])
    assert (decision.verdict, [each.code for each in decision.reasons]) == expected


def test_the_reason_names_the_reservation_that_opens_first():
    later, now = named("a", windows=SOON, name="later"), named("b", "c", name="now")
    assert ask(cluster("abc"), theirs(), later, now).reasons[0].details == {"name": "now", "nodes": 2, "open": True}
    assert ask(cluster("a"), theirs(), later).reasons[0].details == {"name": "later", "nodes": 1, "open": False}


@pytest.mark.parametrize("reserved", "ab")
def test_a_project_fills_its_own_nodes_first_and_may_go_beyond_them(reserved):
    first, second = by_id(plan(cluster(), [request(8), request(8)], named(reserved)))
    assert (where(first), where(second)) == (reserved, "ab".replace(reserved, ""))


def test_a_reservation_gives_no_quota():
    second = by_id(plan(cluster(), [request(8, quota=8), request(8, quota=8)], named("a", "b")))[1]
    assert [each.code for each in second.reasons] == [Code.QUOTA_IN_USE]


def test_a_job_that_waits_for_reserved_nodes_holds_up_nobody():
    decisions = by_id(plan(cluster(), [theirs(8, 2), request(8), theirs()], named("a")))
    assert list(map(where, decisions)) == [None, "a", "b"]


def test_an_overdue_job_does_not_keep_a_project_off_its_own_nodes():
    queue = [theirs(8, 2, waiting_since=0), request(8)]
    assert where(by_id(plan(cluster(now=DAY), queue, named("a"), max_wait=HOUR))[1]) == "a"


def test_a_running_job_is_not_stopped_for_a_reservation():
    state = cluster("a")
    run(state, "a", theirs(time_limit=HOUR))
    decision, start = by_id(plan(state, [request(8)], named("a")))[0], ask(state, request(8), named("a")).start
    assert (decision.placement, decision.preemption, start.at) == (None, None, HOUR)


def test_maintenance_overrules_a_project():
    assert (
        ask(cluster("a"), request(8), named("a"), named("a", project=None, name="m")).reasons[0].details["name"] == "m"
    )


def test_any_n_takes_idle_nodes_then_those_that_are_clear_first():
    state = cluster("abcd")
    for name, limit in {"a": 2 * HOUR, "c": None, "d": 3 * HOUR}.items():
        run(state, name, theirs(time_limit=limit))
    assert [chosen(state, any_of(count))["r"] for count in (1, 2, 3)] == ["b", "ab", "abd"]


def test_any_n_stays_put_while_its_node_drains():
    state, reservation = cluster(), any_of(1)
    first, last = (run(state, "a", theirs(4, time_limit=limit)) for limit in (HOUR, 2 * HOUR))
    run(state, "b", theirs(time_limit=3 * HOUR))
    for ended in (first, last):
        state.release(ended)
        assert (chosen(state, reservation), where(by_id(plan(state, [theirs(1)], reservation))[0])) == (
            {"r": "a"},
            None,
        )


def test_the_nodes_that_a_project_uses_count_among_its_n():
    state = cluster("abc")
    run(state, "a", request(8))
    assert list(map(where, by_id(plan(state, [theirs(), theirs()], any_of(1))))) == ["b", "c"]


def test_a_project_is_not_given_broken_nodes_or_those_with_other_peoples_pods():
    state = cluster_state(pool(node("a"), node("b", free=7), node("c", healthy=7), node("d", cordoned=True)))
    run(state, "a", theirs(time_limit=HOUR))
    assert chosen(state, any_of(1)) == {"r": "a"}


def test_a_preemptible_jobs_node_is_chosen_for_a_project_but_not_for_maintenance():
    state = cluster()
    run(state, "a", theirs(preemptible=True))
    run(state, "b", theirs(time_limit=HOUR))
    assert (chosen(state, any_of(1)), chosen(state, any_of(1, project=None))) == ({"r": "a"}, {"r": "b"})


@pytest.mark.parametrize("state", [{}, {"ready": False}, {"cordoned": True}])
def test_a_spare_steps_in_for_a_node_that_is_out_of_service(state):
    state = cluster_state(pool(node("a", **state), node("b"), node("c")))
    decisions = by_id(plan(state, [theirs()] * 3, any_of(1, project=None)))
    assert sum(bool(each.placement) for each in decisions) == 2


def test_reservations_share_nodes_only_if_they_never_meet():
    first = any_of(1, windows=FOR_AN_HOUR, name="first")
    assert chosen(cluster("abc"), first, any_of(1, windows=SOON, project=2)) == {"first": "c", "r": "c"}
    assert chosen(cluster("abc"), first, any_of(1, project=2), named("c", name="n")) == {
        "n": "c",
        "first": "b",
        "r": "a",
    }


@pytest.mark.parametrize("project", [ME.project, None])
@pytest.mark.parametrize("seed", range(15))
@pytest.mark.slow
def test_any_n_drains_under_a_stream_of_jobs_and_stays_clear(seed, project):
    dice, state, reservation = random.Random(seed), cluster("abcdef"), any_of(2, project=project)
    ends = {}

    def step(now, *reservations):
        state.advance(now)
        for admitted in [each for each, end in ends.items() if end <= now]:
            state.release(admitted)
            del ends[admitted]
        queue = [theirs(dice.choice([1, 2, 4]), time_limit=dice.choice([None, 20, 40])) for _ in range(30)]
        queue = [replace(each, id=100 * now + place) for place, each in enumerate(queue)]
        for job, decision in make_plan(state, queue, QueueRules(reservations=reservations)).decisions:
            if decision.placement:
                ends[state.admit(job, decision.placement)] = now + dice.randint(1, 20)

    step(0)
    clear = []
    for now in range(1, 60):
        step(now, reservation)
        clear.append(set(chosen(state, reservation)["r"]) - {pod.node for admitted in ends for pod in admitted.pods})
    # One idle node may stand in for another, but none is ever lost.
    counts = list(map(len, clear))
    assert (counts, counts[-1]) == (sorted(counts), 2)
    assert len({pod.node for admitted in ends for pod in admitted.pods}) == 4


@pytest.mark.parametrize("seed", range(15))
def test_any_n_is_clear_when_it_opens_though_short_jobs_came_and_went(seed):
    dice, state, reservation = random.Random(seed), cluster("abcd"), any_of(2, windows=((30, inf),))
    used = set()
    for now in range(31):
        state.advance(now)
        for admitted in [each for each in state.admitted if each.latest_end <= now or dice.random() < 0.05]:
            state.release(admitted)
        queue = [theirs(4, time_limit=dice.choice([None, 3, 10, 50]), id=100 * now + place) for place in range(12)]
        for job, decision in make_plan(state, queue, QueueRules(reservations=[reservation])).decisions:
            if decision.placement:
                used.update(pod.node for pod in state.admit(job, decision.placement).pods)
    busy = {pod.node for admitted in state.admitted for pod in admitted.pods}
    assert (used, busy & set(chosen(state, reservation)["r"])) == (set("abcd"), set())


@pytest.mark.parametrize(
    ("job", "reservation", "at"),
    [
        pytest.param(theirs(), named("a", windows=FOR_AN_HOUR), HOUR, id="open"),
        pytest.param(theirs(), any_of(1, windows=SOON), 2 * HOUR, id="yet to open"),
        pytest.param(theirs(time_limit=DAY), named("a", windows=NIGHTS[:3]), NIGHTS[2][1], id="too long for a gap"),
        pytest.param(
            theirs(time_limit=HOUR), named("a", windows=((0, 60), (120, 180), *NIGHTS)), 180, id="a later gap"
        ),
    ],
)
def test_the_estimated_start_is_the_end_of_a_window(job, reservation, at):
    start = ask(cluster("a"), job, reservation).start
    assert (start.at, start.basis) == (at, Basis.RESERVATION_ENDS)


@pytest.mark.parametrize("reservation", [named("a"), named("a", windows=NIGHTS, repeats=True)])
def test_no_start_is_promised_where_the_reservation_never_leaves_room(reservation):
    start = ask(cluster("a"), theirs(time_limit=DAY), reservation).start
    assert (start.at, start.basis) == (None, Basis.AWAITS_NODES)


def test_a_job_whose_node_comes_free_too_near_a_window_starts_after_it():
    state = cluster("a")
    run(state, "a", request(8, owner=THIRD, time_limit=HOUR // 2))
    assert ask(state, theirs(time_limit=HOUR), named("a", windows=SOON)).start.at == 2 * HOUR


def test_a_shorter_time_limit_is_offered_and_starts_now():
    reservation = named("a", windows=SOON)
    (shorter,) = ask(cluster("a"), theirs(), reservation).alternatives
    assert (shorter.devices, shorter.time_limit) == (8, HOUR - 120)
    assert ask(cluster("a", now=100), shorter, reservation).verdict == Verdict.STARTS_NOW


def test_no_time_limit_is_offered_while_it_is_open():
    assert ask(cluster("a", now=HOUR), theirs(), named("a", windows=SOON)).alternatives == ()


def test_windows_beyond_those_listed_repeat_the_last_week():
    reservation = named("a", windows=NIGHTS[:10], repeats=True)
    for moment in range(9 * DAY, 9 * DAY + 3 * WEEK, 2 * HOUR):
        assert reservation.window_after(moment) == named("a", windows=NIGHTS).window_after(moment)


def test_windows_that_only_touch_do_not_overlap():
    assert [overlap(FOR_AN_HOUR, other) for other in (SOON, ALWAYS, NIGHTS, ((-5, 0), (10, 20)))] == [0, 1, 0, 1]


@pytest.mark.parametrize(("count", "now", "expected"), [(1, 0, "a"), (2, 0, "ab"), (2, HOUR, "a")])
def test_any_nodes_include_those_whose_maintenance_has_not_begun_as_a_last_resort(count, now, expected):
    state = cluster(now=now)
    schedule = ReservationSchedule([named("b", windows=SOON, project=None), any_of(count)], state)
    assert schedule.reserved_for(ME.project, now) == state.index.named(expected)
