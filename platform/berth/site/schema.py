"""The site file's format. A new column needs one `column(...)` line here, and nothing else."""

import re
from dataclasses import replace
from typing import Any

from accounts.models import GroupRule, Identity, Membership, Project, User
from berth.site import grant_sections as grants
from berth.site import project_rows as quotas
from berth.site.cluster_rows import FURTHER_CLUSTERS
from berth.site.keys import Entries, Entry, Key, Normalized, Place, Record, column, rows, section
from berth.site.quota_values import QuotaValueKind
from berth.site.tables import DesiredRow, DesiredSite, ListIndex, Name, Site, StoredSite, column_defaults
from core.parsing.documents import Item
from core.parsing.fields import FilePaths, Flag, MapOf, Quantity, Text, Whole
from jobs.models import Image, ProjectPolicy, Volume
from quotas.models import ProjectCaps, ProjectCluster
from resources.devices.discovery import VENDORS
from resources.models import Cluster, DeviceType
from resources.validators import parse_cpu, parse_memory

QUOTAS = MapOf(QuotaValueKind())
USER_NAME = Normalized(User.normalize_username)

CLUSTERS = Entries(
    column("name", Cluster.name, required=True),
    column("kubeconfig", Cluster.kubeconfig, FilePaths()),
    column("placementTimeoutSeconds", Cluster.placement_timeout_seconds),
    column("startTimeoutSeconds", Cluster.start_timeout_seconds),
    column("stopTimeoutSeconds", Cluster.stop_timeout_seconds),
    column("overcommitFactor", Cluster.overcommit_factor),
    column("ordering", Cluster.ordering),
    column("maxWaitSeconds", Cluster.max_wait_seconds),
    column("halfLifeSeconds", Cluster.half_life_seconds),
    column("simulated", Cluster.simulated),
)

DEVICE_TYPES = Entries(
    column("name", DeviceType.name, required=True),
    column("kind", DeviceType.kind),
    column("resource", DeviceType.resource),
    column("nodeSelector", DeviceType.node_selector, MapOf(Text())),
    column("architecture", DeviceType.architecture),
    column("sharing", DeviceType.sharing),
    column("memoryFactor", DeviceType.memory_factor),
    column("cardMemoryMib", DeviceType.card_memory_mib),
    column("declared", DeviceType.declared),
    column("rule", DeviceType.rule),
    column("extraResources", DeviceType.extra_resources, MapOf(Whole())),
    column("runtimeClass", DeviceType.runtime_class),
    column("tolerations", DeviceType.tolerations, grants.NAMES),
)
# An entry with none of these adjusts a type that exists, and leaves them as they are.
DEFINING_KEYS = ("kind", "resource", "nodeSelector", "architecture", "sharing", "declared")

IDENTITIES = Entries(
    column("issuer", Identity.issuer, required=True),
    column("subject", Identity.subject, required=True),
)


def _folder_suffix_of(user: Place) -> str | None:
    return user.values(User)["folder_suffix"] or None


# Kept, so that removing a key neither lets a former colleague back in nor locks out an administrator.
USERS = Entries(
    column("name", User.username, USER_NAME, required=True),
    column("email", User.email, Normalized(User.objects.normalize_email), kept=True),
    column("administrator", User.is_superuser, kept=True),
    column("active", User.is_active, kept=True),
    column("uid", User.unix_user_id, kept=True),
    column("gid", User.unix_group_id, kept=True),
    replace(column("folderSuffix", User.folder_suffix, kept=True), get=_folder_suffix_of),
    rows("identities", Identity, IDENTITIES, kept=True),
)

CAPS = Record(
    column("cpu", ProjectCaps.cpu_millis, Quantity("cpu", parse_cpu)),
    column("memory", ProjectCaps.memory_bytes, Quantity("memory", parse_memory)),
    column("runningJobs", ProjectCaps.running_jobs),
)


def _put_member_user(wanted: DesiredSite, member: Name, name: str, item: Item) -> None:
    wanted.row(User, (name,), item)


def _put_from_groups(wanted: DesiredSite, member: Name, from_groups: bool | None, item: Item) -> None:
    """Listing a member from groups without this key makes them an ordinary member."""
    wanted.row(Membership, member, item).set("from_groups", bool(from_groups), item)


MEMBERS = Entries(
    replace(column("user", User.username, USER_NAME, required=True), put=_put_member_user),
    column("role", Membership.role),
    Key("fromGroups", Flag(), lambda member: member.values(Membership)["from_groups"] or None, _put_from_groups),
    Key("quotas", QUOTAS, quotas.member_quotas_of, quotas.put_member_quotas),
)

GROUPS = Entries(column("name", GroupRule.name, required=True), column("role", GroupRule.role))

PROJECTS = Entries(
    column("name", Project.name, required=True),
    column("description", Project.description),
    column("cluster", ProjectCluster.cluster, required=True),
    column("namespace", ProjectCluster.namespace),
    column("queue", ProjectCluster.queue),
    FURTHER_CLUSTERS,
    Key("quotas", QUOTAS, quotas.project_quotas_of, quotas.put_project_quotas),
    Key("defaultMemberQuotas", QUOTAS, quotas.member_defaults_of, quotas.put_member_defaults),
    section("caps", ProjectCaps, CAPS),
    section("policy", ProjectPolicy, grants.POLICY),
    rows("volumes", Volume, grants.VOLUMES),
    rows("groups", GroupRule, GROUPS, kept=True),
    rows("members", Membership, MEMBERS, kept=True),
)

SITE = Record(
    rows("clusters", Cluster, CLUSTERS, pruned=False),
    rows("deviceTypes", DeviceType, DEVICE_TYPES, pruned=False),
    rows("users", User, USERS, pruned=False),
    rows("projects", Project, PROJECTS, pruned=False),
    rows("images", Image, grants.IMAGES, kept=True),
)


def read_desired_site(root: Item) -> DesiredSite:
    """Errors are noted in `root.source`, and the values that have them are left out."""
    wanted = DesiredSite()
    SITE.put(wanted, (), SITE.read_or_report(root) or Entry(root, {}))
    for row in wanted.rows[DeviceType].values():
        _settle_definition(row)
    return wanted


def _settle_definition(row: DesiredRow) -> None:
    """An entry gives all of a type's definition, or none of it."""
    keys = {key.field.name: key.name for key in DEVICE_TYPES.record.keys if key.field and key.name in DEFINING_KEYS}
    row.omitted -= keys.keys()
    row.must_exist = all(row.item.at(name).value is None for name in keys.values())
    if not row.must_exist:
        defaults = {name: column_defaults(DeviceType)[name] for name in keys}
        vendors = (each for each in VENDORS if re.fullmatch(each.whole, row.given.get("resource", "")))
        defaults["kind"] = next((vendor.kind.value for vendor in vendors), defaults["kind"])
        row.given = defaults | row.given


def render_site(site: Site) -> dict[str, Any]:
    return SITE.show(Place(ListIndex(site), ()))


def site_export() -> dict[str, Any]:
    """Everything that is stored, as a site file has it."""
    return render_site(StoredSite())
