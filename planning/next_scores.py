"""Keeps fair share's scores current between two cycles, as further jobs are submitted."""

from bisect import bisect_right
from collections.abc import Mapping

from planning.cluster_state import ClusterState
from planning.ordering import FairShare, QueueRules, ShareScore
from planning.quota import Owner
from planning.request import Request


class NextScores:
    """The score of each member's next job. Without it, a burst of jobs would all rank as well as the first."""

    def __init__(self, published: Mapping[Owner, ShareScore], weights: Mapping[int, float]) -> None:
        """`published` is from the last cycle, and is empty under any other ordering."""
        self._published, self._rules = published, QueueRules(weights=weights)
        self._members: dict[Owner, float] = {}  # What the added jobs have added to each member's share.
        # By project, each added job's member score, in order, and what the job adds to the project's share.
        self._projects: dict[int, tuple[list[float], list[float]]] = {}
        self._known: dict[Owner, ShareScore] = {}  # A cache.

    def copy(self) -> "NextScores":
        other = NextScores(self._published, self._rules.weights)
        other._members = dict(self._members)
        other._projects = {project: (list(scores), list(sizes)) for project, (scores, sizes) in self._projects.items()}
        return other

    def get(self, owner: Owner) -> ShareScore | None:
        if owner.project not in self._projects or owner not in self._published:
            return self._published.get(owner)
        if owner not in self._known:
            (project, member), (scores, sizes) = self._published[owner], self._projects[owner.project]
            member += self._members.get(owner, 0)
            self._known[owner] = project + sum(sizes[: bisect_right(scores, member)]), member
        return self._known[owner]

    def add(self, request: Request, cluster: ClusterState) -> None:
        owner = request.owner
        if request.preemptible or (score := self.get(owner)) is None:
            return
        alone = FairShare([request], cluster, self._rules)
        before, after = alone.scores[request.id], alone.score_next_job(owner)
        scores, sizes = self._projects.setdefault(owner.project, ([], []))
        scores.insert(place := bisect_right(scores, score[1]), score[1])
        sizes.insert(place, after[0] - before[0])
        self._members[owner] = self._members.get(owner, 0) + after[1] - before[1]
        self._known.clear()
