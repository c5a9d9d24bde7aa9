"""The site file's format. A new column needs one `column(...)` line here, and nothing else."""

from operator import attrgetter
from typing import Any

from django.db.models import Prefetch

from accounts.models import Membership, Project, User
from accounts.projects import membership_delete, membership_save
from berth.documents.items import Item
from berth.documents.values import FilePaths, Flag, MapOf, Quantity, Text, Whole
from berth.site import grant_sections as grants
from berth.site import project_rows as rows
from berth.site import sign_in_sections as sign_in
from berth.site.cluster_rows import FURTHER_CLUSTERS, further_links_of
from berth.site.keys import Entries, Entry, Key, Record, column
from berth.site.quota_values import QuotaValue
from jobs.models import Image
from quotas.models import ProjectCaps, ProjectCluster
from quotas.services import limit_save, limits_changed
from resources.amounts import parse_cpu, parse_memory
from resources.models import Cluster, DeviceType

QUOTAS = MapOf(QuotaValue())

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

# Kept, so that applying an old file neither lets a former colleague back in nor locks out an administrator.
USERS = Entries(
    column("name", User.username, required=True),
    column("email", User.email, kept=True),
    column("administrator", User.is_superuser, kept=True),
    column("active", User.is_active, kept=True),
    column("uid", User.unix_user_id, kept=True),
    column("gid", User.unix_group_id, kept=True),
    Key("folderSuffix", Text(), lambda user: user.folder_suffix or None, field=User.folder_suffix.field, kept=True),
    Key("identities", sign_in.IDENTITIES, lambda user: user.identities.all(), sign_in.put_identities, kept=True),
)

CAPS = Record(
    column("cpu", ProjectCaps.cpu_millis, Quantity("cpu", parse_cpu)),
    column("memory", ProjectCaps.memory_bytes, Quantity("memory", parse_memory)),
    column("runningJobs", ProjectCaps.running_jobs),
)

MEMBERS = Entries(
    column("user", User.username, of=attrgetter("user"), required=True),
    column("role", Membership.role),
    Key("fromGroups", Flag(), lambda member: member.from_groups or None, field=Membership.from_groups.field),
    Key("quotas", QUOTAS, rows.quotas_of, rows.put_member_quotas),
)


def _put_caps(project: Project, entry: Entry | None, item: Item) -> None:
    caps = rows.caps_of(project) or ProjectCaps(project=project)
    CAPS.fill(caps, entry)
    if entry or caps.pk:
        limit_save(limit=caps)


def _put_members(project: Project, entries: list[Entry], item: Item) -> None:
    unnamed = {membership.user_id: membership for membership in project.memberships.all()}
    for entry in entries:
        with MEMBERS.record.reporting(entry.item):
            user = rows.user_named(entry.values["user"])
            membership = unnamed.pop(user.pk, None) or Membership(project=project, user=user)
            MEMBERS.record.fill(membership, entry)
            membership_save(membership=membership)
            MEMBERS.record.put_rest(membership, entry)
    for membership in unnamed.values():
        if not membership.from_groups:  # The file cannot know who has signed in since it was written.
            membership_delete(membership=membership)
    limits_changed(project)


PROJECTS = Entries(
    column("name", Project.name, required=True),
    column("description", Project.description),
    Key("cluster", Text(), rows.cluster_name_of, required=True),
    column("namespace", ProjectCluster.namespace, of=rows.link_of),
    column("queue", ProjectCluster.queue, of=rows.link_of),
    Key("furtherClusters", FURTHER_CLUSTERS, further_links_of),
    Key("quotas", QUOTAS, rows.quotas_of, rows.put_project_quotas),
    Key("defaultMemberQuotas", QUOTAS, rows.member_defaults_of, rows.put_member_defaults),
    Key("caps", CAPS, rows.caps_of, _put_caps),
    Key("policy", grants.POLICY, grants.policy_of, grants.put_policy),
    Key("volumes", grants.VOLUMES, lambda project: project.volumes.all(), grants.put_volumes),
    Key("groups", sign_in.GROUPS, lambda project: project.group_rules.all(), sign_in.put_groups, kept=True),
    Key("members", MEMBERS, rows.members_of, _put_members, kept=True),
)


def _all_projects(_: Any) -> Any:
    # Users are joined: Django prefetches a foreign key with one OR for each, and SQLite stops at 1,000.
    members = Membership.objects.select_related("user").prefetch_related("quotas__device_type")
    projects = Project.objects.select_related("caps", "policy").prefetch_related("volumes", "group_rules")
    return projects.prefetch_related("cluster_links__cluster", "quotas__device_type", Prefetch("memberships", members))


# `applying.py` stores the first four in turn, then those that bring their own `put`.
SITE = Record(
    Key("clusters", CLUSTERS, lambda _: Cluster.objects.all()),
    Key("deviceTypes", DEVICE_TYPES, lambda _: DeviceType.objects.all()),
    Key("users", USERS, lambda _: User.objects.order_by("username").prefetch_related("identities")),
    Key("projects", PROJECTS, _all_projects),
    Key(
        "images", grants.IMAGES, lambda _: Image.objects.prefetch_related("device_types"), grants.put_images, kept=True
    ),
)


def current_site() -> dict[str, Any]:
    """Everything that is stored, as a site file has it."""
    return SITE.show(None)
