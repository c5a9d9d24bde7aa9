"""What follows for members from groups when a site file changes a project's groups or unlinks an identity."""

from accounts.models import GroupRule, Identity, Membership
from accounts.sign_in.groups import roles_without_sign_in
from berth.site.tables import Index, Name, Site, Stored, Table
from quotas.models import MemberQuota


def follow_groups(stored: Stored, site: Site) -> None:
    """Edits `site`, as `members_follow_rules` does the database."""

    def differing(table: Table) -> set[Name]:
        before, after = stored.rows[table], site.rows[table]
        return {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}

    projects, members = {name[0] for name in differing(GroupRule)}, differing(Membership)
    unlinked = {name[0] for name in stored.rows[Identity].keys() - site.rows[Identity].keys()}
    rules = [(project, group, values["role"]) for (project, group), values in site.rows[GroupRule].items()]
    index = Index(site.copy())
    for (project, user), values in index.site.rows[Membership].items():
        if not values["from_groups"] or not (project in projects or user in unlinked or (project, user) in members):
            continue
        groups = [
            stored.models[Identity][name].groups
            if stored.rows[Identity].get(name) == site.rows[Identity][name]
            else None
            for name in index.under(Identity, (user,))
        ]
        roles = roles_without_sign_in(rules, groups)
        if roles is None or (not groups and user not in unlinked):  # Without an identity, the entry is an error.
            continue
        if project in roles:
            site.rows[Membership][project, user] = values | {"role": roles[project]}
            continue
        del site.rows[Membership][project, user]
        for quota in index.under(MemberQuota, (project, user)):
            del site.rows[MemberQuota][quota]
