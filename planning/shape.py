"""A job's shape: what its pods need, which nodes can run them, and which of those nodes it gets."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple

from planning.cluster_limits import pod_needs
from planning.columns import NodeSet, members
from planning.devices import device_requirement
from planning.free_resources import FreeResources, PodAssignment, Role
from planning.index import NodeIndex
from planning.request import Request, card_share, default_per_device, server_needs, total_needs, worker_needs
from planning.snapshot import CPU, Amounts, Pool

Picker = Callable[[NodeSet, int, Amounts], list[int]]  # Chooses so many of these nodes for pods with these needs.
FreeAmount = Callable[[int, str], int]  # Returns how much of a resource is free on the node at a position.


class FeasibleNodes(NamedTuple):
    """The nodes where a worker fits, where a parameter server fits, and where both fit at once."""

    workers: NodeSet
    servers: NodeSet
    both: NodeSet

    def within(self, nodes: NodeSet) -> "FeasibleNodes":
        return FeasibleNodes(self.workers & nodes, self.servers & nodes, self.both & nodes)

    @property
    def contested(self) -> NodeSet:
        """The nodes that fit either a worker or a parameter server, but not both."""
        return self.workers & self.servers & ~self.both

    def left_for_servers(self, workers: int) -> int:
        """Counts the nodes that remain for parameter servers, if workers take the uncontested nodes first."""
        uncontested = (self.workers & ~self.contested).bit_count()
        return self.servers.bit_count() - max(0, workers - uncontested)


class JobShape:
    """All jobs that need the same share one instance, which is compared by identity. Use `get_shape`."""

    def __init__(self, request: Request, pool: Pool, index: NodeIndex) -> None:
        self.pool, self.index, self.constraints = pool, index, request.constraints
        self.nodes, self.servers = request.nodes, request.servers.count
        self.worker = pod_needs(worker_needs(request, pool), request, pool)
        self.server = pod_needs(server_needs(request, pool), request, pool) if self.servers else {}
        self.together = dict(Counter(self.worker) + Counter(self.server))
        self.total = total_needs(request, pool)
        self.devices = request.devices_per_node if pool.resource else 0
        self.share = card_share(request, pool) if self.devices else None
        self.parts = device_requirement(pool, self.devices, self.share, index)
        self.topology = self.constraints.topology if self.nodes + self.servers > 1 else ""

        selected = index.in_pool(pool) & ~index.named(self.constraints.avoided)
        for key, value in (*self.constraints.labels, *pool.runtime_class.node_selector.items()):
            selected &= index.by_label(key).get(value, 0)
        self.if_empty = self.feasible_by(index.large_enough).within(selected)
        # The whole job runs within one topology domain, such as a rack. Without a topology, that is the cluster.
        self.all_domains = list(index.by_label(self.topology).values()) if self.topology else [index.all_nodes]
        self.domains = [domain for domain in self.all_domains if self.has_enough(self.if_empty.within(domain))]

        unschedulable = index.by_unschedulable_reason(pool.tolerated | self.constraints.tolerated)
        self.schedulable = selected & ~sum(unschedulable.values())
        unhealthy = self.schedulable & ~index.healthy(pool.resource).at_least(self.devices)
        self.usable = self.if_empty.workers & self.schedulable & ~unhealthy
        self._unusable = {**unschedulable, "unhealthy": unhealthy}

    @cached_property
    def unavailable(self) -> dict[str, NodeSet]:
        """The nodes that are large enough but not usable, by the cause."""
        return {why: nodes & self.if_empty.workers for why, nodes in sorted(self._unusable.items())}

    def feasible(self, free: FreeResources) -> FeasibleNodes:
        if self not in free.memo:
            free.memo[self] = self.feasible_by(free.fits).within(self.schedulable)
        nodes: FeasibleNodes = free.memo[self]
        return nodes

    def has_enough(self, nodes: FeasibleNodes) -> bool:
        if nodes.workers.bit_count() < self.nodes:
            return False
        return not self.servers or nodes.left_for_servers(self.nodes) >= self.servers

    def by_domain(self, nodes: FeasibleNodes, excluded: NodeSet = 0) -> list[FeasibleNodes]:
        """Splits the nodes by topology domain, and returns those of each domain that has enough."""
        nodes = nodes.within(~excluded) if excluded else nodes
        if not self.has_enough(nodes):
            return []
        return [each for domain in self.domains if self.has_enough(each := nodes.within(domain))]

    def fits(self, free: FreeResources, excluded: NodeSet = 0) -> list[FeasibleNodes]:
        """Returns the feasible nodes of each domain that could run the job, so an empty list if it does not fit."""
        return self.by_domain(self.feasible(free), excluded)

    def assign(self, nodes: FeasibleNodes, pick: Picker) -> tuple[PodAssignment, ...]:
        uncontested = nodes.workers & ~nodes.contested
        workers = pick(uncontested, min(self.nodes, uncontested.bit_count()), self.worker)
        contested = pick(nodes.contested, self.nodes - len(workers), self.worker)
        servers = pick(nodes.servers & ~sum(1 << position for position in contested), self.servers, self.server)
        known = self.index.nodes
        return self.pods([known[each].name for each in workers + contested], [known[each].name for each in servers])

    def pods(self, workers: list[str], servers: list[str]) -> tuple[PodAssignment, ...]:
        # Servers come first. If a node has one of each and the inventory counts one pod, the worker stays assumed.
        server_pods = [PodAssignment(name, self.server, Role.SERVER) for name in servers]
        return (*server_pods, *(PodAssignment(name, self.worker) for name in workers))

    def with_parts(
        self, pods: tuple[PodAssignment, ...], free: FreeAmount, planned: Iterable[PodAssignment] = ()
    ) -> tuple[PodAssignment, ...]:
        """Chooses each worker's cards or rings. Those in `planned` are chosen again if they still fit."""
        if (parts := self.parts) is None:
            return pods
        before = {pod.node: pod.needs for pod in planned if pod.role == Role.WORKER}

        def complete(pod: PodAssignment) -> PodAssignment:
            position = self.index.position[pod.node]
            chosen = parts.choose(position, partial(free, position), before.get(pod.node, ()))
            # An overdue job may reserve a node where it does not fit. Any parts that are large enough then do.
            chosen = chosen or parts.choose(position, self.index.nodes[position].size) or {}
            return PodAssignment(pod.node, {**pod.needs, **chosen}, pod.role)

        return tuple(complete(pod) if pod.role == Role.WORKER else pod for pod in pods)

    def feasible_by(self, fit: Callable[[Amounts], NodeSet]) -> FeasibleNodes:
        """`fit` returns the nodes where given amounts are free."""
        workers = fit(self.worker) & self.parts.fit(fit) if self.parts else fit(self.worker)
        if not self.servers:
            return FeasibleNodes(workers, 0, 0)
        return FeasibleNodes(workers, fit(self.server), workers & fit(self.together))


