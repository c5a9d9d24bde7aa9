"""What running jobs cost the waiting ones, and whether an offered limit gives the start that it tells."""

import random
from dataclasses import replace

import pytest

from planning.cluster_state import ClusterState, Timing, all_pods
from planning.impact import DAY, HOUR, find_impacts, offered_limit
from planning.ordering import Ordering, QueueRules
from planning.quota import Limits, Owner
from planning.reasons import reason
from planning.reservations import ReservedNodes
from planning.runtimes import History, PastRun
from planning.simulation import estimate_starts
from tests.planning.builders import ME, OUTSIDER, TEAMMATE, cluster_state, make_plan, node, pool, request

TIMING = Timing(start=300, stop=30, short=4 * HOUR)
NOW = 600


def running(nodes, *jobs):
    """Returns a cluster on which those of the jobs that fit started at time 0. Their ids count from 1."""
    state = cluster_state(pool(*(node(f"n{number}") for number in range(nodes))), timing=TIMING)
    for number, job in enumerate(jobs, 1):
        if placement := make_plan(state, [job := job.replace(id=number)]).decisions[0][1].placement:
            state.admit(job, placement)
    state.advance(NOW)
    return state


def queued(*jobs):
    return [job.replace(id=number, waiting_since=number) for number, job in enumerate(jobs, 101)]


def impacts(state, *jobs, rules=None):
    plan = make_plan(state, queued(*jobs), rules)
    return find_impacts(plan, estimate_starts(plan))


def figures(impact):
    return impact.job, impact.idle_devices, impact.waiting_jobs, impact.other_jobs


@pytest.mark.parametrize(("limit", "blamed"), [(HOUR, [1]), (9 * HOUR, [])])
def test_a_job_is_not_blamed_for_one_that_would_wait_for_maintenance_anyway(limit, blamed):
    rules = QueueRules(reservations=[ReservedNodes("repairs", ((5 * HOUR, DAY),), nodes=frozenset({"n0"}))])
    found = impacts(
        running(1, request(1, time_limit=5 * HOUR)), request(8, owner=OUTSIDER, time_limit=limit), rules=rules
    )
    assert [each.job for each in found] == blamed


def test_jobs_count_only_if_this_one_is_in_their_way():
    [impact] = impacts(
        running(4, request(1)),
        request(8, 4, owner=OUTSIDER, time_limit=HOUR),
        request(8, 4, owner=TEAMMATE, time_limit=HOUR),  # It cannot start while the small job runs.
        request(2, owner=Owner(3, 4)),  # It lacks only the reserved nodes.
        request(2, owner=Owner(3, 5), delay=reason("dependencies_pending")),
    )
    assert figures(impact) == (1, 31, 3, 0)
    assert (impact.offered_limit, impact.stops_at, impact.starting_jobs) == (2 * HOUR, 2 * HOUR, 3)


def test_only_as_many_jobs_count_as_the_idle_devices_could_run():
    [impact] = impacts(running(1, request(1)), request(8, owner=OUTSIDER), *[request(2, owner=TEAMMATE)] * 10)
    assert figures(impact) == (1, 7, 1 + 3, 0)


def test_a_long_queue_is_not_blamed_on_the_job_that_its_first_waits_for():
    found = impacts(running(2, request(8), request(8)), *[request(8, owner=OUTSIDER)] * 10)
    assert [figures(each)[1:] for each in found] == [(0, 1, 0)]


def test_a_start_is_told_only_for_the_jobs_that_would_get_a_promise():
    [impact] = impacts(running(1, request(1)), *[request(8, owner=OUTSIDER, time_limit=HOUR)] * 2)
    assert (impact.waiting_jobs, impact.starting_jobs) == (2, 1)
    assert impact.starts_by == 2 * HOUR + 6 * 60  # The allowances, rounded up to a minute.


def test_reserved_quota_keeps_devices_idle():
    limits = Limits(16, 16)
    [impact] = impacts(running(8, request(1, limits=limits)), request(8, 2, owner=TEAMMATE, limits=limits))
    assert (impact.waiting_jobs, impact.starting_jobs) == (1, 1)
    assert impact.idle_devices == 15


