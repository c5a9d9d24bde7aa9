"""One shape of job beside one snapshot's nodes: what its pods need, and which nodes could ever hold them."""

from collections import Counter
from collections.abc import Callable, Iterable, Set
from functools import cached_property, partial
from typing import NamedTuple

from planning.columns import Column, NodeSet
from planning.index import NodeIndex
from planning.parts import parts_of
from planning.request import Request, server_needs, share_of, total_needs, worker_needs
from planning.room import Hold, Role, Room
from planning.snapshot import Amounts, Pool

Picker = Callable[[NodeSet, int, Amounts], list[int]]  # Chooses so many of these nodes for pods with these needs.
Free = Callable[[int, str], int]  # How much of a resource the node at a position has free.


class Seats(NamedTuple):
    """The nodes where a worker fits, where a parameter server does, and where both do at once."""

    workers: NodeSet
    servers: NodeSet
    both: NodeSet

    def within(self, nodes: NodeSet) -> "Seats":
        return Seats(self.workers & nodes, self.servers & nodes, self.both & nodes)

    @property
    def contested(self) -> NodeSet:
        return self.workers & self.servers & ~self.both

    def left_for_servers(self, workers: int) -> int:
        """Each kind sits one to a node, and workers go first where they cost no server a seat."""
        harmless = (self.workers & ~self.contested).bit_count()
        return self.servers.bit_count() - max(0, workers - harmless)


class Footprint:
    """Shared by all jobs of one shape, and compared by identity."""

    def __init__(self, request: Request, pool: Pool, index: NodeIndex) -> None:
        self.pool, self.index, self.constraints = pool, index, request.constraints
        self.nodes, self.servers = request.nodes, request.servers.count
        self.worker = worker_needs(request, pool)
        self.server = server_needs(request, pool) if self.servers else {}
        self.together = dict(Counter(self.worker) + Counter(self.server))
        self.total = total_needs(request, pool)
        self.devices = request.devices_per_node if pool.resource else 0
        self.share = share_of(request, pool) if self.devices else None
        self.parts = parts_of(pool, self.devices, self.share, index)
        self.topology = self.constraints.topology if self.nodes + self.servers > 1 else ""

        admitted = index.of_pool(pool) & ~index.named(self.constraints.avoided)
        for key, value in self.constraints.labels:
            admitted &= index.by_label(key).get(value, 0)
        self.if_empty = self._seats(index.could_hold, index.sizes).within(admitted)
        # Each place where the whole job could go.
        self.all_domains = list(index.by_label(self.topology).values()) if self.topology else [index.everyone]
        self.domains = [domain for domain in self.all_domains if self.seated(self.if_empty.within(domain))]

        closures = index.by_closure(pool.tolerated | self.constraints.tolerated)
        self.open = admitted & ~sum(closures.values())
        unhealthy = self.open & ~index.healthy(pool.resource).at_least(self.devices)
        self.usable = self.if_empty.workers & self.open & ~unhealthy
        self._unusable = {**closures, "unhealthy": unhealthy}

    @cached_property
    def unavailable(self) -> dict[str, NodeSet]:
        """Why the nodes that are large enough but not usable are not."""
        return {why: nodes & self.if_empty.workers for why, nodes in sorted(self._unusable.items())}

    def seats(self, room: Room) -> Seats:
        if self not in room.memo:
            room.memo[self] = self._seats(room.fits, room.free).within(self.open)
        seats: Seats = room.memo[self]
        return seats

    def seated(self, seats: Seats) -> bool:
        if seats.workers.bit_count() < self.nodes:
            return False
        return not self.servers or seats.left_for_servers(self.nodes) >= self.servers

    def places(self, seats: Seats, barred: NodeSet = 0) -> list[Seats]:
        """The domains that have enough of these seats."""
        seats = seats.within(~barred) if barred else seats
        if not self.seated(seats):
            return []
        return [each for domain in self.domains if self.seated(each := seats.within(domain))]

    def assign(self, seats: Seats, pick: Picker) -> tuple[Hold, ...]:
        harmless = seats.workers & ~seats.contested
        workers = pick(harmless, min(self.nodes, harmless.bit_count()), self.worker)
        costly = pick(seats.contested, self.nodes - len(workers), self.worker)
        servers = pick(seats.servers & ~sum(1 << position for position in costly), self.servers, self.server)
        nodes = self.index.nodes
        return self.holds([nodes[each].name for each in workers + costly], [nodes[each].name for each in servers])

    def with_parts(self, holds: tuple[Hold, ...], free: Free, planned: Iterable[Hold] = ()) -> tuple[Hold, ...]:
        """Each worker with its cards or rings chosen, as in `planned` where that still fits."""
        if (parts := self.parts) is None:
            return holds
        before = {hold.node: hold.needs for hold in planned if hold.role == Role.WORKER}

        def completed(hold: Hold) -> Hold:
            position = self.index.position[hold.node]
            chosen = parts.choose(position, partial(free, position), before.get(hold.node, ()))
            # Only nodes that are kept regardless have no room. Then any parts that are large enough will do.
            chosen = chosen or parts.choose(position, self.index.nodes[position].size) or {}
            return Hold(hold.node, {**hold.needs, **chosen}, hold.role)

        return tuple(completed(hold) if hold.role == Role.WORKER else hold for hold in holds)

    def holds(self, workers: list[str], servers: list[str]) -> tuple[Hold, ...]:
        # Servers first: where a node has one of each and the snapshot counts one pod, the worker's hold is kept.
        for_servers = [Hold(name, self.server, Role.SERVER) for name in servers]
        return (*for_servers, *(Hold(name, self.worker) for name in workers))

    def _seats(self, fit: Callable[[Amounts], NodeSet], view: Callable[[str], Column]) -> Seats:
        workers = fit(self.worker) & self.parts.fit(view) if self.parts else fit(self.worker)
        if not self.servers:
            return Seats(workers, 0, 0)
        return Seats(workers, fit(self.server), workers & fit(self.together))


def footprint_of(request: Request, pool: Pool, index: NodeIndex) -> Footprint:
    servers = (request.servers.count, *server_needs(request, pool).items()) if request.servers.count else ()
    cards = (request.devices_per_node, request.share)
    key = (pool.name, request.nodes, cards, request.constraints, tuple(worker_needs(request, pool).items()), servers)
    return index.remember(key, Footprint, request, pool, index.first)


def avoiding(names: Set[str], request: Request, pool: Pool, index: NodeIndex) -> Request:
    """The request with these nodes ruled out, unless the other usable nodes could not hold it even when empty."""
    narrower = request.but(constraints=request.constraints._replace(avoided=request.constraints.avoided | names))
    job = footprint_of(narrower, pool, index)
    return narrower if job.places(job.if_empty.within(job.usable)) else request
