"""Times one scheduling cycle of a long queue on a large cluster: python -m benchmarks.scheduling_cycle [NODES [JOBS]]

Each cycle gets a fresh snapshot, so it also pays for indexing the nodes. Times are of the CPU, the median of three.
"""

import gc
import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter
from statistics import median
from typing import Any

from planning.cluster_state import AdmittedJob, ClusterState, Timing
from planning.cycle import CyclePlan, plan_cycle
from planning.cycle_state import CycleContext
from planning.free_resources import PodAssignment
from planning.ordering import Ordering, QueueRules
from planning.promises import oldest_of_each_member
from planning.published import summarize
from planning.quota import MILLI, Charge, Limits, Owner, Usage
from planning.request import JobKind, Request
from planning.simulation import Simulation
from planning.snapshot import CPU, MEMORY, PODS, DeviceKind, Node, Pool, Rule, Snapshot

GPU, GIB, HOUR = "nvidia.com/gpu", 2**30, 3600
TYPES = ("A", "B", "C", "D")
OWNERS = [Owner(user % 20, user) for user in range(200)]
TIMING = Timing(start=300, stop=30, short=4 * HOUR)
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
        return ClusterState(Snapshot(tuple(nodes), pools), usage=usage, admitted=admitted, timing=TIMING)

    return fresh


def long_queue(count: int, rng: random.Random) -> list[Request]:
    """The jobs have about 500 shapes. A tenth are distributed, and a fifth of the owners are near their quota."""
    queue = []
    for number in range(count):
        nodes, devices = (rng.choice((2, 4, 8, 16)), 8) if rng.random() < 0.1 else (1, rng.choice((1, 1, 2, 4, 8)))
        owner = rng.choice(OWNERS)
        request = Request(
            owner,
            Limits(64 if owner.user % 5 == 0 else 512, 1000),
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


def typical(run: Callable[..., tuple[float, Any]]) -> tuple[float, Any]:
    return sorted((run() for _ in range(3)), key=itemgetter(0))[1]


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
    print("| Ordering | First cycle | Started | Next cycle | Its summary | Promised | Start times | Estimated |")
    print("|---|---|---|---|---|---|---|---|")
    for ordering in Ordering:
        rules = QueueRules(ordering)
        seconds, first = typical(lambda rules=rules: timed(plan, fresh(), queue, rules))
        cluster, rest = first.after.cluster, [job for job, decision in first.decisions if not decision.placement]
        started = len(queue) - len(rest)
        while cluster.unbound_jobs:  # Admission pauses at 500 jobs, so it takes a few cycles to fill the cluster.
            cluster.advance(cluster.now)
            last = plan(cluster, rest, rules)
            cluster, rest = last.after.cluster, [job for job, decision in last.decisions if not decision.placement]
            cluster.promises = last.after.promises
        following, last = typical(lambda case=(cluster, rest, rules): timed(plan, *case))
        summarizing, estimating, simulation = timed(summarize, last)[0], *timed(Simulation, last)
        waiting = [job for job, decision in last.decisions if decision.waits]
        due = oldest_of_each_member(waiting)
        promised = f"{len(due & last.after.promises.keys())} of {len(due)}"
        estimated = f"{sum(simulation.starts[job.id].at is not None for job in waiting)} of {len(waiting)}"
        cycles = f"{seconds:.2f} s | {started} | {following:.2f} s | {summarizing:.2f} s"
        print(f"| {ordering} | {cycles} | {promised} | {estimating:.2f} s | {estimated} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
