"""Taking back devices that preemptible jobs have borrowed."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import combinations
from typing import NamedTuple

from planning.cluster import Amounts
from planning.columns import NodeSet, members
from planning.decision import Claim, Demand
from planning.footprint import Footprint, Seats
from planning.ledger import Ledger, Placement, Tenant
from planning.room import Hold

_MOST_TO_SEARCH = 10  # Every choice among this many jobs on a node is tried. Among more, the largest go first.


class _Cost(NamedTuple):
    """Lower for fewer jobs, and then for less work lost."""

    jobs: int
    seconds_run: float


class Reclaimer:
    """Follows one pass. Jobs that are stopping anyway cost nothing, so a later pass picks no further victims."""

    def __init__(self, ledger: Ledger) -> None:
        self._now, self._index = ledger.now, ledger.index
        self._soon = ledger.room.copy()  # Once all that are told to stop have gone.
        self._soon.release(hold for tenant in ledger.tenants if tenant.gone_by is not None for hold in tenant.holds)
        self._at_most = self._soon.copy()  # And every borrower too.
        self._borrowers: defaultdict[str, list[Tenant]] = defaultdict(list)
        self._cheapest: defaultdict[str, dict[object, tuple[_Cost, tuple[Tenant, ...]]]] = defaultdict(dict)
        for tenant in ledger.tenants:
            if tenant.preemptible and tenant.gone_by is None:
                self._at_most.release(tenant.holds)
                for name in {hold.node for hold in tenant.holds}:
                    self._borrowers[name].append(tenant)

    def claim(self, demand: Demand, barred: NodeSet) -> Claim | None:
        job = demand.footprint
        plans = [self._plan(job, seats) for seats in job.places(job.seats(self._at_most), barred)]
        if not plans:
            return None
        holds, victims = min(plans, key=lambda plan: self._cost(plan[1]))
        return Claim(Placement(holds, demand.charge), victims)

    def record(self, holds: tuple[Hold, ...], victims: Iterable[Tenant] = ()) -> None:
        self._soon.take(holds)
        self._at_most.take(holds)
        for hold in holds:
            self._cheapest.pop(hold.node, None)
        for victim in victims:
            self._soon.release(victim.holds)
            for name in {hold.node for hold in victim.holds}:
                self._borrowers[name].remove(victim)
                self._cheapest.pop(name, None)

    def _plan(self, job: Footprint, seats: Seats) -> tuple[tuple[Hold, ...], tuple[Tenant, ...]]:
        doomed: list[Tenant] = []

        def pick(among: NodeSet, count: int, needs: Amounts) -> list[int]:
            if not count:
                return []
            names = {self._index.nodes[position].name: position for position in members(among)}
            shape = tuple(needs.items())
            costs = {name: self._remembered(name, shape) for name in names}
            chosen = []
            for _ in range(count):
                name = min(costs, key=lambda name: costs[name][0])
                chosen.append(names[name])
                victims = [victim for victim in costs.pop(name)[1] if victim not in doomed]
                doomed.extend(victims)
                # A job that is stopped for one node leaves its others too.
                for other in {hold.node for victim in victims for hold in victim.holds} & costs.keys():
                    costs[other] = self._victims_on(other, needs, doomed)
            return chosen

        holds = job.assign(seats, pick)
        wanted: defaultdict[str, defaultdict[str, int]] = defaultdict(lambda: defaultdict(int))
        for hold in holds:
            for resource, amount in hold.needs.items():
                wanted[hold.node][resource] += amount
        for name, needs in wanted.items():  # A worker and a parameter server may share a node.
            doomed.extend(self._victims_on(name, needs, doomed)[1])
        for victim in sorted(doomed, key=lambda victim: victim.since):  # Later choices can make earlier ones needless.
            rest = [other for other in doomed if other is not victim]
            if not any(self._lacking(hold.node, wanted.get(hold.node, {}), rest) for hold in victim.holds):
                doomed.remove(victim)
        return holds, tuple(doomed)

    def _remembered(self, name: str, shape: tuple[tuple[str, int], ...]) -> tuple[_Cost, tuple[Tenant, ...]]:
        known = self._cheapest[name]
        if shape not in known:
            known[shape] = self._victims_on(name, dict(shape), ())
        return known[shape]

    def _victims_on(self, name: str, needs: Amounts, doomed: Collection[Tenant]) -> tuple[_Cost, tuple[Tenant, ...]]:
        gone = [tenant for tenant in self._borrowers[name] if tenant in doomed]
        others = [tenant for tenant in self._borrowers[name] if tenant not in gone]
        if len(others) > _MOST_TO_SEARCH:
            lacking = self._lacking(name, needs, gone)
            others.sort(key=lambda it: ([-_held(it, name, each) for each in reversed(lacking)], -it.since))
        for count in range(len(others) + 1):
            ways = combinations(others, count) if len(others) <= _MOST_TO_SEARCH else [tuple(others[:count])]
            if enough := [way for way in ways if not self._lacking(name, needs, (*gone, *way))]:
                best = min(enough, key=lambda way: (self._cost(way), [-tenant.id for tenant in way]))
                return self._cost(best), best
        raise AssertionError("Only nodes with room once every borrower has gone are asked about.")

    def _lacking(self, name: str, needs: Amounts, gone: Collection[Tenant]) -> list[str]:
        return [
            resource
            for resource, amount in needs.items()
            if self._soon.free(resource).values[self._index.position[name]]
            + sum(_held(tenant, name, resource) for tenant in gone)
            < amount
        ]

    def _cost(self, victims: Collection[Tenant]) -> _Cost:
        return _Cost(len(victims), sum(self._now - victim.since for victim in victims))


def _held(tenant: Tenant, node: str, resource: str) -> int:
    return sum(hold.needs.get(resource, 0) for hold in tenant.holds if hold.node == node)
