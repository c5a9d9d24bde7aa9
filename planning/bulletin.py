"""The little of a pass that a newcomer depends on, for another process to answer from."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from planning.board import is_about_nodes
from planning.columns import Frozen, members
from planning.keeping import KeepRecord
from planning.ledger import Placement, Tenant
from planning.ordering import Ordering, Rank
from planning.outlook import Outlook
from planning.quota import Owner, Tally
from planning.reasons import Reason
from planning.request import Request
from planning.reservations import Booking
from planning.room import Hold
from planning.starts import stands_in_line, waits


class Promise(NamedTuple):
    """The plan of an attempt whose pods the snapshot does not all count yet."""

    job: int
    attempt: int
    holds: tuple[Hold, ...]


class Move(NamedTuple):
    rank: Rank
    request: Request
    placement: Placement | None = None
    victims: tuple[int, ...] = ()
    keep: KeepRecord | None = None


@dataclass(frozen=True)
class Bulletin:
    ordering: Ordering
    max_wait: int | None
    bookings: list[Booking]  # Each with its nodes named.

    tallies: dict[int, Tally]
    holds: list[Hold]  # Those that no later snapshot will count.
    promises: list[Promise]
    yielding: list[Tenant]  # Preemptible jobs and, if there are any, those that are stopping.
    unbound_jobs: int
    obstacles: dict[int, Reason]

    moves: list[Move]
    in_line: dict[str, list[Rank]]  # By device type.
    shares: dict[Owner, tuple[float, float]]  # Under fair share, the merit of each member's next job.

    layout: str
    awaited_types: list[str]  # Those for whose nodes some job waits.
    room: dict[str, Frozen]  # As the pass found it. Only for that layout, and only if any type is awaited.


def bulletin_of(
    outlook: Outlook, *, holds: Iterable[Hold] = (), promises: Iterable[Promise] = (), owners: Sequence[Owner] = ()
) -> Bulletin:
    """`holds` and `promises` together are what the pass's ledger holds beyond its snapshot."""
    ledger, rules, line = outlook.before, outlook.ground.rules, outlook.line
    in_line, awaited = defaultdict(list), set()
    for rank, (request, decision) in zip(line.ranks, outlook.in_order, strict=True):
        if stands_in_line(decision):
            in_line[request.device_type].append(rank)
        if waits(decision) and is_about_nodes(decision.reasons[0]):
            awaited.add(request.device_type)
    tenants = ledger.tenants if ledger.has_borrowers else []
    return Bulletin(
        ordering=rules.ordering,
        max_wait=rules.max_wait,
        bookings=[
            replace(booking, count=0, nodes=frozenset(ledger.index.nodes[each].name for each in members(nodes)))
            for booking, nodes in outlook.ground.calendar.entries
        ],
        tallies=ledger.usage.tallies,
        holds=list(holds),
        promises=list(promises),
        yielding=[each for each in tenants if each.preemptible or each.gone_by is not None],
        unbound_jobs=ledger.unbound_jobs,
        obstacles=dict(ledger.obstacles),
        moves=[_move(outlook, place) for place in outlook.moves],
        in_line=dict(in_line),
        shares={owner: line.shares.merit_of_a_newcomer(owner) for owner in owners} if line.shares else {},
        layout=ledger.index.layout,
        awaited_types=sorted(awaited),
        room=ledger.room.frozen(outlook.after.room.resources) if awaited else {},
    )


def _move(outlook: Outlook, place: int) -> Move:
    rank, (request, decision) = outlook.line.ranks[place], outlook.in_order[place]
    if decision.claim:
        return Move(rank, request, decision.claim.placement, tuple(each.id for each in decision.claim.victims))
    return Move(rank, request, decision.placement, keep=outlook.board.keeps_made.get(request.id))
