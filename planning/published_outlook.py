"""A published pass, laid over the newest snapshot and followed by the jobs that have been submitted since."""

from bisect import bisect_right, insort
from collections.abc import Callable, Iterable
from dataclasses import replace
from operator import attrgetter

from planning.bulletin import Bulletin, Move
from planning.cluster_state import ClusterState
from planning.columns import union
from planning.cycle import Board, Ground
from planning.decision import Decision, Demand, assess
from planning.devices import unreported_card_use
from planning.foresight import ForesightViewer
from planning.free_resources import FreeResources, PodAssignment, split_counted_pods
from planning.index import get_index
from planning.ordering import Ordering, QueueRules, Rank, rank_of
from planning.prospect import Prospect
from planning.quota import Usage
from planning.reasons import Basis
from planning.request import Request
from planning.simulation import Start, stands_in_line, told_start, waits, why_never
from planning.snapshot import Amounts, Snapshot

Counted = Callable[[int, int], Amounts]  # For a job and an attempt: by node, the pods that the snapshot counts.

_RANK = attrgetter("rank")
_MOST_UNFORESEEN = 10  # With more jobs ahead of it than the foresight knew of, a newcomer is told no time.


class PublishedOutlook(Prospect):
    """It goes through no queue and knows no running jobs, so it cannot keep room for one that has only just arrived."""

    def __init__(
        self,
        bulletin: Bulletin,
        snapshot: Snapshot,
        counted: Counted,
        *,
        now: float,
        stale: bool = False,
        earlier: "PublishedOutlook | None" = None,
    ) -> None:
        """`earlier` is the same bulletin on an earlier snapshot. Its arrivals carry over."""
        self.bulletin, self._counted, self._index = bulletin, counted, get_index(snapshot)
        promised = [hold for each in bulletin.promises for hold in self._still_held(each.pods, each.job, each.attempt)]
        ledger = ClusterState(
            snapshot,
            now=now,
            usage=Usage(bulletin.tallies),
            pods=[*bulletin.pods, *promised],
            admitted=bulletin.yielding,
            unbound_jobs=bulletin.unbound_jobs,
            stale=stale,
            obstacles=bulletin.obstacles,
        )
        alike = earlier and earlier._index.first is self._index.first
        super().__init__(ledger, earlier.ground if earlier and alike else _ground_of(bulletin, ledger))
        self._moves: list[Move] = list(earlier._moves if earlier else bulletin.moves)
        in_line = earlier._in_line if earlier else bulletin.in_line
        self._in_line: dict[str, list[Rank]] = {name: list(ranks) for name, ranks in in_line.items()}
        self.ahead: ForesightViewer | None = None
        if earlier:
            self.lock = earlier.lock

    @property
    def after(self) -> ClusterState:
        with self.lock:
            return self._after(len(self._moves)).ledger

    def set_clock(self, now: float) -> None:
        with self.lock:
            self.before.now = now
            for board in self._boards.values():
                board.ledger.now = now

    def arrive(self, request: Request) -> None:
        with self.lock:
            rank, place = self._rank(request), self._moves_before(request)
            board = self._after(place)
            decision = board.decide(request)
            if stands_in_line(decision):
                insort(self._in_line.setdefault(request.device_type, []), rank)
            if decision.placement:
                board.take(request, decision.placement)
                self._moves.insert(place, Move(rank, request, decision.placement))
                self._boards = {moves: each for moves, each in self._boards.items() if moves < place}
                self._boards[place + 1] = board

    def start_of(self, newcomer: Request, decision: Decision) -> Start:
        now = self.before.now
        if newcomer.delay:
            return Start(None, Basis.NOT_IN_LINE)
        if not waits(decision):
            return told_start(decision, None, now, None)
        rivals = bisect_right(self._in_line.get(newcomer.device_type, ()), self._rank(newcomer))
        return told_start(decision, self._foreseen(newcomer, decision, rivals), now, rivals + 1)

    def _foreseen(self, newcomer: Request, decision: Decision, rivals: int) -> Start | None:
        ledger, ahead, calendar = self.before, self.ahead, self.ground.calendar
        if decision.claim:
            gone = [ledger.now + victim.grace for victim in decision.claim.victims]
            stopping = [each.gone_by for each in ledger.admitted if each.gone_by is not None]
            return Start(max([ledger.now, *(gone or stopping)]), Basis.GRACE_PERIOD)
        if ahead is None or ahead.layout != self._index.layout:
            return None
        viewer, demand = ahead.behind if rivals else ahead.alone, assess(newcomer, ledger)
        assert isinstance(demand, Demand)
        why = why_never(newcomer, decision, ledger, calendar, ahead.drained)
        if why == Basis.NOT_IN_LINE:
            return Start(None, why)
        known = rivals <= viewer.film.in_line.get(newcomer.device_type, 0) + _MOST_UNFORESEEN
        if known and (start := viewer.first_start(newcomer, demand, calendar, ledger.now)):
            return start
        return None if why == Basis.RUN_TIMES_UNKNOWN and (viewer.film.cut_short or not known) else Start(None, why)

    def _rank(self, request: Request) -> Rank:
        share: tuple[float, ...] = ()
        if self.bulletin.ordering == Ordering.FAIR_SHARE:
            share = (0, 0) if request.preemptible else self.bulletin.shares.get(request.owner, (0, 0))
        return rank_of(request, self.ground.rules, self.before.now, share)

    def _moves_before(self, newcomer: Request) -> int:
        return bisect_right(self._moves, self._rank(newcomer), key=_RANK) if self._moves else 0

    def _replay(self, board: Board, moves: int) -> None:
        for _, request, placement, victims, keep in self._moves[:moves]:
            if keep:
                board.hold_for(keep.slot, keep.keep_for(request, self._index))
            elif placement:
                # A later attempt counts twice once it is bound, until the pass that its binding asks for.
                left = replace(placement, pods=self._still_held(placement.pods, request.id, 1))
                board.take(
                    request, left, [each for each in self.before.admitted if each.id in victims] if victims else ()
                )

    def _still_held(self, planned: Iterable[PodAssignment], job: int, attempt: int) -> tuple[PodAssignment, ...]:
        if not (counted := self._counted(job, attempt)):
            return tuple(planned)
        seen, awaited = split_counted_pods(planned, counted)
        return (*awaited, *unreported_card_use(seen, self._index))


def _ground_of(bulletin: Bulletin, ledger: ClusterState) -> Ground:
    ground, index = (
        Ground(ledger, QueueRules(bulletin.ordering, bulletin.max_wait, bookings=bulletin.bookings)),
        ledger.index,
    )
    if bulletin.awaited_types and bulletin.layout == index.layout:
        pools = ledger.snapshot.pools
        nodes = union(index.in_pool(pools[name]) for name in pools.keys() & bulletin.awaited_types)
        ground.awaited = nodes, FreeResources.thawed(index, bulletin.room)
    return ground
