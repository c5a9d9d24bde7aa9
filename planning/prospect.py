"""What a pass over the queue means for a job that is not in it yet."""

from abc import ABC, abstractmethod
from threading import RLock

from planning.cluster_state import ClusterState
from planning.cycle import Board, Ground
from planning.decision import Decision
from planning.reasons import Code, Verdict, reason
from planning.request import Request

_MOST_BOARDS = 32


class Prospect(ABC):
    """A move is what one job in line changed for those behind it: it starts, it claims room, or room is kept for it.

    Threads may share a prospect. Whoever does more with it than `decide` holds its `lock`.
    """

    def __init__(self, before: ClusterState, ground: Ground) -> None:
        self.before, self.ground, self.lock = before, ground, RLock()
        self._boards: dict[int, Board] = {}  # By the number of moves made.

    @property
    @abstractmethod
    def after(self) -> ClusterState: ...

    def decide(self, newcomer: Request) -> Decision:
        """What the next pass would decide, if this job were submitted now."""
        with self.lock:
            board = self.board_for(newcomer)
            decision = board.decide(newcomer)
            starting = board.ledger.unbound_jobs - self.before.unbound_jobs
            if (
                starting
                and decision.verdict == Verdict.WILL_QUEUE
                and all(each.code != Code.JOBS_AHEAD for each in decision.reasons)
                and self._after(0).verdict(newcomer) == Verdict.STARTS_NOW
            ):
                ahead = reason(Code.JOBS_AHEAD, where="berth", jobs=starting)
                return decision._replace(reasons=(ahead, *decision.reasons))
            return decision

    def verdict(self, newcomer: Request) -> Verdict:
        with self.lock:
            return self.board_for(newcomer).verdict(newcomer)

    def board_for(self, newcomer: Request) -> Board:
        """As it would be when its turn came."""
        return self._after(self._moves_before(newcomer))

    def _after(self, moves: int) -> Board:
        if moves not in self._boards:
            if len(self._boards) >= _MOST_BOARDS:
                self._boards.popitem()
            board = Board(self.before, self.ground)
            self._replay(board, moves)
            self._boards[moves] = board
        return self._boards[moves]

    @abstractmethod
    def _moves_before(self, newcomer: Request) -> int: ...

    @abstractmethod
    def _replay(self, board: Board, moves: int) -> None: ...
