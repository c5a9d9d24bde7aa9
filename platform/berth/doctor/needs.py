from dataclasses import dataclass

from jobs.manifests.ascend import NO_TABLE_LABEL
from kube import ascend
from kube.census import read_nodes
from kube.client import Connection
from quotas.models import ProjectQuota
from resources.device_types import sort_nodes
from resources.models import Cluster, DeviceType, Node


@dataclass(frozen=True)
class Needs:
    """What a cluster must provide follows from the types that are open to its projects and have nodes in it."""

    nodes: dict[DeviceType, list[Node]]

    @classmethod
    def of(cls, cluster: Cluster, connection: Connection) -> "Needs":
        nodes = [Node(cluster=cluster, **vars(reading)) for reading in read_nodes(connection)]
        members = sort_nodes(nodes, list(DeviceType.objects.all()))[0]
        quotas = ProjectQuota.objects.filter(project__cluster_links__cluster=cluster)
        opened = DeviceType.objects.filter(pk__in=quotas.values("device_type"))
        return cls({each: members[each.name].nodes for each in opened})

    @property
    def types(self) -> list[DeviceType]:
        return [each for each, nodes in self.nodes.items() if nodes]

    def shared_by(self, dialect: str) -> list[DeviceType]:
        return [each for each in self.types if each.sharing == dialect]

    @property
    def ascend(self) -> list[DeviceType]:
        return [each for each in self.types if each.resource in ascend.RESOURCES]

    @property
    def with_rings(self) -> list[DeviceType]:
        return [
            each
            for each in self.ascend
            if any(
                ascend.ring_size(node.labels, each.resource, node.capacity[each.resource]) for node in self.nodes[each]
            )
        ]

    @property
    def with_rank_tables(self) -> list[DeviceType]:
        return [
            each
            for each in self.ascend
            if sum(NO_TABLE_LABEL not in node.labels.items() for node in self.nodes[each]) > 1
        ]


def names(types: list[DeviceType]) -> str:
    return ", ".join(each.name for each in types)
