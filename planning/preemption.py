"""Taking back devices that preemptible jobs have borrowed."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import partial
from itertools import combinations
from typing import NamedTuple

from planning.cluster_state import AdmittedJob, ClusterState, Placement
from planning.columns import NodeSet, members
from planning.decision import Claim, Demand
from planning.devices import DeviceRequirement
from planning.free_resources import PodAssignment, Role
from planning.shape import FeasibleNodes, JobShape
from planning.snapshot import Amounts

_MOST_TO_SEARCH = 10  # Every choice among this many jobs on a node is tried. Among more, the largest go first.


class _Pod(NamedTuple):
    """What must fit on one node."""

    needs: tuple[tuple[str, int], ...]
    parts: DeviceRequirement | None


class _Cost(NamedTuple):
    """Lower for fewer jobs, and then for less work lost."""

    jobs: int
    seconds_run: float


class Reclaimer:
    """Follows one pass. Jobs that are stopping anyway cost nothing, so a later pass picks no further victims."""

    def __init__(self, ledger: ClusterState) -> None:
        self._now, self._index = ledger.now, ledger.index
        self._soon = ledger.room.copy()  # Once all that are told to stop have gone.
        self._soon.release(hold for tenant in ledger.admitted if tenant.gone_by is not None for hold in tenant.pods)
        self._at_most = self._soon.copy()  # And every borrower too.
        self._borrowers: defaultdict[str, list[AdmittedJob]] = defaultdict(list)
        self._cheapest: defaultdict[str, dict[object, tuple[_Cost, tuple[AdmittedJob, ...]]]] = defaultdict(dict)
        for tenant in ledger.admitted:
            if tenant.preemptible and tenant.gone_by is None:
                self._at_most.release(tenant.pods)
                for name in {hold.node for hold in tenant.pods}:
                    self._borrowers[name].append(tenant)

    def claim(self, demand: Demand, barred: NodeSet) -> Claim | None:
        job = demand.footprint
        plans = [self._plan(job, seats) for seats in job.places(job.seats(self._at_most), barred)]
        if not plans:
            return None
        pods, victims = min(plans, key=lambda plan: self._cost(plan[1]))
        return Claim(Placement(pods, demand.charge), victims)

    def record(self, pods: tuple[PodAssignment, ...], victims: Iterable[AdmittedJob] = ()) -> None:
        self._soon.take(pods)
        self._at_most.take(pods)
        for hold in pods:
            self._cheapest.pop(hold.node, None)
        for victim in victims:
            self._soon.release(victim.pods)
            for name in {hold.node for hold in victim.pods}:
                self._borrowers[name].remove(victim)
                self._cheapest.pop(name, None)

    def _plan(self, job: JobShape, seats: FeasibleNodes) -> tuple[tuple[PodAssignment, ...], tuple[AdmittedJob, ...]]:
        doomed: list[AdmittedJob] = []

        def pick(among: NodeSet, count: int, needs: Amounts) -> list[int]:
            if not count:
                return []
            names = {self._index.nodes[position].name: position for position in members(among)}
            pod = _Pod(tuple(needs.items()), job.parts if needs is job.worker else None)
            costs = {name: self._remembered(name, pod) for name in names}
            chosen = []
            for _ in range(count):
                name = min(costs, key=lambda name: costs[name][0])
                chosen.append(names[name])
                victims = [victim for victim in costs.pop(name)[1] if victim not in doomed]
                doomed.extend(victims)
                # A job that is stopped for one node leaves its others too.
                for other in {hold.node for victim in victims for hold in victim.pods} & costs.keys():
                    costs[other] = self._victims_on(other, pod, doomed)
            return chosen

        pods = job.assign(seats, pick)
        together: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for hold in pods:  # A worker and a parameter server may share a node.
            together[hold.node].update(hold.needs)
        workers = {hold.node for hold in pods if hold.role == Role.WORKER}
        wanted = {
            name: _Pod(tuple(it.items()), job.parts if name in workers else None) for name, it in together.items()
        }
        for name, pod in wanted.items():
            doomed.extend(self._victims_on(name, pod, doomed)[1])
        for victim in sorted(doomed, key=lambda victim: victim.since):  # Later choices can make earlier ones needless.
            rest = [other for other in doomed if other is not victim]
            if all(self._fits(hold.node, wanted[hold.node], rest) for hold in victim.pods if hold.node in wanted):
                doomed.remove(victim)
        return job.with_parts(pods, partial(self._free, doomed)), tuple(doomed)

    def _remembered(self, name: str, pod: _Pod) -> tuple[_Cost, tuple[AdmittedJob, ...]]:
        known = self._cheapest[name]
        if pod not in known:
            known[pod] = self._victims_on(name, pod, ())
        return known[pod]

    def _victims_on(
        self, name: str, pod: _Pod, doomed: Collection[AdmittedJob]
    ) -> tuple[_Cost, tuple[AdmittedJob, ...]]:
        gone = [tenant for tenant in self._borrowers[name] if tenant in doomed]
        others = [tenant for tenant in self._borrowers[name] if tenant not in gone]
        if len(others) > _MOST_TO_SEARCH:
            others.sort(key=lambda it: ([-_held(it, name, resource) for resource, _ in reversed(pod.needs)], -it.since))
        for count in range(len(others) + 1):
            ways = combinations(others, count) if len(others) <= _MOST_TO_SEARCH else [tuple(others[:count])]
            if enough := [way for way in ways if self._fits(name, pod, (*gone, *way))]:
                best = min(enough, key=lambda way: (self._cost(way), [-tenant.id for tenant in way]))
                return self._cost(best), best
        raise AssertionError("Only nodes with room once every borrower has gone are asked about.")

    def _fits(self, name: str, pod: _Pod, gone: Collection[AdmittedJob]) -> bool:
        position = self._index.position[name]
        free = partial(self._free, gone, position)
        if any(free(resource) < amount for resource, amount in pod.needs):
            return False
        return pod.parts is None or pod.parts.choose(position, free) is not None

    def _free(self, gone: Collection[AdmittedJob], position: int, resource: str) -> int:
        name = self._index.nodes[position].name
        return self._soon.free(resource).values[position] + sum(_held(tenant, name, resource) for tenant in gone)

    def _cost(self, victims: Collection[AdmittedJob]) -> _Cost:
        return _Cost(len(victims), sum(self._now - victim.since for victim in victims))


def _held(tenant: AdmittedJob, node: str, resource: str) -> int:
    return sum(hold.needs.get(resource, 0) for hold in tenant.pods if hold.node == node)
