"""What each process remembers of a project, so that a question about a job needs no query for it."""

import time
from dataclasses import dataclass, field

from accounts.models import Membership, User
from accounts.selectors import get_membership
from jobs.policy import Policies
from jobs.scheduler.marks import CacheVersions
from planning.quota import Owner
from quotas.models import ProjectCluster
from quotas.selectors import QuotaLimits
from resources.models import DeviceType

_LONGEST_KEPT_SECONDS = 120


class Roster:
    def __init__(self, project: int) -> None:
        members = Membership.objects.filter(project=project).select_related("project", "user")
        self.members = {each.user_id: each for each in members}
        self.links = tuple(ProjectCluster.objects.filter(project=project).select_related("cluster", "project"))
        owners = [Owner(project, user) for user in self.members]
        self.limits, self.policies = QuotaLimits(owners, projects=[project]), Policies(owners, projects=[project])


@dataclass
class Rosters:
    site: object = None
    made_at: float = 0
    _by_id: dict[int, Roster] = field(default_factory=dict)
    _ids: dict[str, int] = field(default_factory=dict)
    _types: list[DeviceType] | None = None

    @property
    def types(self) -> list[DeviceType]:
        if self._types is None:
            self._types = list(DeviceType.objects.all())
        return self._types

    def of(self, project: int) -> Roster:
        roster = self._by_id.get(project)
        if roster is None or roster.limits.has_expired:
            roster = self._by_id[project] = Roster(project)
        return roster

    def of_member(self, user: User, project_name: str) -> tuple[Roster, Membership]:
        """Raises InvalidField for anyone else."""
        if project_name in self._ids and user.pk in (roster := self.of(self._ids[project_name])).members:
            return roster, roster.members[user.pk]
        membership = get_membership(user, project_name)
        self._ids[membership.project.name] = membership.project_id
        if user.pk not in self.of(membership.project_id).members:  # They joined after the marks were read.
            self._by_id.pop(membership.project_id, None)
        return self.of(membership.project_id), membership


_latest = Rosters()


def rosters_at(marks: CacheVersions) -> Rosters:
    global _latest
    rosters = _latest
    fresh = 0 <= time.time() - rosters.made_at < _LONGEST_KEPT_SECONDS
    if marks.site is None or rosters.site != marks.site or not fresh:
        rosters = _latest = Rosters(marks.site, time.time())
    return rosters
