"""One shape of job beside one snapshot's nodes: what its pods need, and which nodes could ever hold them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

from planning.columns import Column, NodeSet, members
from planning.devices import device_requirement
from planning.free_resources import FreeResources, PodAssignment, Role
from planning.index import NodeIndex
from planning.request import Request, card_share, default_per_device, server_needs, total_needs, worker_needs
from planning.snapshot import CPU, Amounts, Pool

Picker = Callable[[NodeSet, int, Amounts], list[int]]  # Chooses so many of these nodes for pods with these needs.
Free = Callable[[int, str], int]  # How much of a resource the node at a position has free.


class FeasibleNodes(NamedTuple):
    """The nodes where a worker fits, where a parameter server does, and where both do at once."""

    workers: NodeSet
    servers: NodeSet
    both: NodeSet

    def within(self, nodes: NodeSet) -> "FeasibleNodes":
        return FeasibleNodes(self.workers & nodes, self.servers & nodes, self.both & nodes)

    @property
    def contested(self) -> NodeSet:
        return self.workers & self.servers & ~self.both

    def left_for_servers(self, workers: int) -> int:
        """Each kind sits one to a node, and workers go first where they cost no server a seat."""
        harmless = (self.workers & ~self.contested).bit_count()
        return self.servers.bit_count() - max(0, workers - harmless)


class JobShape:
    """Shared by all jobs of one shape, and compared by identity."""

    def __init__(self, request: Request, pool: Pool, index: NodeIndex) -> None:
        self.pool, self.index, self.constraints = pool, index, request.constraints
        self.nodes, self.servers = request.nodes, request.servers.count
        self.worker = worker_needs(request, pool)
        self.server = server_needs(request, pool) if self.servers else {}
        self.together = dict(Counter(self.worker) + Counter(self.server))
        self.total = total_needs(request, pool)
        self.devices = request.devices_per_node if pool.resource else 0
        self.share = card_share(request, pool) if self.devices else None
        self.parts = device_requirement(pool, self.devices, self.share, index)
        self.topology = self.constraints.topology if self.nodes + self.servers > 1 else ""

        admitted = index.in_pool(pool) & ~index.named(self.constraints.avoided)
        for key, value in self.constraints.labels:
            admitted &= index.by_label(key).get(value, 0)
        self.if_empty = self._seats(index.could_hold, index.sizes).within(admitted)
        # Each place where the whole job could go.
        self.all_domains = list(index.by_label(self.topology).values()) if self.topology else [index.everyone]
        self.domains = [domain for domain in self.all_domains if self.seated(self.if_empty.within(domain))]

        closures = index.by_unschedulable_reason(pool.tolerated | self.constraints.tolerated)
        self.open = admitted & ~sum(closures.values())
        unhealthy = self.open & ~index.healthy(pool.resource).at_least(self.devices)
        self.usable = self.if_empty.workers & self.open & ~unhealthy
        self._unusable = {**closures, "unhealthy": unhealthy}

    @cached_property
    def unavailable(self) -> dict[str, NodeSet]:
        """Why the nodes that are large enough but not usable are not."""
        return {why: nodes & self.if_empty.workers for why, nodes in sorted(self._unusable.items())}

    def seats(self, room: FreeResources) -> FeasibleNodes:
        if self not in room.memo:
            room.memo[self] = self._seats(room.fits, room.free).within(self.open)
        seats: FeasibleNodes = room.memo[self]
        return seats

    def seated(self, seats: FeasibleNodes) -> bool:
        if seats.workers.bit_count() < self.nodes:
            return False
        return not self.servers or seats.left_for_servers(self.nodes) >= self.servers

    def places(self, seats: FeasibleNodes, barred: NodeSet = 0) -> list[FeasibleNodes]:
        """The domains that have enough of these seats."""
        seats = seats.within(~barred) if barred else seats
        if not self.seated(seats):
            return []
        return [each for domain in self.domains if self.seated(each := seats.within(domain))]

    def assign(self, seats: FeasibleNodes, pick: Picker) -> tuple[PodAssignment, ...]:
        harmless = seats.workers & ~seats.contested
        workers = pick(harmless, min(self.nodes, harmless.bit_count()), self.worker)
        costly = pick(seats.contested, self.nodes - len(workers), self.worker)
        servers = pick(seats.servers & ~sum(1 << position for position in costly), self.servers, self.server)
        nodes = self.index.nodes
        return self.pods([nodes[each].name for each in workers + costly], [nodes[each].name for each in servers])

    def with_parts(
        self, pods: tuple[PodAssignment, ...], free: Free, planned: Iterable[PodAssignment] = ()
    ) -> tuple[PodAssignment, ...]:
        """Each worker with its cards or rings chosen, as in `planned` where that still fits."""
        if (parts := self.parts) is None:
            return pods
        before = {hold.node: hold.needs for hold in planned if hold.role == Role.WORKER}

        def completed(hold: PodAssignment) -> PodAssignment:
            position = self.index.position[hold.node]
            chosen = parts.choose(position, partial(free, position), before.get(hold.node, ()))
            # Only nodes that are kept regardless have no room. Then any parts that are large enough will do.
            chosen = chosen or parts.choose(position, self.index.nodes[position].size) or {}
            return PodAssignment(hold.node, {**hold.needs, **chosen}, hold.role)

        return tuple(completed(hold) if hold.role == Role.WORKER else hold for hold in pods)

    def pods(self, workers: list[str], servers: list[str]) -> tuple[PodAssignment, ...]:
        # Servers first: where a node has one of each and the snapshot counts one pod, the worker's hold is kept.
        for_servers = [PodAssignment(name, self.server, Role.SERVER) for name in servers]
        return (*for_servers, *(PodAssignment(name, self.worker) for name in workers))

    def _seats(self, fit: Callable[[Amounts], NodeSet], view: Callable[[str], Column]) -> FeasibleNodes:
        workers = fit(self.worker) & self.parts.fit(view) if self.parts else fit(self.worker)
        if not self.servers:
            return FeasibleNodes(workers, 0, 0)
        return FeasibleNodes(workers, fit(self.server), workers & fit(self.together))


def get_shape(request: Request, pool: Pool, index: NodeIndex) -> JobShape:
    servers = (request.servers.count, *server_needs(request, pool).items()) if request.servers.count else ()
    cards = (request.devices_per_node, request.share)
    key = (pool.name, request.nodes, cards, request.constraints, tuple(worker_needs(request, pool).items()), servers)
    return index.remember(key, JobShape, request, pool, index.first)


def avoiding(names: Set[str], request: Request, pool: Pool, index: NodeIndex) -> Request:
    """The request with these nodes ruled out, unless the other usable nodes could not hold it even when empty."""
    narrower = request.replace(constraints=request.constraints._replace(avoided=request.constraints.avoided | names))
    job = get_shape(narrower, pool, index)
    return narrower if job.places(job.if_empty.within(job.usable)) else request


# Which of the nodes that fit a job it gets.


def pack(
    job: JobShape,
    places: list[FeasibleNodes],
    room: FreeResources,
    preferred: NodeSet = 0,
    *,
    later: Sequence[FreeResources] = (),
    planned: Sequence[PodAssignment] = (),
    last_resort: NodeSet = 0,
) -> tuple[PodAssignment, ...]:
    """Of several racks or zones, the one with least to spare. Its cards or rings must be spare `later` too."""

    def free(position: int, resource: str) -> int:
        return min(each.free(resource).values[position] for each in (room, *later))

    def pick(among: NodeSet, count: int, needs: Amounts) -> list[int]:
        others = among & ~last_resort
        tiers = (others & preferred, others & ~preferred, among & last_resort)
        return list(islice((each for nodes in tiers if nodes for each in _ranked(job, nodes, needs, room)), count))

    def rank(seats: FeasibleNodes) -> tuple[int, bool, int]:
        last_resorts_needed = max(0, job.nodes - (seats.workers & ~last_resort).bit_count())
        return last_resorts_needed, not seats.workers & preferred, seats.workers.bit_count()

    seats = min(places, key=rank)
    return job.with_parts(job.assign(seats, pick), free, planned)


def _ranked(job: JobShape, among: NodeSet, needs: Amounts, room: FreeResources) -> Iterator[int]:
    """The fullest first, so that whole nodes stay free. Last, those whose other devices the pod would strand."""
    devices = room.free(job.pool.resource)
    share = job.index.remember(("share", job.pool.name), default_per_device, job.pool)
    stranding = []
    while among:
        equally_full = devices.lowest(among)
        among ^= equally_full
        left = devices.of(equally_full) - needs.get(job.pool.resource, 0)
        with_the_rest = {name: needs[name] + amount * left for name, amount in share.items()}
        sparing = equally_full & room.fits(with_the_rest) if left else equally_full
        stranding.append(equally_full ^ sparing)
        while sparing:
            tightest = room.free(CPU).lowest(sparing)
            sparing ^= tightest
            yield from members(tightest)
    for nodes in stranding:
        while nodes:
            roomiest = room.free(CPU).highest(nodes)
            nodes ^= roomiest
            yield from members(roomiest)
