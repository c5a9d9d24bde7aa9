"""A timeline in a form that can be published, and read as it was at any position in the queue."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

import msgspec
from cachetools import LRUCache

from planning.cluster_state import Booking, ClusterState
from planning.columns import as_bytes
from planning.index import get_index
from planning.ordering import BEFORE_PREEMPTIBLE, Rank
from planning.profile import FOREVER, Change, ChangeTable, Profile, StoredProfile
from planning.quota import ProjectUsage, Usage
from planning.quota_timeline import QuotaChange, QuotaTimeline
from planning.snapshot import DISK, Snapshot
from planning.timeline import Timeline, get_groups

_MAX_CACHED_TIMELINES = 48
_EXACT_BITS = 4  # A number of jobs ahead is rounded up to so many binary digits, so that few timelines are needed.

_Ahead = tuple[int, int]  # How many of the stored ranked bookings a timeline has, and how many of the later ones.
_ProjectChanges = list[tuple[int, QuotaChange]]  # Each comes after the number of its job's rank.


@dataclass(frozen=True)
class StoredGroup:
    nodes: bytes
    profile: StoredProfile  # With every booking.
    undo: ChangeTable  # Takes the ranked bookings out again. It is in their order.
    numbers: list[int]  # For each change in `undo`, the number of its job's rank.


@dataclass(frozen=True)
class StoredTimeline:
    layout: str
    booked_nodes: list[str]
    nodes_by_job: dict[int, bytes]  # Of each booking, in that layout.
    groups: list[StoredGroup]
    ranks: list[Rank]  # In order, of the bookings that count only for the jobs behind them.
    usage: dict[int, ProjectUsage]
    peak: dict[int, ProjectUsage]
    arrays: tuple[dict[int, int], dict[int, int]]  # Their admitted jobs, now and at the peak.
    quota: dict[int, bytes]  # By project. Most forecasts need none, so each is encoded on its own.


def store_timeline(timeline: Timeline, cluster: ClusterState, ranked: Sequence[tuple[Rank, Booking]]) -> StoredTimeline:
    """`ranked` lists, in order, those of the timeline's bookings that a job with a lower rank need not respect."""
    index, groups, quota = cluster.index, timeline.groups, timeline.quota
    undo: defaultdict[int, list[Change]] = defaultdict(list)
    numbers: defaultdict[int, list[int]] = defaultdict(list)
    quota_undo: defaultdict[int, _ProjectChanges] = defaultdict(list)
    for number, (_, booking) in enumerate(ranked):
        for group, change in groups.changes(booking.placement.pods, booking.start, booking.end or FOREVER, 1):
            undo[group].append(change)
            numbers[group].append(number)
        for each in timeline.quota_changes(booking, -1):
            quota_undo[each.owner.project].append((number, each))
    resources = [each | {DISK} & set(cluster.free.resources) for each in groups.resources]
    return StoredTimeline(
        layout=index.layout,
        booked_nodes=index.names(timeline.booked_nodes),
        nodes_by_job={
            job: as_bytes(index.named(booking.placement.nodes)) for job, booking in timeline.bookings.items()
        },
        groups=[
            StoredGroup(
                as_bytes(nodes),
                timeline.profile(group).store(resources[group]),
                ChangeTable.of(undo[group]),
                numbers[group],
            )
            for group, nodes in enumerate(groups.nodes)
        ],
        ranks=[rank for rank, _ in ranked],
        usage=quota.usage.by_project,
        peak=quota.peak.by_project,
        arrays=(dict(quota.arrays), dict(quota.peak_arrays)),
        quota={
            project: msgspec.msgpack.encode((quota.changes(project), quota_undo[project]))
            for project in quota.peak.by_project.keys() | quota.projects_changed
        },
    )


