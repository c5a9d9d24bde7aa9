"""A pass over the queue."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property

from planning.cluster_state import ClusterState
from planning.cycle import Board, Ground
from planning.decision import Decision
from planning.ordering import Line, QueueRules
from planning.prospect import Prospect
from planning.request import Request


class CyclePlan(Prospect):
    """`decisions` is in the order of `queue`; `line.order` is the order in which they were made."""

    def __init__(self, ledger: ClusterState, queue: Sequence[Request], ground: Ground) -> None:
        super().__init__(ledger, ground)
        self.queue = queue
        self.line = Line(queue, ledger, ground.rules)
        self.board = Board(ledger, ground)
        self.moves: list[int] = []  # The places in the line at which the board changed.
        made = {}
        for place, each in enumerate(self.line.order):
            made[each] = decision = self.board.decide(queue[each])
            if self.board.record(queue[each], decision):
                self.moves.append(place)
        self.decisions = [made[each] for each in range(len(queue))]
        self._boards[len(self.moves)] = self.board

    @property
    def after(self) -> ClusterState:
        return self.board.ledger

    @cached_property
    def in_order(self) -> list[tuple[Request, Decision]]:
        return [(self.queue[each], self.decisions[each]) for each in self.line.order]

    def _moves_before(self, newcomer: Request) -> int:
        return bisect_left(self.moves, self.line.place_of(newcomer)) if self.moves else 0

    def _replay(self, board: Board, moves: int) -> None:
        for place in self.moves[:moves]:
            board.record(*self.in_order[place])


def plan_cycle(ledger: ClusterState, queue: Sequence[Request], rules: QueueRules | None = None) -> CyclePlan:
    return CyclePlan(ledger, queue, Ground(ledger, rules or QueueRules()))
