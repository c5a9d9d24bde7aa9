"""The site file's keys for OIDC and LDAP: whose account is whose, and which groups belong to a project."""

from accounts.models import GroupRule, Identity, Project, User
from accounts.sign_in.groups import group_rule_save
from accounts.sign_in.identities import identity_delete, identity_save
from berth.documents.items import Item
from berth.site.keys import Entries, Entry, column

IDENTITIES = Entries(
    column("issuer", Identity.issuer, required=True),
    column("subject", Identity.subject, required=True),
)

GROUPS = Entries(column("name", GroupRule.name, required=True), column("role", GroupRule.role))


def put_identities(user: User, entries: list[Entry], item: Item) -> None:
    wanted = {entry.values["issuer"]: entry for entry in entries if "subject" in entry.values}  # Else reported.
    stored = {identity.issuer: identity for identity in user.identities.all()}
    for issuer, entry in wanted.items():
        IDENTITIES.record.fill(identity := stored.pop(issuer, None) or Identity(user=user), entry)
        with IDENTITIES.record.reporting(entry.item):
            identity_save(identity=identity)
    for identity in stored.values():
        identity_delete(identity=identity)


def put_groups(project: Project, entries: list[Entry], item: Item) -> None:
    unnamed = {rule.name.casefold(): rule for rule in project.group_rules.all()}
    for entry in entries:
        rule = unnamed.pop(entry.values["name"].casefold(), None) or GroupRule(project=project)
        GROUPS.record.fill(rule, entry)
        with GROUPS.record.reporting(entry.item):
            group_rule_save(rule=rule)
    for rule in unnamed.values():
        rule.delete()
