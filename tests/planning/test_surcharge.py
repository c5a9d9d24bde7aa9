"""CPU and memory count against a quota of devices."""

import random
from dataclasses import replace

import pytest

from planning.checks import Demand, exceeded_quotas, validate
from planning.ordering import Ordering, PastUse, QueueRules, Use
from planning.quota import Charge, Limits, Usage
from planning.request import quota_charge
from planning.snapshot import DeviceKind
from tests.planning.builders import (
    GIB,
    ME,
    OUTSIDER,
    TEAMMATE,
    by_id,
    cluster_state,
    decide,
    make_plan,
    node,
    pool,
    request,
)

# One device is worth 24 CPUs or 48 GiB.
LARGE = pool(*(node(f"n{number}", cpu=128) for number in range(6)))


def count_started(jobs, of=LARGE):
    queue = [replace(job, id=number, waiting_since=number) for number, job in enumerate(jobs)]
    return sum(bool(each.placement) for each in by_id(make_plan(cluster_state(of), queue)))


@pytest.mark.parametrize(("amounts", "asked"), [({"cpu": 126_000}, 4.75), ({"memory": 240 * GIB}, 4.5)])
def test_a_node_without_its_devices_needs_quota(amounts, asked):
    (why,) = decide(request(0, quota=0, **amounts), cluster_state(LARGE)).reasons
    assert (why.code, why.details["asked"], why.details["surcharged"]) == ("over_quota", asked, True)
    assert count_started([request(0, quota=8, **amounts)] * 6) == 1


@pytest.mark.parametrize("amounts", [{}, {"cpu": 8000, "memory": 16 * GIB}])
def test_a_small_job_needs_no_quota(amounts):
    assert decide(request(0, quota=0, **amounts), cluster_state(LARGE)).verdict == "starts_now"


def test_small_jobs_add_up():
    assert count_started([request(0, quota=0, cpu=4000, memory=GIB)] * 40) == 3


def test_the_project_is_charged_its_members_surcharges():
    limits = Limits(8, 8)
    jobs = [request(0, limits=limits, cpu=126_000), *[request(1, limits=limits, owner=TEAMMATE)] * 8]
    assert count_started(jobs) == 1 + 3


def test_ordinary_jobs_fill_their_quota():
    assert count_started([request(1, quota=8, cpu=24_000, memory=48 * GIB)] * 9) == 8
    assert count_started([request(1, quota=1, cpu=36_000)]) == 1
    assert count_started([request(8, quota=8), request(0, quota=8, cpu=8000)]) == 2


def test_four_cpus_and_32_gib_for_each_device_are_never_charged():
    small = pool(*(node(f"n{number}", 16, cpu=8) for number in range(16)))
    assert count_started([request(1, quota=30, cpu=4000, memory=32 * GIB)] * 31, small) == 30


def test_a_job_that_fits_no_node_is_refused_for_that():
    assert decide(request(0, quota=0, cpu=129_000), cluster_state(LARGE)).reasons[0].code == "never_fits"


def test_preemptible_jobs_and_types_without_devices_have_no_surcharge():
    assert count_started([request(0, quota=0, cpu=126_000, preemptible=True)] * 6) == 6
    cpu_only = replace(LARGE, kind=DeviceKind.CPU, resource="")
    assert count_started([request(0, quota=0, cpu=126_000)] * 6, cpu_only) == 6


def test_fair_share_remembers_what_the_cpu_was_worth():
    others = tuple(node(f"cpu{number}", 0, cpu=1000) for number in range(9))  # They dilute the share of all CPUs.
    state = cluster_state(LARGE)
    state = type(state)(replace(state.snapshot, nodes=(*LARGE.nodes, *others)))
    hog, ordinary = (quota_charge(job, LARGE) for job in (request(0, cpu=126_000), request(2)))
    past = PastUse([(ME, "T", Use.of_run(hog, 100, 100)), (OUTSIDER, "T", Use.of_run(ordinary, 100, 100))])
    queue = [request(1, id=1, waiting_since=0), request(1, id=2, waiting_since=0, owner=OUTSIDER)]
    plan = make_plan(state, queue, QueueRules(Ordering.FAIR_SHARE, past_use=past))
    assert [job.id for job, _ in plan.decisions] == [2, 1]


@pytest.mark.parametrize("seed", range(5))
def test_usage_depends_only_on_the_jobs_in_it_and_never_grows_as_they_end(seed):
    draw, state = random.Random(seed), cluster_state(LARGE)

    def job():
        owner, cpu, memory = draw.choice([ME, TEAMMATE]), draw.randint(1, 90_000), draw.randint(1, 200) * GIB
        return request(draw.choice([0, 0, 1, 4]), owner=owner, limits=Limits(12, 20), cpu=cpu, memory=memory)

    def add_up(jobs):
        usage = Usage()
        for each in jobs:
            usage.add(each.owner, "T", quota_charge(each, LARGE))
        return usage

    jobs = [job() for _ in range(12)]
    usage = add_up(jobs)
    draw.shuffle(jobs)
    while jobs:
        ended, before = jobs.pop(), usage.project_milli_devices(1, "T")
        usage.remove(ended.owner, "T", quota_charge(ended, LARGE))
        assert usage.project_milli_devices(1, "T") <= before
        assert {key: amount for key, amount in usage.of_project(1).items() if amount} == {
            key: amount for key, amount in add_up(jobs).of_project(1).items() if amount
        }
        demand = validate(new := job(), state)
        assert isinstance(demand, Demand)
        in_full = [each for each in usage.checks(new.owner, "T", new.limits, demand.charge) if each.must_wait]
        assert exceeded_quotas(new, demand, usage) == in_full


def test_an_allocation_without_a_worth_counts_as_its_devices():
    usage = Usage()
    usage.add(ME, "T", Charge(1000, 126_000, GIB))
    assert (usage.member_milli_devices(ME, "T"), usage.surcharge(ME, "T")) == (1000, 0)
