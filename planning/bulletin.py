"""The little of a pass that a newcomer depends on, for another process to answer from."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from planning.backfill import KeepRecord
from planning.cluster_state import AdmittedJob, Placement
from planning.columns import Frozen, members
from planning.cycle import is_about_nodes
from planning.free_resources import PodAssignment
from planning.ordering import Ordering, Rank
from planning.outlook import CyclePlan
from planning.quota import Owner, ProjectUsage
from planning.reasons import Reason
from planning.request import Request
from planning.reservations import ReservedNodes
from planning.simulation import stands_in_line, waits


class Promise(NamedTuple):
    """The plan of an attempt whose pods the snapshot does not all count yet."""

    job: int
    attempt: int
    pods: tuple[PodAssignment, ...]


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
    bookings: list[ReservedNodes]  # Each with its nodes named.

    tallies: dict[int, ProjectUsage]
    pods: list[PodAssignment]  # Those that no later snapshot will count.
    promises: list[Promise]
    yielding: list[AdmittedJob]  # Preemptible jobs and, if there are any, those that are stopping.
    unbound_jobs: int
    obstacles: dict[int, Reason]

    moves: list[Move]
    in_line: dict[str, list[Rank]]  # By device type.
    shares: dict[Owner, tuple[float, float]]  # Under fair share, the merit of each member's next job.

    layout: str
    awaited_types: list[str]  # Those for whose nodes some job waits.
    room: dict[str, Frozen]  # As the pass found it. Only for that layout, and only if any type is awaited.


def bulletin_of(
    outlook: CyclePlan,
    *,
    pods: Iterable[PodAssignment] = (),
    promises: Iterable[Promise] = (),
    owners: Sequence[Owner] = (),
) -> Bulletin:
    """`holds` and `promises` together are what the pass's ledger holds beyond its snapshot."""
    ledger, rules, line = outlook.before, outlook.ground.rules, outlook.line
    in_line, awaited = defaultdict(list), set()
    for rank, (request, decision) in zip(line.ranks, outlook.in_order, strict=True):
        if stands_in_line(decision):
            in_line[request.device_type].append(rank)
        if waits(decision) and is_about_nodes(decision.reasons[0]):
            awaited.add(request.device_type)
    admitted = ledger.admitted if ledger.has_borrowers else []
    return Bulletin(
        ordering=rules.ordering,
        max_wait=rules.max_wait,
        bookings=[
            replace(booking, count=0, nodes=frozenset(ledger.index.nodes[each].name for each in members(nodes)))
            for booking, nodes in outlook.ground.calendar.resolved
        ],
        tallies=ledger.usage.tallies,
        pods=list(pods),
        promises=list(promises),
        yielding=[each for each in admitted if each.preemptible or each.gone_by is not None],
        unbound_jobs=ledger.unbound_jobs,
        obstacles=dict(ledger.obstacles),
        moves=[_move(outlook, place) for place in outlook.moves],
        in_line=dict(in_line),
        shares={owner: line.shares.merit_of_a_newcomer(owner) for owner in owners} if line.shares else {},
        layout=ledger.index.layout,
        awaited_types=sorted(awaited),
        room=ledger.room.frozen(outlook.after.room.resources) if awaited else {},
    )


def _move(outlook: CyclePlan, place: int) -> Move:
    rank, (request, decision) = outlook.line.ranks[place], outlook.in_order[place]
    if decision.claim:
        return Move(rank, request, decision.claim.placement, tuple(each.id for each in decision.claim.victims))
    return Move(rank, request, decision.placement, keep=outlook.board.keeps_made.get(request.id))
