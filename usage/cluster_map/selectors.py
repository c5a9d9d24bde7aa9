"""The map's levels, read from the stored inventory in a fixed number of queries for each cluster."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from django.db.models import Q
from django.http import Http404
from django.utils import timezone

from accounts.models import User
from jobs.models import Job
from planning.devices import cards_in
from planning.snapshot import CPU, MEMORY, PODS, Node
from quotas.models import ProjectCluster
from quotas.selectors import open_device_types
from resources.models import Cluster, DeviceType
from usage.cluster_map.occupancy import JobPod, Occupancy
from usage.cluster_map.sections import NodeEntry, NodeSums, Section, Selection
from usage.cluster_map.topology import LabelSelector, find_location


@dataclass(frozen=True)
class Freshness:
    collected_at: datetime | None
    age_seconds: int | None
    stale: bool
    error: str | None  # For administrators only: it can name hosts and paths.


@dataclass(frozen=True)
class NodeJob:
    """A job of one of the viewer's projects, and what it takes on one node."""

    job: Job
    mine: bool
    held: bool
    devices: int
    cpu: int
    memory: int


@dataclass(frozen=True)
class NodeDetail:
    name: str
    cluster: str
    freshness: Freshness
    place: list[LabelSelector]
    entries: list[NodeEntry]  # One for each open device type that the node belongs to.
    tenants: list[NodeJob]
    other_pods: int


class ClusterMap:
    """One cluster as one user may see it."""

    def __init__(self, user: User, cluster: Cluster, open_types: Iterable[str], selection: Selection) -> None:
        self.name = cluster.name
        self._user = user
        self._occupancy = occupancy = Occupancy(cluster, set(user.memberships.values_list("project_id", flat=True)))
        # By membership, for administrators too: the map names no other project's jobs.
        self._ours = Q(job__project__in=user.memberships.values("project"))
        mine = occupancy.claims(self._ours & Q(job__user=user))
        names = sorted(occupancy.inventory.types.keys() & open_types, key=str.casefold)
        sections = [Section(occupancy, name, mine, selection) for name in names]
        self._open = sorted(sections, key=lambda section: not section.pool.resource)  # CPU-only types last

    @property
    def freshness(self) -> Freshness:
        inventory_row = self._occupancy.inventory_row
        read = inventory_row.collected_at
        age = max(0, int((timezone.now() - read).total_seconds())) if read else None
        return Freshness(
            read, age, inventory_row.stale, (inventory_row.error or None) if self._user.is_superuser else None
        )

    @property
    def has_nodes(self) -> bool:
        """Of any type, open or not."""
        return bool(self._occupancy.inventory.snapshot.nodes)

    @property
    def sections(self) -> list[Section]:
        """The open types that have a node in the selection."""
        return [section for section in self._open if section.states]

    def section(self, device_type: str) -> Section:
        for section in self._open:
            if section.pool.name == device_type:
                return section
        raise Http404

    def node(self, name: str) -> NodeDetail:
        found = [(section, node) for section in self._open for node in section.pool.nodes if node.name == name]
        if not found:
            raise Http404
        node = found[0][1]
        claims = self._occupancy.claims(self._ours, touching=name).get(name, [])
        return NodeDetail(
            name=name,
            cluster=self.name,
            freshness=self.freshness,
            place=find_location(node),
            entries=[section.entry(section.state_of(node)) for section, node in found],
            tenants=self._tenants(claims),
            other_pods=max(0, self._pods_on(node) - len(claims)),
        )

    def _pods_on(self, node: Node) -> int:
        return node.requested.get(PODS, 0) + self._occupancy.held(node, PODS)

    def _tenants(self, claims: list[JobPod]) -> list[NodeJob]:
        jobs = Job.objects.visible_to(self._user).filter(pk__in={claim.job_id for claim in claims})
        tenants = []
        for job in jobs.slim().order_by("pk"):
            pods = [claim for claim in claims if claim.job_id == job.pk]
            devices, cpu, memory = (
                sum(pod.needs.get(resource, 0) for pod in pods) for resource in (job.device_type.resource, CPU, MEMORY)
            )
            devices += sum(len(cards_in(pod.needs)) for pod in pods)  # A share is not counted as the resource.
            held = all(pod.held for pod in pods)
            tenants.append(NodeJob(job, job.user_id == self._user.pk, held, devices, cpu, memory))
        return tenants


def load_cluster_maps(user: User, selection: Selection, *, name: str | None = None) -> list[ClusterMap]:
    """The clusters where the user's projects run; for an administrator, all."""
    clusters = Cluster.objects.all() if name is None else Cluster.objects.filter(name=name)
    if not user.is_superuser:
        links = ProjectCluster.objects.filter(project__memberships__user=user)
        clusters = clusters.filter(pk__in=links.values("cluster"))
    pairs = open_device_types(user)
    return [
        ClusterMap(user, cluster, {each.name for home, each in pairs if home == cluster}, selection)
        for cluster in clusters
    ]


def load_cluster_map(user: User, name: str, selection: Selection) -> ClusterMap:
    """The same answer whether the cluster is closed to the user or does not exist."""
    found = load_cluster_maps(user, selection, name=name)
    if not found:
        raise Http404
    return found[0]


# The top level: each device type summed over the clusters that a viewer may see.


@dataclass(frozen=True)
class SiteType:
    device_type: DeviceType
    tally: NodeSums
    clusters: int
    stale: bool


@dataclass(frozen=True)
class SiteSums:
    clusters: int
    stale_clusters: int
    types: list[SiteType]


def sum_site(maps: Sequence[ClusterMap]) -> SiteSums:
    """A cluster that has gone silent counts as it was last seen."""
    stale = {each.name for each in maps if each.freshness.stale}
    by_type: defaultdict[DeviceType, list[Section]] = defaultdict(list)
    for section in (section for each in maps for section in each.sections):
        by_type[section.device_type].append(section)
    types = [
        SiteType(
            device_type=device_type,
            tally=NodeSums.sum_of([part.tally for part in parts]),
            clusters=len(parts),
            stale=any(part.cluster in stale for part in parts),
        )
        for device_type, parts in by_type.items()
    ]
    types.sort(key=lambda each: (not each.device_type.resource, each.device_type.name.casefold()))
    return SiteSums(len(maps), len(stale), types)
