"""One planning pass over a long queue on a large cluster: python -m benchmarks.scheduling_cycle [NODES [JOBS]]

Each pass gets a fresh snapshot, so it also pays for indexing the nodes. Times are of the CPU, the median of five.
"""

import gc
import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from statistics import median
from typing import Any

from planning.cluster_state import AdmittedJob, ClusterState
from planning.free_resources import PodAssignment
from planning.ordering import Ordering, QueueRules
from planning.outlook import plan_cycle
from planning.quota import MILLI, Charge, Limits, Owner, Usage
from planning.request import JobKind, Request
from planning.runtimes import Estimate, EstimateSource
from planning.simulation import estimate_starts
from planning.snapshot import CPU, MEMORY, PODS, DeviceKind, Node, Pool, Rule, Snapshot

GPU, GIB, HOUR = "nvidia.com/gpu", 2**30, 3600
TYPES = ("A", "B", "C", "D")
OWNERS = [Owner(user % 50, user) for user in range(1000)]
NODE = {GPU: 8, CPU: 96_000, MEMORY: 768 * GIB, PODS: 110}


def busy_cluster(count: int, dice: random.Random) -> Callable[[], ClusterState]:
    """Berth's own jobs hold about 95 % of the devices."""
    nodes, admitted, usage = [], [], Usage()
    for number in range(count):
        name, device_type, requested = f"node-{number}", TYPES[number % len(TYPES)], Counter[str]()
        while (free := 8 - requested[GPU]) and dice.random() > 0.03:
            devices = dice.choice([size for size in (1, 1, 2, 4, 8) if size <= free])
            needs = {CPU: devices * dice.randint(2, 12) * 1000, MEMORY: devices * 32 * GIB, PODS: 1, GPU: devices}
            requested.update(needs)
            owner, limit = dice.choice(OWNERS), dice.randint(2, 72) * HOUR
            charge = Charge(devices * MILLI, needs[CPU], needs[MEMORY])
            usage.add(owner, device_type, charge)
            holds, estimate = (PodAssignment(name, needs),), Estimate(limit, EstimateSource.TIME_LIMIT)
            admitted.append(
                AdmittedJob(-len(admitted), owner, device_type, holds, charge, -dice.random() * limit, limit, estimate)
            )
        nodes.append(Node(name, NODE, NODE, requested))

    def fresh() -> ClusterState:
        pools = {
            name: Pool(name, DeviceKind.GPU, GPU, Rule.FLEXIBLE, tuple(nodes[first :: len(TYPES)]))
            for first, name in enumerate(TYPES)
        }
        return ClusterState(Snapshot(tuple(nodes), pools), usage=usage, admitted=admitted)

    return fresh


def long_queue(count: int, dice: random.Random) -> list[Request]:
    """Of about 500 shapes. A tenth are distributed, and a fifth of the owners are at their quota."""
    queue = []
    for number in range(count):
        nodes, devices = (dice.choice((2, 4, 8, 16)), 8) if dice.random() < 0.1 else (1, dice.choice((1, 1, 2, 4, 8)))
        owner = dice.choice(OWNERS)
        request = Request(
            owner,
            Limits(8 if owner.user % 5 == 0 else 256, 2000),
            dice.choice(TYPES),
            JobKind.DISTRIBUTED if nodes > 1 else JobKind.REGULAR,
            nodes,
            devices,
            cpu=devices * dice.choice((2, 4, 8, 12)) * 1000,
            memory=devices * dice.choice((16, 32, 64, 96)) * GIB,
        )
        timing = {"waiting_since": number - count, "time_limit": dice.randint(1, 72) * HOUR}
        queue.append(replace(request, id=number, priority=dice.randint(0, 5), **timing))
    return queue


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    gc.collect()  # Of what the last run left behind.
    began = time.process_time()
    result = work(*arguments)
    return time.process_time() - began, result


def scan_every_node(ledger: ClusterState, queue: list[Request]) -> None:
    """The yardstick: the least that a planner without an index does, for every hundredth job."""
    for job in queue[::100]:
        sum(node.free(GPU) >= job.devices_per_node for node in ledger.snapshot.pools[job.device_type].nodes)


def main(nodes: int = 5000, jobs: int = 10_000) -> None:
    dice = random.Random(1)
    fresh, queue = busy_cluster(nodes, dice), long_queue(jobs, dice)
    scan = 100 * median(timed(scan_every_node, fresh(), queue)[0] for _ in range(5))
    print(f"{jobs} queued jobs, {nodes} nodes, {len(fresh().admitted)} running jobs.")
    print(f"Only counting each node's free devices for each job takes {scan:.2f} s.\n")
    print("| Ordering | Pass | Of that count | Jobs started | Next pass | Start times |\n|---|---|---|---|---|---|")
    for ordering in Ordering:
        seconds = median(timed(plan_cycle, fresh(), queue, QueueRules(ordering))[0] for _ in range(5))
        outlook = plan_cycle(fresh(), queue, QueueRules(ordering))
        ledger, rest = outlook.after, [job for job, decision in outlook.in_order if not decision.placement]
        ledger.advance(ledger.now)
        following = median(timed(plan_cycle, ledger, rest, QueueRules(ordering))[0] for _ in range(3))
        foreseeing = timed(estimate_starts, plan_cycle(ledger, rest, QueueRules(ordering)))[0]
        started = sum(bool(decision.placement) for decision in outlook.decisions)
        times = f"{following:.2f} s | {foreseeing:.2f} s"
        print(f"| {ordering} | {seconds:.2f} s | {seconds / scan:.2f} × | {started} | {times} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
