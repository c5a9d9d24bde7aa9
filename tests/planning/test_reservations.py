import random
from dataclasses import replace
from math import inf

import pytest

from planning.columns import members
from planning.forecast import forecast
from planning.ordering import QueueRules
from planning.outlook import plan_cycle
from planning.quota import Owner
from planning.reasons import Basis, Code, Verdict
from planning.reservations import WEEK, ReservationSchedule, ReservedNodes, overlap
from tests.planning.builders import ME, ledger, node, pool, request

HOUR, DAY = 3600, 24 * 3600
OUTSIDER, THIRD = Owner(project=2, user=3), Owner(project=3, user=4)
ALWAYS, SOON, FOR_AN_HOUR = ((0, inf),), ((HOUR, 2 * HOUR),), ((0, HOUR),)
NIGHTS = tuple((day * DAY + 20 * HOUR, day * DAY + 32 * HOUR) for day in range(60))


def named(*nodes, windows=ALWAYS, project=ME.project, name="r", **options):
    return ReservedNodes(name, windows, project, frozenset(nodes), **options)


def any_of(count, *, windows=ALWAYS, project=ME.project, name="r"):
    return ReservedNodes(name, windows, project, device_type="T", count=count)


def cluster(names="ab", now=0):
    return ledger(pool(*map(node, names)), now=now)


def theirs(devices=8, nodes=1, **fields):
    return request(devices, nodes, owner=OUTSIDER, **fields)


def plan(books, queue, *bookings, **rules):
    numbered = [replace(each, id=1000 + place) for place, each in enumerate(queue)]
    return plan_cycle(books, numbered, QueueRules(bookings=bookings, **rules))


def ask(books, job, *bookings):
    return forecast(job, plan(books, [], *bookings))


def run(books, on, job):
    """Start a job on a node of the test's choosing."""
    placement = plan_cycle(cluster([on]), [job]).decisions[0].placement
    return books.take(replace(job, id=len(books.admitted)), placement)


def where(decision):
    return "".join(sorted(hold.node for hold in decision.placement.pods)) if decision.placement else None


def chosen(books, *bookings):
    entries = ReservationSchedule(bookings, books).resolved
    return {
        booking.name: "".join(books.index.nodes[each].name for each in members(nodes)) for booking, nodes in entries
    }


