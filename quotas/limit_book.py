from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache

from django.utils import timezone

from accounts.models import Membership
from planning.quota import Limits, Owner
from quotas.allowances import Allowance
from quotas.models import MemberQuota, ProjectCaps, ProjectQuota, QuotaRaise
from resources.models import Cluster
from resources.picture import inventory_of, picture_of

_PARTS = ("devices", "cores", "memory_mib")


class LimitBook:
    """The limits of some owners, and of any further projects, read in a fixed number of queries."""

    def __init__(self, owners: Collection[Owner] = (), *, projects: Iterable[int] = ()) -> None:
        projects, users = {*projects, *(owner.project for owner in owners)}, {owner.user for owner in owners}
        members = Membership.objects.filter(project__in=projects, user__in=users, user__is_active=True)
        self._members = {Owner(*row) for row in members.values_list("project_id", "user_id")}
        quotas = ProjectQuota.objects.filter(project__in=projects).select_related("device_type")
        self._project_quotas = {(quota.project_id, quota.device_type.name): quota for quota in quotas}
        self._caps = {caps.project_id: caps for caps in ProjectCaps.objects.filter(project__in=projects)}
        own = MemberQuota.objects.filter(membership__project__in=projects, membership__user__in=users)
        rows = own.values_list("membership__project_id", "membership__user_id", "device_type__name", *_PARTS)
        self._own = {(Owner(project, user), name): Allowance(*parts) for project, user, name, *parts in rows}
        self._raises: defaultdict[tuple[Owner | int, str], list[QuotaRaise]] = defaultdict(list)
        in_force = QuotaRaise.objects.filter(project__in=projects, ends_at__gt=timezone.now())
        for each in in_force.select_related("membership__user", "device_type"):
            who = Owner(each.project_id, each.membership.user_id) if each.membership else each.project_id
            self._raises[who, each.device_type.name].append(each)
        self._first_lapse = min((each.ends_at for raises in self._raises.values() for each in raises), default=None)
        self._card_sizes = cache(_card_sizes)

    @property
    def has_lapsed(self) -> bool:
        """A raise that it counts has ended since it was read."""
        return self._first_lapse is not None and self._first_lapse <= timezone.now()

    def open_types(self, project: int) -> list[str]:
        return sorted(name for owner, name in self._project_quotas if owner == project)

    def caps(self, project: int) -> ProjectCaps:
        return self._caps.get(project) or ProjectCaps()

    def own(self, owner: Owner, device_type: str) -> Allowance | None:
        return self._own.get((owner, device_type))

    def raises(self, who: Owner | int, device_type: str) -> list[QuotaRaise]:
        """Those in force, of a member or of a project."""
        return self._raises.get((who, device_type), [])

    def card(self, project: int, device_type: str) -> int:
        """One card's memory in the project's cluster. 0 unless the type is open and its cards can be shared."""
        quota = self._project_quotas.get((project, device_type))
        return self._card_sizes(project).get(device_type, 0) if quota and quota.device_type.sharing else 0

    def project_limits(self, project: int, device_type: str) -> Limits | None:
        """As for a member who may use all that the project has. None if the type is closed to it."""
        return self._limits(project, device_type, None)

    def limits(self, owner: Owner, device_type: str) -> Limits | None:
        """None if the type is closed to the project, or the owner is no longer an active member."""
        return self._limits(owner.project, device_type, owner) if owner in self._members else None

    def _limits(self, project: int, device_type: str, owner: Owner | None) -> Limits | None:
        quota = self._project_quotas.get((project, device_type))
        if quota is None:
            return None
        ours = mine = self._raised(quota.allowance, project, quota)
        if owner:
            mine = self._raised(self._own.get((owner, device_type), quota.member_default).within(ours), owner, quota)
        caps = self.caps(project)
        return Limits(
            member_devices=mine.devices or 0,
            project_devices=ours.devices or 0,
            cpu=caps.cpu_millis,
            memory=caps.memory_bytes,
            jobs=caps.running_jobs,
            member_cores=mine.cores,
            member_card_memory=mine.memory,
            project_cores=ours.cores,
            project_card_memory=ours.memory,
        )

    def _raised(self, allowance: Allowance, who: Owner | int, quota: ProjectQuota) -> Allowance:
        name = quota.device_type.name
        for each in self.raises(who, name):
            allowance = allowance.plus(each.allowance, self.card(quota.project_id, name))
        return allowance


def _card_sizes(project: int) -> dict[str, int]:
    """Of each type, in the first of the project's clusters that has such cards: they are read last to first."""
    clusters = Cluster.objects.filter(project_links__project=project).order_by("-project_links__position")
    pools = (pool for cluster in clusters for pool in picture_of(inventory_of(cluster)).snapshot.pools.values())
    return {pool.name: pool.card_memory for pool in pools if pool.card_memory}
