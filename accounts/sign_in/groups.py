"""Memberships that follow a provider's groups. One that an administrator made is never touched."""

from collections.abc import Collection

from django.db import transaction

from accounts.models import GroupRule, Membership, Project, Role, User
from accounts.projects import membership_delete, membership_save


def roles_for(groups: Collection[str]) -> dict[int, str]:
    """The highest role in each project."""
    roles: dict[int, str] = {}
    for rule in GroupRule.objects.all():  # Compared here, because MySQL would also match another letter case.
        if rule.name in groups and roles.get(rule.project_id) != Role.MANAGER:
            roles[rule.project_id] = rule.role
    return roles


def memberships_need_more_than(groups: Collection[str], user: User) -> bool:
    """Whether the user would lose a project or a role if these were all their groups."""
    roles = roles_for(groups)
    memberships = user.memberships.filter(from_groups=True)
    return any(roles.get(each.project_id) not in (each.role, Role.MANAGER) for each in memberships)


@transaction.atomic
def memberships_follow_groups(*, user: User, join: bool = True) -> None:
    """Goes by the groups of each identity's last sign-in. Those may be old, so only a sign-in may `join` a project."""
    known = list(user.identities.values_list("groups", flat=True))
    if not join and known and all(groups is None for groups in known):
        return
    roles = roles_for({name for groups in known for name in groups or ()})
    for membership in user.memberships.all():
        role = roles.pop(membership.project_id, None)
        if not membership.from_groups:
            continue
        if role is None:
            membership_delete(membership=membership)
        elif role != membership.role:
            membership.role = role
            membership_save(membership=membership)
    if join:
        for project_id, role in roles.items():
            membership_save(membership=Membership(project_id=project_id, user=user, role=role, from_groups=True))


def members_follow_rules(*, project: Project) -> None:
    """Call it once all changes to the project's rules are stored, or replacing a rule would remove its members."""
    for user in User.objects.filter(memberships__project=project, memberships__from_groups=True):
        memberships_follow_groups(user=user, join=False)


def group_rule_save(*, rule: GroupRule) -> None:
    rule.full_clean()
    rule.save()
