"""Times one scheduling cycle of a long queue on a large cluster: python -m benchmarks.scheduling_cycle [NODES [JOBS]]

Each cycle gets a fresh snapshot, so it also pays for indexing the nodes. Times are of the CPU, the median of five.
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
from planning.cycle import CyclePlan, plan_cycle
from planning.cycle_state import CycleContext
from planning.free_resources import PodAssignment
from planning.ordering import Ordering, QueueRules
from planning.quota import MILLI, Charge, Limits, Owner, Usage
from planning.request import JobKind, Request
from planning.simulation import estimate_starts
from planning.snapshot import CPU, MEMORY, PODS, DeviceKind, Node, Pool, Rule, Snapshot

GPU, GIB, HOUR = "nvidia.com/gpu", 2**30, 3600
TYPES = ("A", "B", "C", "D")
OWNERS = [Owner(user % 50, user) for user in range(1000)]
NODE = {GPU: 8, CPU: 96_000, MEMORY: 768 * GIB, PODS: 110}


def busy_cluster(count: int, rng: random.Random) -> Callable[[], ClusterState]:
    """Berth's own jobs use about 95 % of the devices."""
    nodes, admitted, usage = [], [], Usage()
    for number in range(count):
        name, device_type, requested = f"node-{number}", TYPES[number % len(TYPES)], Counter[str]()
        while (free := 8 - requested[GPU]) and rng.random() > 0.03:
            devices = rng.choice([size for size in (1, 1, 2, 4, 8) if size <= free])
            needs = {CPU: devices * rng.randint(2, 12) * 1000, MEMORY: devices * 32 * GIB, PODS: 1, GPU: devices}
            requested.update(needs)
            owner, limit = rng.choice(OWNERS), rng.randint(2, 72) * HOUR
            charge = Charge(devices * MILLI, needs[CPU], needs[MEMORY])
            usage.add(owner, device_type, charge)
            pods = (PodAssignment(name, needs),)
            admitted.append(AdmittedJob(-len(admitted), owner, device_type, pods, charge, -rng.random() * limit, limit))
        nodes.append(Node(name, NODE, NODE, requested))

    def fresh() -> ClusterState:
        pools = {
            name: Pool(name, DeviceKind.GPU, GPU, Rule.FLEXIBLE, tuple(nodes[first :: len(TYPES)]))
            for first, name in enumerate(TYPES)
        }
        return ClusterState(Snapshot(tuple(nodes), pools), usage=usage, admitted=admitted)

    return fresh


def long_queue(count: int, rng: random.Random) -> list[Request]:
    """The jobs have about 500 shapes. A tenth are distributed, and a fifth of the owners are at their quota."""
    queue = []
    for number in range(count):
        nodes, devices = (rng.choice((2, 4, 8, 16)), 8) if rng.random() < 0.1 else (1, rng.choice((1, 1, 2, 4, 8)))
        owner = rng.choice(OWNERS)
        request = Request(
            owner,
            Limits(8 if owner.user % 5 == 0 else 256, 2000),
            rng.choice(TYPES),
            JobKind.DISTRIBUTED if nodes > 1 else JobKind.REGULAR,
            nodes,
            devices,
            cpu=devices * rng.choice((2, 4, 8, 12)) * 1000,
            memory=devices * rng.choice((16, 32, 64, 96)) * GIB,
        )
        timing = {"waiting_since": number - count, "time_limit": rng.randint(1, 72) * HOUR}
        queue.append(replace(request, id=number, priority=rng.randint(0, 5), **timing))
    return queue


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    gc.collect()  # Otherwise this run would pay for the last one's garbage.
    began = time.process_time()
    result = work(*arguments)
    return time.process_time() - began, result


def plan(cluster: ClusterState, queue: list[Request], rules: QueueRules) -> CyclePlan:
    return plan_cycle(cluster, queue, CycleContext(cluster, rules))


def scan_every_node(cluster: ClusterState, queue: list[Request]) -> None:
    """The baseline: the least that a planner without an index does, for every hundredth job."""
    for job in queue[::100]:
        sum(node.free(GPU) >= job.devices_per_node for node in cluster.snapshot.pools[job.device_type].nodes)


def main(nodes: int = 5000, jobs: int = 10_000) -> None:
    rng = random.Random(1)
    fresh, queue = busy_cluster(nodes, rng), long_queue(jobs, rng)
    scan = 100 * median(timed(scan_every_node, fresh(), queue)[0] for _ in range(5))
    print(f"{jobs} queued jobs, {nodes} nodes, {len(fresh().admitted)} running jobs.")
    print(f"Only counting each node's free devices for each job takes {scan:.2f} s.\n")
    print("| Ordering | Cycle | Of that count | Jobs started | Next cycle | Start times |\n|---|---|---|---|---|---|")
    for ordering in Ordering:
        rules = QueueRules(ordering)
        seconds = median(timed(plan, fresh(), queue, rules)[0] for _ in range(5))
        first = plan(fresh(), queue, rules)
        cluster, rest = first.after.cluster, [job for job, decision in first.decisions if not decision.placement]
        cluster.advance(cluster.now)
        following = median(timed(plan, cluster, rest, rules)[0] for _ in range(3))
        estimating = timed(estimate_starts, plan(cluster, rest, rules))[0]
        times = f"{following:.2f} s | {estimating:.2f} s"
        print(f"| {ordering} | {seconds:.2f} s | {seconds / scan:.2f} × | {len(queue) - len(rest)} | {times} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