class TimelineReader:
    """Reads a stored timeline on a snapshot that may be newer. A reader is not thread-safe."""

    def __init__(self, stored: StoredTimeline, snapshot: Snapshot, previous: "TimelineReader | None" = None) -> None:
        """`previous` read the same timeline on other nodes. What was added to it carries over."""
        self._stored, self._snapshot, self._index = stored, snapshot, get_index(snapshot)
        groups = [as_bytes(nodes) for nodes in get_groups(snapshot).nodes]
        # If nodes have joined or left, the stored profiles are of no use. Nothing fits on a booked node then.
        self.has_profiles = stored.layout == self._index.layout and groups == [each.nodes for each in stored.groups]
        self._booked_nodes = self._index.named(stored.booked_nodes)
        self._timelines = LRUCache[_Ahead, Timeline](_MAX_CACHED_TIMELINES)
        self._quota: dict[int, tuple[list[QuotaChange], _ProjectChanges]] = {}
        # What has happened since the timeline was stored. It counts at every rank.
        self._bookings: dict[int, Booking] = dict(previous._bookings) if previous else {}
        self._added: list[tuple[Booking, bool, bool]] = list(previous._added) if previous else []
        # The bookings of jobs that have arrived since, in order. Each counts only for the jobs behind it.
        self._ranked: list[tuple[Rank, Booking]] = list(previous._ranked) if previous else []

    def for_rank(self, rank: Rank) -> Timeline:
        """Returns the timeline with the bookings ahead of this rank. Far back in a queue, it has a few more."""
        ahead = self._count_ahead(rank)
        if (timeline := self._timelines.get(ahead)) is None:
            timeline = self._timelines[ahead] = self._build(ahead)
        return timeline

    def copy_for_rank(self, rank: Rank) -> Timeline:
        """The caller may change the result."""
        return self._build(self._count_ahead(rank))

    def add(self, booking: Booking, *, nodes: bool = True, preemptible: bool = False) -> None:
        self._added.append((booking, nodes, preemptible))
        for timeline in self._timelines.values():
            timeline.add(booking, nodes=nodes, preemptible=preemptible)

    def has_promise_of(self, job: int) -> bool:
        """Knows only the promises that were booked since the timeline was stored."""
        return job in self._bookings

    def book_at(self, rank: Rank, booking: Booking) -> None:
        stored, later = self._count_ahead(rank)
        self._ranked.insert(later, (rank, booking))
        own = self._timelines.pop((stored, later), None)
        for key in [key for key in self._timelines if key[1] > later]:
            del self._timelines[key]
        if own:
            own.book(booking)
            self._timelines[stored, later + 1] = own

    def book(self, booking: Booking) -> None:
        self._cancel_ranked(booking.job)
        self._bookings[booking.job] = booking
        for timeline in self._timelines.values():
            timeline.book(booking)

    def cancel(self, job: int) -> None:
        self._cancel_ranked(job)
        for timeline in self._timelines.values() if self._bookings.pop(job, None) else ():
            timeline.cancel(job)

    def _cancel_ranked(self, job: int) -> None:
        if any(booking.job == job for _, booking in self._ranked):
            self._ranked = [each for each in self._ranked if each[1].job != job]
            self._timelines.clear()

    def _count_ahead(self, rank: Rank) -> _Ahead:
        ranks = self._stored.ranks
        ahead = bisect_right(ranks, rank)
        rounding = (1 << max(0, ahead.bit_length() - _EXACT_BITS)) - 1
        most = bisect_left(ranks, BEFORE_PREEMPTIBLE) if rank < BEFORE_PREEMPTIBLE else len(ranks)
        return min(most, (ahead + rounding) & ~rounding), bisect_right(self._ranked, rank, key=itemgetter(0))

    def _build(self, counts: _Ahead) -> Timeline:
        stored, (arrays, peak_arrays), (ahead, later) = self._stored, self._stored.arrays, counts
        quota = QuotaTimeline(Usage(stored.usage), Counter(arrays), partial(self._load_quota, ahead))
        quota.peak, quota.peak_arrays = Usage(stored.peak), Counter(peak_arrays)
        timeline = Timeline(self._snapshot, quota, partial(self._load_profile, ahead))
        timeline.booked_nodes = self._booked_nodes
        for booking in (*self._bookings.values(), *(each for _, each in self._ranked[:later])):
            timeline.book(booking)
        for booking, nodes, preemptible in self._added:
            timeline.add(booking, nodes=nodes, preemptible=preemptible)
        return timeline

    def _load_profile(self, ahead: int, group: int) -> Profile:
        index = self._index
        if not self.has_profiles:
            return get_groups(self._snapshot).build_profile(group, lambda _: [0] * len(index.nodes))
        stored = self._stored.groups[group]
        # None of Berth's jobs uses a resource that the profile lacks.
        profile = Profile.restore(stored.profile, lambda resource: index.free(resource).values)
        if (kept := bisect_left(stored.numbers, ahead)) < len(stored.numbers):
            profile.add_table(stored.undo.after(kept))
        return profile

    def _load_quota(self, ahead: int, project: int) -> list[QuotaChange]:
        if project not in self._stored.quota:
            return []
        if project not in self._quota:
            shape = tuple[list[QuotaChange], _ProjectChanges]
            self._quota[project] = msgspec.msgpack.decode(self._stored.quota[project], type=shape)
        changes, undo = self._quota[project]
        return [*changes, *(change for number, change in undo if number >= ahead)]
