"""A pass over the queue, and what it means for a job that is not in it yet."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property

from planning.board import Board, Ground
from planning.decision import Decision
from planning.ledger import Ledger
from planning.ordering import Line, QueueRules
from planning.reasons import Code, Verdict, reason
from planning.request import Request


class Outlook:
    """`decisions` is in the order of `queue`; `line.order` is the order in which they were made."""

    def __init__(self, ledger: Ledger, queue: Sequence[Request], ground: Ground) -> None:
        self.before, self.queue, self.ground = ledger, queue, ground
        self.line = Line(queue, ledger, ground.rules)
        self.board = Board(ledger, ground)
        self._moves: list[int] = []  # The places in the line at which the board changed.
        made = {}
        for place, each in enumerate(self.line.order):
            made[each] = decision = self.board.decide(queue[each])
            if self.board.record(queue[each], decision):
                self._moves.append(place)
        self.decisions = [made[each] for each in range(len(queue))]
        self._boards = {len(self._moves): self.board}

    @property
    def after(self) -> Ledger:
        return self.board.ledger

    @cached_property
    def in_order(self) -> list[tuple[Request, Decision]]:
        return [(self.queue[each], self.decisions[each]) for each in self.line.order]

    def decide(self, newcomer: Request) -> Decision:
        """What the next pass would decide, if this job were submitted now."""
        board = self.board_for(newcomer)
        decision = board.decide(newcomer)
        starting = board.ledger.unbound_jobs - self.before.unbound_jobs
        told = any(each.code == Code.JOBS_AHEAD for each in decision.reasons)
        if (
            decision.verdict == Verdict.WILL_QUEUE
            and starting
            and not told
            and self._after(0).decide(newcomer).placement
        ):
            ahead = reason(Code.JOBS_AHEAD, where="berth", jobs=starting)
            return decision._replace(reasons=(ahead, *decision.reasons))
        return decision

    def board_for(self, newcomer: Request) -> Board:
        """As it would be when its turn came."""
        return self._after(bisect_left(self._moves, self.line.place_of(newcomer)))

    def _after(self, moves: int) -> Board:
        if moves not in self._boards:
            board = Board(self.before, self.ground)
            for place in self._moves[:moves]:
                board.record(*self.in_order[place])
            self._boards[moves] = board
        return self._boards[moves]


def plan_pass(ledger: Ledger, queue: Sequence[Request], rules: QueueRules | None = None) -> Outlook:
    return Outlook(ledger, queue, Ground(ledger, rules or QueueRules()))