def get_shape(request: Request, pool: Pool, index: NodeIndex) -> JobShape:
    servers = (request.servers.count, *server_needs(request, pool).items()) if request.servers.count else ()
    cards = (request.devices_per_node, request.share)
    key = (pool.name, request.nodes, cards, request.constraints, tuple(worker_needs(request, pool).items()), servers)
    defaults = tuple(pool.limits.of(request.owner.project).default_requests.items())
    return index.cached((key, defaults), JobShape, request, pool, index.base)


def avoiding(names: Set[str], request: Request, pool: Pool, index: NodeIndex) -> Request:
    """Rules these nodes out, unless the other usable nodes could not run the job even if they were empty."""
    narrower = request.replace(constraints=request.constraints._replace(avoided=request.constraints.avoided | names))
    shape = get_shape(narrower, pool, index)
    return narrower if shape.by_domain(shape.if_empty.within(shape.usable)) else request


def least_free(*states: FreeAmount) -> FreeAmount:
    """Returns a function that tells what is free in all of these states."""
    return lambda position, resource: min(each(position, resource) for each in states)


def pack(
    shape: JobShape,
    domains: list[FeasibleNodes],
    free: FreeResources,
    preferred: NodeSet = 0,
    *,
    later: Sequence[FreeAmount] = (),
    planned: Sequence[PodAssignment] = (),
    last_resort: NodeSet = 0,
    roomy: NodeSet = 0,
) -> tuple[PodAssignment, ...]:
    """Assigns the job's pods to nodes of the domain with the least to spare.

    The chosen cards or rings are also free in each of the `later` states.
    Of equally full nodes, the `roomy` ones come first.
    """

    def pick(among: NodeSet, count: int, needs: Amounts) -> list[int]:
        others = among & ~last_resort
        tiers = (others & preferred, others & ~preferred, among & last_resort)
        in_order = (each for nodes in tiers if nodes for each in _best_fit(shape, nodes, needs, free, roomy))
        return list(islice(in_order, count))

    def rank(nodes: FeasibleNodes) -> tuple[int, bool, int]:
        last_resorts_needed = max(0, shape.nodes - (nodes.workers & ~last_resort).bit_count())
        return last_resorts_needed, not nodes.workers & preferred, nodes.workers.bit_count()

    return shape.with_parts(shape.assign(min(domains, key=rank), pick), least_free(free.amount, *later), planned)


def _best_fit(shape: JobShape, among: NodeSet, needs: Amounts, free: FreeResources, roomy: NodeSet) -> Iterator[int]:
    """Yields the fullest nodes first, so that whole nodes stay free. Nodes where the pod strands devices come last."""
    devices = free.column(shape.pool.resource)
    per_device = shape.index.cached(("per device", shape.pool.name), default_per_device, shape.pool)
    stranding = []
    while among:
        equally_full = devices.lowest(among)
        among ^= equally_full
        left = devices.value(equally_full) - needs.get(shape.pool.resource, 0)
        with_the_rest = {name: needs[name] + amount * left for name, amount in per_device.items()}
        harmless = equally_full & free.fits(with_the_rest) if left else equally_full
        stranding.append(equally_full ^ harmless)
        while harmless:
            tightest = free.column(CPU).lowest(harmless & roomy or harmless)
            harmless ^= tightest
            yield from members(tightest)
    for nodes in stranding:
        while nodes:
            roomiest = free.column(CPU).highest(nodes)
            nodes ^= roomiest
            yield from members(roomiest)
