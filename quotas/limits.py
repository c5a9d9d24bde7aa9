from collections.abc import Collection

from accounts.models import Membership
from planning.quota import Limits, Owner
from quotas.allowances import Allowance
from quotas.models import MemberQuota, ProjectCaps, ProjectQuota

_PARTS = ("devices", "cores", "memory_mib")


class LimitBook:
    """The limits of some owners, read in a fixed number of queries."""

    def __init__(self, owners: Collection[Owner]) -> None:
        projects, users = {owner.project for owner in owners}, {owner.user for owner in owners}
        members = Membership.objects.filter(project__in=projects, user__in=users, user__is_active=True)
        self._members = {Owner(*row) for row in members.values_list("project_id", "user_id")}
        quotas = ProjectQuota.objects.filter(project__in=projects).select_related("device_type")
        self._project_quotas = {(quota.project_id, quota.device_type.name): quota for quota in quotas}
        self._caps = {caps.project_id: caps for caps in ProjectCaps.objects.filter(project__in=projects)}
        own = MemberQuota.objects.filter(membership__project__in=projects, membership__user__in=users)
        rows = own.values_list("membership__project_id", "membership__user_id", "device_type__name", *_PARTS)
        self._own = {(Owner(project, user), name): Allowance(*parts) for project, user, name, *parts in rows}

    def open_types(self, project: int) -> list[str]:
        return sorted(name for owner, name in self._project_quotas if owner == project)

    def caps(self, project: int) -> ProjectCaps:
        return self._caps.get(project) or ProjectCaps()

    def own(self, owner: Owner, device_type: str) -> Allowance | None:
        return self._own.get((owner, device_type))

    def limits(self, owner: Owner, device_type: str) -> Limits | None:
        """None if the type is closed to the project, or the owner is no longer an active member."""
        quota = self._project_quotas.get((owner.project, device_type))
        if quota is None or owner not in self._members:
            return None
        project = quota.allowance
        member = self._own.get((owner, device_type), quota.member_default).within(project)
        caps = self.caps(owner.project)
        return Limits(
            member_devices=member.devices or 0,
            project_devices=quota.devices,
            cpu=caps.cpu_millis,
            memory=caps.memory_bytes,
            jobs=caps.running_jobs,
            member_cores=member.cores,
            member_card_memory=member.memory,
            project_cores=project.cores,
            project_card_memory=project.memory,
        )