@pytest.mark.parametrize(
    ("job", "booking", "starts"),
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
def test_who_gets_a_reserved_node(job, booking, starts):
    decision = plan(cluster("a"), [job], booking).decisions[0]
    expected = (Verdict.STARTS_NOW, []) if starts else (Verdict.WILL_QUEUE, [Code.NODES_RESERVED])
    assert (decision.verdict, [each.code for each in decision.reasons]) == expected


def test_the_reason_names_the_reservation_that_opens_first():
    later, now = named("a", windows=SOON, name="later"), named("b", "c", name="now")
    assert ask(cluster("abc"), theirs(), later, now).reasons[0].details == {"name": "now", "nodes": 2, "open": True}
    assert ask(cluster("a"), theirs(), later).reasons[0].details == {"name": "later", "nodes": 1, "open": False}


@pytest.mark.parametrize("reserved", "ab")
def test_a_project_fills_its_own_nodes_first_and_may_go_beyond_them(reserved):
    first, second = plan(cluster(), [request(8), request(8)], named(reserved)).decisions
    assert (where(first), where(second)) == (reserved, "ab".replace(reserved, ""))


def test_a_reservation_gives_no_quota():
    second = plan(cluster(), [request(8, quota=8), request(8, quota=8)], named("a", "b")).decisions[1]
    assert [each.code for each in second.reasons] == [Code.QUOTA_IN_USE]


def test_a_job_that_waits_for_reserved_nodes_holds_up_nobody():
    decisions = plan(cluster(), [theirs(8, 2), request(8), theirs()], named("a")).decisions
    assert list(map(where, decisions)) == [None, "a", "b"]


def test_an_overdue_job_does_not_keep_a_project_off_its_own_nodes():
    queue = [theirs(8, 2, waiting_since=0), request(8)]
    assert where(plan(cluster(now=DAY), queue, named("a"), max_wait=HOUR).decisions[1]) == "a"


def test_a_running_job_is_not_stopped_for_a_reservation():
    books = cluster("a")
    run(books, "a", theirs(time_limit=HOUR))
    decision, start = plan(books, [request(8)], named("a")).decisions[0], ask(books, request(8), named("a")).start
    assert (decision.placement, decision.claim, start.at) == (None, None, HOUR)


def test_maintenance_overrules_a_project():
    assert (
        ask(cluster("a"), request(8), named("a"), named("a", project=None, name="m")).reasons[0].details["name"] == "m"
    )


def test_any_n_takes_idle_nodes_then_those_that_are_clear_first():
    books = cluster("abcd")
    for name, limit in {"a": 2 * HOUR, "c": None, "d": 3 * HOUR}.items():
        run(books, name, theirs(time_limit=limit))
    assert [chosen(books, any_of(count))["r"] for count in (1, 2, 3)] == ["b", "ab", "abd"]


def test_any_n_stays_put_while_its_node_drains():
    books, booking = cluster(), any_of(1)
    first, last = (run(books, "a", theirs(4, time_limit=limit)) for limit in (HOUR, 2 * HOUR))
    run(books, "b", theirs(time_limit=3 * HOUR))
    for ended in (first, last):
        books.release(ended)
        assert (chosen(books, booking), where(plan(books, [theirs(1)], booking).decisions[0])) == ({"r": "a"}, None)


def test_the_nodes_that_a_project_uses_count_among_its_n():
    books = cluster("abc")
    run(books, "a", request(8))
    assert list(map(where, plan(books, [theirs(), theirs()], any_of(1)).decisions)) == ["b", "c"]


def test_a_project_is_not_given_broken_nodes_or_those_with_other_peoples_pods():
    books = ledger(pool(node("a"), node("b", free=7), node("c", healthy=7), node("d", cordoned=True)))
    run(books, "a", theirs(time_limit=HOUR))
    assert chosen(books, any_of(1)) == {"r": "a"}


def test_a_borrowers_node_is_near_for_a_project_but_not_for_maintenance():
    books = cluster()
    run(books, "a", theirs(preemptible=True))
    run(books, "b", theirs(time_limit=HOUR))
    assert (chosen(books, any_of(1)), chosen(books, any_of(1, project=None))) == ({"r": "a"}, {"r": "b"})


@pytest.mark.parametrize("state", [{}, {"ready": False}, {"cordoned": True}])
def test_a_spare_steps_in_for_a_node_that_is_out_of_service(state):
    books = ledger(pool(node("a", **state), node("b"), node("c")))
    decisions = plan(books, [theirs()] * 3, any_of(1, project=None)).decisions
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
    dice, books, booking = random.Random(seed), cluster("abcdef"), any_of(2, project=project)
    ends = {}

    def step(now, *bookings):
        books.advance(now)
        for tenant in [each for each, end in ends.items() if end <= now]:
            books.release(tenant)
            del ends[tenant]
        queue = [theirs(dice.choice([1, 2, 4]), time_limit=dice.choice([None, 20, 40])) for _ in range(30)]
        queue = [replace(each, id=100 * now + place) for place, each in enumerate(queue)]
        for job, decision in plan_cycle(books, queue, QueueRules(bookings=bookings)).in_order:
            if decision.placement:
                ends[books.take(job, decision.placement)] = now + dice.randint(1, 20)

    step(0)
    clear = []
    for now in range(1, 60):
        step(now, booking)
        clear.append(set(chosen(books, booking)["r"]) - {hold.node for tenant in ends for hold in tenant.pods})
    # One idle node may stand in for another, but none is ever lost.
    counts = list(map(len, clear))
    assert (counts, counts[-1]) == (sorted(counts), 2)
    assert len({hold.node for tenant in ends for hold in tenant.pods}) == 4


@pytest.mark.parametrize("seed", range(15))
def test_any_n_is_clear_when_it_opens_though_short_jobs_came_and_went(seed):
    dice, books, booking = random.Random(seed), cluster("abcd"), any_of(2, windows=((30, inf),))
    used = set()
    for now in range(31):
        books.advance(now)
        for tenant in [each for each in books.admitted if each.latest_end <= now or dice.random() < 0.05]:
            books.release(tenant)
        queue = [theirs(4, time_limit=dice.choice([None, 3, 10, 50]), id=100 * now + place) for place in range(12)]
        for job, decision in plan_cycle(books, queue, QueueRules(bookings=[booking])).in_order:
            if decision.placement:
                used.update(hold.node for hold in books.take(job, decision.placement).pods)
    busy = {hold.node for tenant in books.admitted for hold in tenant.pods}
    assert (used, busy & set(chosen(books, booking)["r"])) == (set("abcd"), set())


@pytest.mark.parametrize(
    ("job", "booking", "at"),
    [
        pytest.param(theirs(), named("a", windows=FOR_AN_HOUR), HOUR, id="open"),
        pytest.param(theirs(), any_of(1, windows=SOON), 2 * HOUR, id="yet to open"),
        pytest.param(theirs(time_limit=DAY), named("a", windows=NIGHTS[:3]), NIGHTS[2][1], id="too long for a gap"),
        pytest.param(
            theirs(time_limit=HOUR), named("a", windows=((0, 60), (120, 180), *NIGHTS)), 180, id="a later gap"
        ),
    ],
)
def test_the_estimated_start_is_the_end_of_a_window(job, booking, at):
    start = ask(cluster("a"), job, booking).start
    assert (start.at, start.basis) == (at, Basis.RESERVATION_ENDS)


@pytest.mark.parametrize("booking", [named("a"), named("a", windows=NIGHTS, repeats=True)])
def test_no_start_is_promised_where_the_reservation_never_leaves_room(booking):
    start = ask(cluster("a"), theirs(time_limit=DAY), booking).start
    assert (start.at, start.basis) == (None, Basis.AWAITS_NODES)


def test_a_job_whose_node_comes_free_too_near_a_window_starts_after_it():
    books = cluster("a")
    run(books, "a", request(8, owner=THIRD, time_limit=HOUR // 2))
    assert ask(books, theirs(time_limit=HOUR), named("a", windows=SOON)).start.at == 2 * HOUR


def test_a_shorter_time_limit_is_offered_and_starts_now():
    booking = named("a", windows=SOON)
    (shorter,) = ask(cluster("a"), theirs(), booking).alternatives
    assert (shorter.devices, shorter.time_limit) == (8, HOUR - 120)
    assert ask(cluster("a", now=100), shorter, booking).verdict == Verdict.STARTS_NOW


def test_no_time_limit_is_offered_while_it_is_open():
    assert ask(cluster("a", now=HOUR), theirs(), named("a", windows=SOON)).alternatives == ()


def test_windows_beyond_those_listed_repeat_the_last_week():
    booking = named("a", windows=NIGHTS[:10], repeats=True)
    for moment in range(9 * DAY, 9 * DAY + 3 * WEEK, 2 * HOUR):
        assert booking.window_after(moment) == named("a", windows=NIGHTS).window_after(moment)


def test_windows_that_only_touch_do_not_overlap():
    assert [overlap(FOR_AN_HOUR, other) for other in (SOON, ALWAYS, NIGHTS, ((-5, 0), (10, 20)))] == [0, 1, 0, 1]
