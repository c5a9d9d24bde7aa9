"""One reading of a whole cluster: each node with what its pods take, and the work that waits in Volcano."""

from contextlib import suppress
from dataclasses import dataclass

from kube import kinds
from kube.client import Connection
from kube.errors import NotFound, Rejected
from kube.live_census import LiveCensus
from kube.readings import NodeReading, read_node

HOLDS_A_NODE = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
DEVICE_INFO_NAMESPACE = "kube-system"


@dataclass
class Census:
    nodes: list[NodeReading]
    waiting_groups: int
    waiting_requests: dict[str, int]


def take_census(connection: Connection, *, installation: str) -> Census:
    """Raises KubeError unless everything was read: part of a cluster would look emptier than it is."""
    tally = LiveCensus(installation)
    tally.nodes.fill(connection.list(kinds.NODES))
    if tally.has_seen_rings:
        with suppress(Rejected, NotFound):  # Berth need not have the right to read them.
            tally.device_infos.fill(connection.list(kinds.DEVICE_INFOS, namespace=DEVICE_INFO_NAMESPACE))
    tally.pods.fill(connection.list(kinds.PODS, fields=HOLDS_A_NODE))
    try:
        tally.pod_groups.fill(connection.list(kinds.POD_GROUPS))
    except NotFound as error:
        raise NotFound("Volcano is not installed: the cluster does not serve PodGroups", status=404) from error
    readings, waiting = tally.take_changes()
    return Census([reading for reading in readings.values() if reading], *waiting)


def read_nodes(connection: Connection) -> list[NodeReading]:
    return [read_node(node) for node in connection.list(kinds.NODES)]