def test_other_jobs_without_a_limit_leave_the_start_unknown():
    found = impacts(running(1, request(1), request(1), request(1, time_limit=60 * 30)), request(8, owner=OUTSIDER))
    assert [figures(each) for each in found] == [(1, 5, 1, 2), (2, 5, 1, 2), (3, 5, 1, 2)]
    assert [(each.offered_limit, each.starts_by, each.unlimited_jobs) for each in found[:2]] == [
        (2 * HOUR, None, 1)
    ] * 2
    assert (found[2].score, found[2].offered_limit) == (0, None)


def test_no_limit_is_offered_that_would_bring_no_start_forward():
    state = running(1, request(1, time_limit=DAY), request(1, time_limit=3 * DAY))
    found = {each.job: each for each in impacts(state, request(8, owner=OUTSIDER))}
    assert (found[1].offered_limit, found[2].offered_limit, found[2].starts_by) == (None, 2 * HOUR, DAY + 6 * 60)


def test_a_job_at_its_owners_quota_keeps_nothing_idle():
    assert impacts(running(2, request(1, quota=1, time_limit=DAY)), request(1, quota=1)) == []


def test_no_more_devices_count_as_idle_than_the_waiting_jobs_need():
    [impact] = impacts(running(1, request(1, cpu=60_000)), request(2, cpu=8000, owner=OUTSIDER))
    assert impact.idle_devices == 2


def test_a_job_that_delays_only_its_owner_or_can_be_preempted_has_no_impact():
    assert impacts(running(1, request(8)), request(8, owner=ME)) == []
    assert impacts(running(1, request(1, preemptible=True)), request(8, owner=OUTSIDER)) == []


@pytest.mark.parametrize(
    ("elapsed", "limit", "usual", "offered"),
    [
        (60, None, None, 2 * HOUR),
        (HOUR + 1, None, None, 3 * HOUR),
        (3 * DAY, None, None, 4 * DAY),
        (60, None, 10 * HOUR, 18 * HOUR),
        (60, 2 * HOUR, None, None),
        (60, 7 * DAY, None, 2 * HOUR),
    ],
)
def test_the_offered_limit_is_round_and_leaves_time_to_finish(elapsed, limit, usual, offered):
    history = History(similar=(PastRun("T", 1, usual),) if usual else ())
    [job] = running(1, request(1, time_limit=limit, history=history)).admitted
    assert offered_limit(job, elapsed) == offered


@pytest.mark.parametrize("ordering", Ordering)
def test_the_whole_queue_is_promised_what_an_offer_told(ordering):
    offers, rules = 0, QueueRules(ordering)
    for seed in range(12):
        dice = random.Random(seed)

        def job(sizes, dice=dice):
            owner, limit = Owner(dice.randrange(3), dice.randrange(4)), dice.choice([None, HOUR, DAY, 3 * DAY])
            return request(*dice.choice(sizes), owner=owner, time_limit=limit, priority=dice.randrange(3))

        state = running(4, *(job([(1,), (2,), (4,)]) for _ in range(6)))
        queue = queued(*(job([(4,), (8,), (8, 2), (8, 4)]) for _ in range(dice.choice([3, 10, 70]))))
        plan = make_plan(state, queue, rules)
        waiting = [each for each, decision in plan.decisions if not decision.placement]
        promised = plan.after.promises
        for impact in (each for each in find_impacts(plan, estimate_starts(plan)) if each.starts_by):
            limited = [
                replace(each, limit=impact.offered_limit) if each.id == impact.job else each
                for each in plan.after.cluster.admitted
            ]
            cluster = ClusterState(
                state.snapshot,
                now=NOW,
                usage=plan.after.cluster.usage,
                assumed=list(all_pods(limited)),
                admitted=limited,
                promises=promised.values(),
                timing=TIMING,
            )
            after = make_plan(cluster, waiting, rules)
            starts = {job: each.latest for job, each in after.after.promises.items()}
            starts |= {each.id: NOW for each, decision in after.decisions if decision.placement}
            sooner = [at for job, at in starts.items() if job not in promised or at < promised[job].latest]
            assert sum(at <= impact.starts_by for at in sooner) >= impact.starting_jobs, seed
            offers += 1
    assert offers >= 5
