"""Random histories run through the planner on a virtual clock, with every cycle checked from outside."""

from collections import Counter
from dataclasses import replace

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from jobs.messages import reason_message
from planning.columns import Column, members
from planning.ordering import Ordering, QueueRules
from planning.quota import Limits
from planning.replay import Replay, Run
from planning.request import ParameterServers
from planning.reservations import ReservedNodes
from planning.snapshot import Snapshot
from tests.planning.builders import (
    DEVICE,
    GIB,
    ME,
    OUTSIDER,
    TEAMMATE,
    by_id,
    make_forecast,
    make_plan,
    node,
    pool,
    request,
)

# Shrinking a failed history would take minutes.
thorough = settings(max_examples=50, deadline=None, derandomize=True, database=None, phases=[Phase.generate])

OWNERS = [ME, TEAMMATE, OUTSIDER]
TIGHT, AMPLE = Limits(16, 20, cpu=90_000, jobs=8), Limits(1000, 1000)
NIGHT = ReservedNodes("night", ((100, 200), (400, 500)), project=2, nodes=frozenset({"n0"}))


@st.composite
def clusters(draw, *, external_pods=True):
    nodes = [
        node(f"n{index}", free=draw(st.sampled_from([8, 8, 8, 7, 4])) if external_pods else 8, cpu=32)
        for index in range(draw(st.integers(1, 4)))
    ]
    return Snapshot(tuple(nodes), {"T": pool(*nodes)})


@st.composite
def jobs(draw, limits, *, exact=False):
    seconds = draw(st.sampled_from([10, 30, 70, 150, 400]))
    asked = request(
        draw(st.sampled_from([1, 1, 2, 4, 8])),
        draw(st.sampled_from([1, 1, 1, 2, 3])),
        owner=draw(st.sampled_from(OWNERS)),
        limits=limits,
        cpu=draw(st.sampled_from([1, 2, 12, 24])) * 1000,
        memory=GIB,
        servers=ParameterServers(draw(st.sampled_from([0] * 6 + [1])), 8000, GIB),
        priority=draw(st.integers(0, 2)),
        time_limit=seconds if exact else draw(st.sampled_from([None, seconds, seconds * 3])),
        preemptible=not exact and draw(st.sampled_from([False] * 3 + [True])),
        grace=5,
    )
    return Run(asked, draw(st.integers(0, 30)) * 10, seconds, work=seconds)


def traces(limits, **options):
    def numbered(runs):
        decisions = sorted(runs, key=lambda run: run.arrives)
        return [replace(run, request=replace(run.request, id=number)) for number, run in enumerate(decisions)]

    return st.lists(jobs(limits, **options), min_size=8, max_size=25).map(numbered)


any_rules = st.builds(
    QueueRules, st.sampled_from(Ordering), st.sampled_from([None, 60]), reservations=st.sampled_from([(), (NIGHT,)])
)


def carried_out(plan):
    """Returns the plan that follows once this one's starts and promises are committed."""
    while any(step.promise for step in plan.steps) or any(made.placement for _, made in plan.decisions):
        state = plan.before.copy()
        for job, made in plan.decisions:
            if made.placement:
                state.admit(job, made.placement)
        state.advance(state.now)
        state.promises = plan.after.promises
        plan = make_plan(state, [job for job, made in plan.decisions if not made.placement], plan.context.rules)
    return plan


