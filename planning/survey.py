"""Sorts a pool's nodes by what they could do for one job."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from planning.cluster import CPU, Amounts, Node, Pool
from planning.ledger import Ledger
from planning.request import Request, server_needs, worker_needs


@dataclass(frozen=True)
class Seats:
    """The nodes where a worker fits, where a parameter server does, and where both do at once."""

    workers: list[Node]
    servers: list[Node]
    both: frozenset[Node]

    def assign(self, workers: int, servers: int) -> tuple[list[Node], list[Node]]:
        """As many as can be seated, each kind one to a node. Workers go first where they cost no server a seat."""
        if not servers:
            return self.workers[:workers], []
        contested = (set(self.workers) & set(self.servers)) - self.both
        chosen = sorted(self.workers, key=contested.__contains__)[:workers]
        lost = contested.intersection(chosen)
        return chosen, [node for node in self.servers if node not in lost][:servers]

    def suffice(self, request: Request) -> bool:
        workers, servers = self.assign(request.nodes, request.servers.count)
        return (len(workers), len(servers)) == (request.nodes, request.servers.count)


class Survey:
    """The nodes of one topology domain, or of the whole pool for a job that names none."""

    def __init__(self, nodes: Sequence[Node], request: Request, pool: Pool, ledger: Ledger) -> None:
        self.nodes = nodes
        self._pool, self._ledger = pool, ledger
        self._tolerated = pool.tolerated | request.constraints.tolerated
        self._worker = worker_needs(request, pool)
        self._server = server_needs(request, pool) if request.servers.count else {}
        self._together = Counter(self._worker) + Counter(self._server)
        self._devices = self._worker.get(pool.resource, 0)

    @cached_property
    def if_empty(self) -> Seats:
        workers = [node for node in self.nodes if node.could_hold(self._worker)]
        servers = [node for node in self.nodes if node.could_hold(self._server)] if self._server else []
        return Seats(workers, servers, frozenset(node for node in servers if node.could_hold(self._together)))

    @cached_property
    def usable(self) -> list[Node]:
        """Large enough for a worker, open, and with enough healthy devices."""
        return [node for node in self.if_empty.workers if not self._why_unusable(node)]

    @cached_property
    def with_devices(self) -> list[Node]:
        return [node for node in self.usable if self._ledger.free(node, self._pool.resource) >= self._devices]

    @cached_property
    def now(self) -> Seats:
        has_room = self._ledger.has_room
        workers = [node for node in self.with_devices if has_room(node, self._worker)]
        open_to_servers = [node for node in self.if_empty.servers if not node.closure(self._tolerated)]
        servers = [node for node in open_to_servers if has_room(node, self._server)]
        both = frozenset(node for node in servers if has_room(node, self._together))
        return Seats(sorted(workers, key=self._fullness), sorted(servers, key=self._fullness), both)

    @cached_property
    def unavailable(self) -> Counter[str]:
        """Why the nodes that are large enough but not usable are not."""
        return Counter(filter(None, map(self._why_unusable, self.if_empty.workers)))

    @cached_property
    def unavailable_but_idle(self) -> int:
        resource = self._pool.resource
        unusable = [node for node in self.if_empty.workers if self._why_unusable(node)]
        return sum(node.size(resource) - node.requested.get(resource, 0) >= self._devices for node in unusable)

    def _why_unusable(self, node: Node) -> str:
        healthy = node.allocatable.get(self._pool.resource, 0) >= self._devices
        return str(node.closure(self._tolerated) or ("" if healthy else "unhealthy"))

    def _fullness(self, node: Node) -> tuple[int, int, str]:
        """The fullest first, so that whole nodes stay free for jobs that need them."""
        return self._ledger.free(node, self._pool.resource), self._ledger.free(node, CPU), node.name


def surveys(request: Request, pool: Pool, ledger: Ledger) -> list[Survey]:
    """One for each place where the whole job could go. None if no node meets its constraints."""
    servers: Amounts = server_needs(request, pool) if request.servers.count else {}
    topology = request.constraints.topology if request.nodes + request.servers.count > 1 else ""
    key = (pool.name, request.constraints, topology, tuple(worker_needs(request, pool).items()), tuple(servers.items()))
    if key not in ledger.memo:
        domains = defaultdict(list)
        for node in pool.nodes:
            if request.constraints.admit(node) and (not topology or topology in node.labels):
                domains[node.labels[topology] if topology else ""].append(node)
        ledger.memo[key] = [Survey(domains[name], request, pool, ledger) for name in sorted(domains)]
    found: list[Survey] = ledger.memo[key]
    return found
