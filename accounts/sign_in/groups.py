"""Keeps memberships in line with a provider's groups. Memberships that an administrator made are never changed."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from copy import copy
from typing import TypeVar

from django.db import transaction

from accounts.models import GroupRule, Identity, Membership, Project, Role, User
from accounts.services import membership_delete, membership_save, memberships_delete
from core.audit.bulk import BulkWrite, write_with_retries

K = TypeVar("K")


def roles_for(groups: Collection[str]) -> dict[int, str]:
    """Returns the highest role that these groups give in each project."""
    return _highest_roles(_rules(), groups)


def roles_without_sign_in(
    rules: Iterable[tuple[K, str, str]], known: Collection[list[str] | None]
) -> dict[K, str] | None:
    """Returns a user's roles from the rules (project, group, role) and the stored groups of their identities.

    Returns None if no sign-in has reported any groups yet.
    """
    if known and all(groups is None for groups in known):
        return None
    return _highest_roles(rules, {name for groups in known for name in groups or ()})


def _rules() -> list[tuple[int, str, str]]:
    return list(GroupRule.objects.values_list("project", "name", "role"))


def _highest_roles(rules: Iterable[tuple[K, str, str]], groups: Collection[str]) -> dict[K, str]:
    roles: dict[K, str] = {}
    for project, group, role in rules:  # Python compares the names, because MySQL would ignore letter case.
        if group in groups and roles.get(project) != Role.MANAGER:
            roles[project] = role
    return roles


def memberships_need_more_than(groups: Collection[str], user: User) -> bool:
    """Returns whether the user would lose a project or a role if these were all their groups."""
    roles = roles_for(groups)
    memberships = user.memberships.filter(from_groups=True)
    return any(roles.get(each.project_id) not in (each.role, Role.MANAGER) for each in memberships)


@transaction.atomic
def memberships_follow_groups(*, user: User, join: bool = True) -> None:
    """Updates a user's memberships from the groups of each identity's last sign-in.

    Those groups may be old, so only a sign-in may `join` a project.
    """
    roles = roles_without_sign_in(_rules(), list(user.identities.values_list("groups", flat=True)))
    if roles is None:
        return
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
    """Updates a project's members from its rules.

    Call it once all changes to the rules are stored, or replacing a rule would remove its members.
    """
    write_with_retries(lambda: _follow_rules(project))


@transaction.atomic
def _follow_rules(project: Project) -> None:
    members = project.memberships.filter(from_groups=True).select_related("user")
    known = defaultdict(list)
    for user_id, groups in Identity.objects.filter(user__in=members.values("user")).values_list("user", "groups"):
        known[user_id].append(groups)
    rules, bulk, leaving = list(project.group_rules.values_list("project", "name", "role")), BulkWrite(), []
    for member in members:
        roles = roles_without_sign_in(rules, known[member.user_id])
        if roles is None or roles.get(project.pk) == member.role:
            continue
        if project.pk in roles:
            edited = copy(member)
            edited.role = roles[project.pk]
            bulk.update(member, edited)
        else:
            leaving.append(member)
    bulk.write()
    memberships_delete(memberships=leaving)


def group_rule_save(*, rule: GroupRule) -> None:
    rule.full_clean()
    rule.save()