@thorough
@given(clusters(), traces(TIGHT), any_rules)
def test_no_node_and_no_quota_is_ever_overcommitted(cluster, trace, rules):
    def check(plan):
        held = [(each.owner, each.preemptible, each.pods) for each in plan.before.admitted]
        held += [(job.owner, job.preemptible, made.placement.pods) for job, made in plan.decisions if made.placement]
        for each in cluster.nodes:
            used = sum((Counter(pod.needs) for *_, pods in held for pod in pods if pod.node == each.name), Counter())
            assert all(amount <= each.free(resource) for resource, amount in used.items())
        charged = [
            (owner, sum((Counter(it.needs) for it in pods), Counter())) for owner, free, pods in held if not free
        ]
        for owner in OWNERS:
            ours = [needs for whose, needs in charged if whose.project == owner.project]
            assert sum(needs[DEVICE] for whose, needs in charged if whose == owner) <= TIGHT.member_devices
            assert sum(needs[DEVICE] for needs in ours) <= TIGHT.project_devices
            assert sum(needs["cpu"] for needs in ours) <= TIGHT.cpu
            assert len(ours) <= TIGHT.jobs
        for job, made in plan.decisions:
            assert bool(made.reasons) == (made.placement is None)
            assert all(reason_message(reason).endswith(".") for reason in made.reasons)
            if made.preemption:
                assert not job.preemptible
                assert all(victim.preemptible for victim in made.preemption.victims)

    Replay(cluster, rules, on_plan=check).run(trace)


@thorough
@given(clusters(external_pods=False), traces(TIGHT), any_rules)
def test_every_job_that_is_not_refused_starts_in_the_end(cluster, trace, rules):
    Replay(cluster, rules).run(trace)
    assert [run for run in trace if run.started is None and not run.refused] == []


@settings(thorough, max_examples=20)
@given(clusters(), traces(TIGHT), any_rules, jobs(TIGHT))
def test_a_forecast_is_what_submitting_gives_and_every_alternative_starts(cluster, trace, rules, asked):
    def submitted(job, plan):
        stored = replace(job, id=1000, waiting_since=plan.before.now)
        return by_id(make_plan(plan.before, [*(each for each, _ in plan.decisions), stored], plan.context.rules))[-1]

    def check(plan):
        plan = carried_out(plan)
        answer, real = make_forecast(asked.request, plan), submitted(asked.request, plan)
        assert answer.verdict == real.verdict
        assert set(map(reason_message, real.reasons)) <= set(map(reason_message, answer.reasons))
        assert len(answer.alternatives) <= 5
        assert all(submitted(each, plan).verdict == "starts_now" for each in answer.alternatives)

    Replay(cluster, rules, on_plan=check).run(trace)


@thorough
@given(clusters(), traces(AMPLE, exact=True))
def test_with_exact_limits_the_first_waiting_job_starts_no_later_than_it_was_told(cluster, trace):
    for run in trace:
        run.gets_forecast = True
    Replay(cluster, QueueRules()).run(trace)
    for run in trace:
        if run.forecast.position == 1 and run.forecast.at is not None:
            assert run.started <= run.forecast.at


@thorough
@given(clusters(), traces(AMPLE, exact=True))
def test_with_exact_limits_the_last_job_starts_just_when_it_was_told(cluster, trace):
    trace[-1].gets_forecast = True
    Replay(cluster, QueueRules()).run(trace)
    assert trace[-1].started == trace[-1].forecast.at


@thorough
@given(st.lists(st.integers(-3, 2**40), min_size=1, max_size=30), st.data())
def test_a_column_answers_as_its_numbers_would(values, data):
    column = Column(list(values))
    for _ in range(4):
        counted = [max(0, value) for value in values]
        amount = max(0, data.draw(st.sampled_from(values)) + data.draw(st.integers(-1, 1)))
        assert list(members(column.at_least(amount))) == [at for at, value in enumerate(counted) if value >= amount]
        among = data.draw(st.integers(1, 2 ** len(values) - 1))
        chosen = [counted[at] for at in members(among)]
        assert (column.value(column.lowest(among)), column.value(column.highest(among))) == (min(chosen), max(chosen))
        at, change = data.draw(st.integers(0, len(values) - 1)), data.draw(st.integers(-(2**41), 2**41))
        values[at] += change
        column.add([(at, change)])
        column = data.draw(st.sampled_from([column, column.copy()]))
