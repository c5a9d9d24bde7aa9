"""Stills of the foreseen future, from which any process can tell when a newcomer would start.

There are a few dozen, far apart where they lie far ahead. That can only make an estimate later.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import NamedTuple

from planning.columns import Frozen, NodeSet, as_bytes, from_bytes
from planning.cycle import Board
from planning.decision import Decision, Demand, full_gauges
from planning.devices import is_synthetic
from planning.free_resources import FreeResources
from planning.index import NodeIndex
from planning.outlook import CyclePlan
from planning.quota import ProjectUsage, Usage
from planning.reasons import Basis
from planning.request import Request
from planning.reservations import ReservationSchedule
from planning.simulation import Future, Start, stands_in_line, waits
from planning.snapshot import CPU, MEMORY, PODS, Snapshot

_SPACING = 1.15  # Each still is taken after this many times the steps of the one before.


class Still(NamedTuple):
    """When the jobs in line have had their turn at that moment."""

    moment: float
    bases: dict[str, Basis]  # By device type.
    room: dict[str, Frozen]
    kept: list[tuple[bytes, float]]  # Nodes, and from when they are needed.
    projects_keeping_quota: list[int]
    tallies: dict[int, ProjectUsage]  # By project: what differs from the still before.


class Film(NamedTuple):
    stills: list[Still]
    cut_short: bool
    in_line: dict[str, int]  # By device type, how many waiting jobs it accounts for.


@dataclass(frozen=True)
class Foresight:
    layout: str
    unplanned: dict[str, Frozen]  # As in the snapshot. The other rooms have only the resources that the pass touched.
    drained: dict[str, Frozen]
    alone: Film  # For a job that would be the first to wait for its device type.
    behind: Film | None  # For one behind others, if any wait.


def foresight_of(outlook: CyclePlan) -> Foresight:
    starting = [(request, made) for request, made in outlook.in_order if made.placement]
    behind = _Camera(outlook, outlook.in_order).film() if any(map(waits, outlook.decisions)) else None
    alone = _Camera(outlook, starting).film()
    index = outlook.before.index
    unplanned = FreeResources(index).frozen(also=index.remember("asked for", _asked_for, outlook.before.snapshot))
    return Foresight(index.layout, unplanned, outlook.ground.drained.frozen(), alone, behind)


def _asked_for(snapshot: Snapshot) -> set[str]:
    """Every resource that a job could need."""
    of_pools = {name for pool in snapshot.pools.values() for name in (pool.resource, *pool.extra_resources) if name}
    return {
        CPU,
        MEMORY,
        PODS,
        *of_pools,
        *(name for node in snapshot.nodes for name in node.capacity if is_synthetic(name)),
    }


class _Camera(Future):
    def __init__(self, outlook: CyclePlan, line: list[tuple[Request, Decision]]) -> None:
        super().__init__(outlook, line)
        followed = {each.id for each in self._waiting}
        self._in_line_by_type = Counter(
            request.device_type for request, made in line if request.id in followed and stands_in_line(made)
        )
        self._stills: list[Still] = []
        self._tallies: dict[int, ProjectUsage] = {}
        self._steps, self._next_still = 0, 0.0

    def film(self) -> Film:
        self.run()
        if not self._waiting:
            self._step()
            while self._advance():
                self._step()
            self._shoot(None)
        return Film(self._stills, self._gave_up, dict(self._in_line_by_type))

    def _carry_out(self, outlook: CyclePlan) -> None:
        super()._carry_out(outlook)
        self._step(outlook.board)

    def _step(self, board: Board | None = None) -> None:
        if self._ledger.now > self._began:
            self._steps += 1
            if self._steps >= self._next_still:
                self._next_still = self._steps * _SPACING
                self._shoot(board)

    def _shoot(self, board: Board | None) -> None:
        ledger, changes = self._ledger, {}
        for project in list(ledger.usage.tallies):
            if (tally := ledger.usage.of_project(project)) is not self._tallies.get(project):
                changes[project] = dict(tally.items() - self._tallies.get(project, {}).items())
                self._tallies[project] = tally
        self._stills.append(
            Still(
                moment=ledger.now,
                bases={name: self._basis(name) for name in ledger.snapshot.pools},
                room=ledger.room.frozen(),
                kept=[(as_bytes(keep.nodes), keep.start) for keep in board.node_keeps.values()] if board else [],
                projects_keeping_quota=board.projects_keeping_quota if board else [],
                tallies=changes,
            )
        )


class Viewer:
    """One film, beside the room that it began with."""

    def __init__(self, film: Film, unplanned: FreeResources) -> None:
        self.film, self._unplanned = film, unplanned
        self._usage: defaultdict[int, list[Usage]] = defaultdict(list)

    def first_start(self, request: Request, demand: Demand, calendar: ReservationSchedule, now: float) -> Start | None:
        job, project = demand.footprint, request.owner.project
        for number, (still, (room, kept)) in enumerate(zip(self.film.stills, self._scenes, strict=True)):
            if project in still.projects_keeping_quota or not job.seated(seats := job.seats(room)):
                continue
            moment = max(now, still.moment)
            barred = calendar.barred(request, moment)
            for nodes, needed_at in kept:
                barred |= 0 if needed_at < inf and request.ends_by(needed_at, starting=moment) else nodes
            if job.places(seats, barred) and not full_gauges(request, demand, self._usage_at(number, project)):
                basis = still.bases.get(request.device_type, Basis.ROOM_NOW)
                # Room without any job having ended: what holds the newcomer back is something that no film shows.
                return None if basis == Basis.ROOM_NOW else Start(moment, basis)
        return None

    @cached_property
    def _scenes(self) -> list[tuple[FreeResources, list[tuple[NodeSet, float]]]]:
        return [
            (
                FreeResources.thawed(self._unplanned.index, still.room, self._unplanned),
                [(from_bytes(nodes), start) for nodes, start in still.kept],
            )
            for still in self.film.stills
        ]

    def _usage_at(self, number: int, project: int) -> Usage:
        known = self._usage[project]
        for still in self.film.stills[len(known) : number + 1]:
            before = known[-1].of_project(project) if known else {}
            known.append(Usage({project: before | still.tallies.get(project, {})}))
        return known[number]


class ForesightViewer:
    """A foresight, ready to be asked."""

    def __init__(self, foresight: Foresight, index: NodeIndex) -> None:
        unplanned = FreeResources.thawed(index, foresight.unplanned)
        self.layout, self.drained = foresight.layout, FreeResources.thawed(index, foresight.drained, unplanned)
        self.alone = Viewer(foresight.alone, unplanned)
        self.behind = Viewer(foresight.behind, unplanned) if foresight.behind else self.alone
