"""Chooses which preemptible jobs to stop, so that a job within its quota can start."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import partial
from itertools import combinations
from typing import NamedTuple

from planning.checks import Demand, PreemptionPlan, exceeded_limits
from planning.cluster_state import AdmittedJob, ClusterState, Placement, all_pods
from planning.columns import NodeSet, members
from planning.devices import DeviceRequirement
from planning.free_resources import PodAssignment, Role
from planning.quota import Usage
from planning.shape import FeasibleNodes, JobShape
from planning.snapshot import Amounts

_MAX_EXHAUSTIVE = 10  # Up to this many jobs on a node, every combination is tried. With more, the largest go first.

_Victims = tuple[AdmittedJob, ...]


class _Needs(NamedTuple):
    """What must fit on one node."""

    amounts: tuple[tuple[str, int], ...]
    parts: DeviceRequirement | None


class _Cost(NamedTuple):
    """Stopping fewer jobs is better, and then losing less work."""

    jobs: int
    seconds_run: float


class Preemptor:
    """Lives for one cycle. Jobs that are already stopping count as ended, so the next cycle picks no more victims."""

    def __init__(self, state: ClusterState) -> None:
        self._now, self._index = state.now, state.index
        preemptible = [job for job in state.admitted if job.preemptible and job.terminates_at is None]
        self._free_soon = state.free.without(all_pods(job for job in state.admitted if job.terminates_at is not None))
        self._free_at_most = self._free_soon.without(all_pods(preemptible))
        self._by_node: defaultdict[str, list[AdmittedJob]] = defaultdict(list)
        self._cheapest: defaultdict[str, dict[_Needs, tuple[_Cost, _Victims]]] = defaultdict(dict)  # A cache, by node.
        self._with_limit_charges = [job for job in preemptible if job.limit_charges]
        self._leaving = [job for job in state.admitted if job.limit_charges and job.terminates_at is not None]
        for job in preemptible:
            for name in {pod.node for pod in job.pods}:
                self._by_node[name].append(job)

    def plan(self, demand: Demand, excluded: NodeSet, usage: Usage) -> PreemptionPlan | None:
        if self._free_limits(demand, usage, ()) is None:
            return None
        plans = [self._plan_in(domain, demand.shape) for domain in demand.shape.fits(self._free_at_most, excluded)]
        if not plans:
            return None
        pods, victims = min(plans, key=lambda plan: self._cost(plan[1]))
        victims += self._free_limits(demand, usage, victims) or ()
        return PreemptionPlan(Placement(pods, demand.charge), victims)

    def _free_limits(self, demand: Demand, usage: Usage, chosen: _Victims) -> _Victims | None:
        """Returns the youngest further jobs that must stop for the cluster's own limits, or None if that cannot do."""
        if not (exceeded := demand.limit_charges and exceeded_limits(demand, usage)):
            return ()
        short = Counter({each.key: each.used + each.asked - each.limit for each in exceeded})
        for job in (*self._leaving, *chosen):
            short -= Counter(job.limit_charges)
        victims, left = [], short.copy()
        for job in sorted(self._with_limit_charges, key=lambda job: (-job.started_at, -job.id)):
            if job not in chosen and not left.keys().isdisjoint(job.limit_charges):
                victims.append(job)
                left -= Counter(job.limit_charges)
        for job in victims[::-1]:  # An older, larger victim can make younger ones needless.
            if short <= sum((Counter(each.limit_charges) for each in victims if each is not job), Counter[str]()):
                victims.remove(job)
        return None if left else tuple(victims)

    def record(self, pods: tuple[PodAssignment, ...], victims: Iterable[AdmittedJob] = ()) -> None:
        self._free_soon.take(pods)
        self._free_at_most.take(pods)
        for pod in pods:
            self._cheapest.pop(pod.node, None)
        for victim in victims:
            self._free_soon.release(victim.pods)
            if victim.limit_charges:
                self._with_limit_charges.remove(victim)
                self._leaving.append(victim)
            for name in {pod.node for pod in victim.pods}:
                self._by_node[name].remove(victim)
                self._cheapest.pop(name, None)

    def _plan_in(self, domain: FeasibleNodes, shape: JobShape) -> tuple[tuple[PodAssignment, ...], _Victims]:
        victims: list[AdmittedJob] = []

        def pick(among: NodeSet, count: int, amounts: Amounts) -> list[int]:
            if not count:
                return []
            positions = {self._index.nodes[position].name: position for position in members(among)}
            needs = _Needs(tuple(amounts.items()), shape.parts if amounts is shape.worker else None)
            options = {name: self._cached_victims(name, needs) for name in positions}
            chosen = []
            for _ in range(count):
                name = min(options, key=lambda name: options[name][0])
                chosen.append(positions[name])
                added = [job for job in options.pop(name)[1] if job not in victims]
                victims.extend(added)
                # A job that is stopped for one node frees its other nodes too.
                for other in {pod.node for pod in all_pods(added)} & options.keys():
                    options[other] = self._find_victims(other, needs, victims)
            return chosen

        pods = shape.assign(domain, pick)
        totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for pod in pods:  # A worker and a parameter server may share a node.
            totals[pod.node].update(pod.needs)
        workers = {pod.node for pod in pods if pod.role == Role.WORKER}
        wanted = {
            name: _Needs(tuple(total.items()), shape.parts if name in workers else None)
            for name, total in totals.items()
        }
        for name, needs in wanted.items():
            victims.extend(self._find_victims(name, needs, victims)[1])
        for victim in sorted(victims, key=lambda job: job.started_at):  # Later victims can make earlier ones needless.
            others = [job for job in victims if job is not victim]
            if all(self._fits(pod.node, wanted[pod.node], others) for pod in victim.pods if pod.node in wanted):
                victims.remove(victim)
        return shape.with_parts(pods, partial(self._free_without, victims)), tuple(victims)

    def _cached_victims(self, node: str, needs: _Needs) -> tuple[_Cost, _Victims]:
        cache = self._cheapest[node]
        if needs not in cache:
            cache[needs] = self._find_victims(node, needs, ())
        return cache[needs]

    def _find_victims(self, node: str, needs: _Needs, chosen: Collection[AdmittedJob]) -> tuple[_Cost, _Victims]:
        """Returns the cheapest jobs to stop on this node, besides those already `chosen`."""
        stopped = [job for job in self._by_node[node] if job in chosen]
        others = [job for job in self._by_node[node] if job not in stopped]
        if len(others) > _MAX_EXHAUSTIVE:
            resources = [resource for resource, _ in reversed(needs.amounts)]
            others.sort(key=lambda job: ([-_used(job, node, resource) for resource in resources], -job.started_at))
        for count in range(len(others) + 1):
            options = combinations(others, count) if len(others) <= _MAX_EXHAUSTIVE else [tuple(others[:count])]
            if enough := [option for option in options if self._fits(node, needs, (*stopped, *option))]:
                best = min(enough, key=lambda option: (self._cost(option), [-job.id for job in option]))
                return self._cost(best), best
        raise AssertionError("The pod must fit this node once all its preemptible jobs have ended.")

    def _fits(self, node: str, needs: _Needs, stopped: Collection[AdmittedJob]) -> bool:
        position = self._index.position[node]
        free = partial(self._free_without, stopped, position)
        if any(free(resource) < amount for resource, amount in needs.amounts):
            return False
        return needs.parts is None or needs.parts.choose(position, free) is not None

    def _free_without(self, stopped: Collection[AdmittedJob], position: int, resource: str) -> int:
        node = self._index.nodes[position].name
        return self._free_soon.column(resource).values[position] + sum(_used(job, node, resource) for job in stopped)

    def _cost(self, victims: Collection[AdmittedJob]) -> _Cost:
        return _Cost(len(victims), sum(self._now - job.started_at for job in victims))


def _used(job: AdmittedJob, node: str, resource: str) -> int:
    return sum(pod.needs.get(resource, 0) for pod in job.pods if pod.node == node)
