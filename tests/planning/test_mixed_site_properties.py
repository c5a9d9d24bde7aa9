"""Seeded histories on sites with shared cards, rings, overlapping types, cluster limits and reservations."""

import random
from dataclasses import replace

import pytest

from planning.devices import is_exclusive, with_cards, with_rings
from planning.limit_rules import Ceiling, ClusterLimits, LimitKind, ProjectLimits
from planning.ordering import Ordering, QueueRules
from planning.quota import MILLI, Limits, Share
from planning.reservations import ReservedNodes
from planning.simulation import estimate_starts
from planning.snapshot import Snapshot
from tests.planning.builders import DEVICE, GIB, node, pool
from tests.planning.test_devices import CARD, card
from tests.planning.test_promise_properties import random_jobs
from tests.planning.virtual_site import LaggingSite, VirtualSite

WINDOWS = ((300, 400), (900, 1100))
RESERVATIONS = [
    ReservedNodes("named", WINDOWS, project=2, nodes=frozenset({"plain0", "cards0", "rings0"})),
    ReservedNodes("by count", WINDOWS, project=2, device_type="plain", count=1),
    ReservedNodes("far ahead", ((1200, 1400),), nodes=frozenset({"plain0", "cards0", "rings0"}), drains_from=500),
]
SHARED_QUOTA = ProjectLimits(
    tuple(
        Ceiling(name, LimitKind.RESOURCE_QUOTA, "lab", "lab", name, most, most)
        for name, most in (("requests.cpu", 100_000), ("pods", 7))
    )
)


def build_snapshot(dice):
    def nodes(kind):
        return [node(f"{kind}{each}", cpu=48, labels={"rack": str(each % 2)}) for each in range(dice.randint(2, 3))]

    plain = nodes("plain")
    cards = [with_cards(each, DEVICE, [card()] * 4) for each in nodes("cards")]
    rings = [with_rings(each, 4, [4, 4]) for each in nodes("rings")]
    pools = {
        "plain": pool(*plain),
        "part": pool(*plain[1:]),
        "cards": replace(pool(*cards), card_memory=CARD),
        "rings": replace(pool(*rings, kind="npu"), has_rings=True),
        "cpu": replace(pool(*plain, *rings, kind="cpu"), resource=""),
    }
    limits = ClusterLimits(dice.choice([{}, {}, {1: SHARED_QUOTA}, {1: SHARED_QUOTA, 2: SHARED_QUOTA}]))
    named = {name: replace(each, name=name, limits=limits) for name, each in pools.items()}
    return Snapshot((*plain, *cards, *rings), named)


def mixed_jobs(seed, dice):
    jobs, types = random_jobs(seed, unlimited=dice.choice([0, 0, 0.2])), ["plain", "part", "cards", "rings", "cpu"]
    types, limits = dice.sample(types, dice.randint(1, 3)), dice.choice([jobs[0].request.limits, Limits(8, 12)])
    for job in jobs:
        asked = replace(job.request, device_type=dice.choice(types), limits=limits, preemptible=dice.random() < 0.15)
        if asked.device_type == "cpu":
            asked = replace(asked, devices_per_node=0)
        elif asked.device_type == "cards":
            share = dice.choice([None, Share(50, CARD // 2), Share(30, CARD * 3 // 4), Share(70, CARD // 4)])
            asked = replace(asked, devices_per_node=dice.choice([1, 2, 4]), share=share)
        job.request = replace(asked, **dice.choice([{}, {"cpu": None, "memory": None}, {"memory": 200 * GIB}]))
        job.arrives //= 2
    return jobs


def check_plan(plan, limits):
    cluster = plan.before
    for resource in filter(is_exclusive, cluster.free.resources):
        assert min(cluster.free.column(resource).values) >= 0, resource
    for job in cluster.admitted:
        ceilings = cluster.snapshot.pools[job.device_type].limits.ceilings
        assert all(cluster.usage.limit_use(key) <= each.limit for key, each in ceilings.items())
        assert cluster.usage.member_milli_devices(job.owner, job.device_type) <= limits.devices * MILLI + 9
        assert (
            cluster.usage.project_milli_devices(job.owner.project, job.device_type)
            <= limits.project_devices * MILLI + 9
        )
    if cluster.now % 8 == 0:  # A simulation of every plan would take too long.
        starts = estimate_starts(plan)
        assert all(cluster.now <= starts[job].at <= each.latest for job, each in plan.after.promises.items())


def run_history(seed):
    dice = random.Random(seed)
    reservations = dice.sample(RESERVATIONS, dice.choice([0, 0, 1, 2]))
    rules = QueueRules(list(Ordering)[seed % 5], dice.choice([None, 400]), reservations=reservations)
    site = (LaggingSite if seed % 2 else VirtualSite)(build_snapshot(dice), rules, seed)
    jobs = mixed_jobs(seed, dice)
    site.on_plan = lambda plan: check_plan(plan, jobs[0].request.limits)
    return site.run(jobs, until=50_000), jobs


@pytest.mark.parametrize("seed", range(10))
def test_no_promise_is_broken_nothing_is_overcommitted_and_every_job_runs(seed):
    site, jobs = run_history(seed)
    assert site.late == []
    assert {cause for _, cause in site.broken} <= ({"higher_priority"} if site.rules.ordering == "priority" else set())
    assert all(job.done for job in jobs)
