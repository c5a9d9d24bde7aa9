"""A file may name device types that only the cluster's nodes can tell of."""

from dataclasses import dataclass, field

from django.utils.translation import gettext as _

from berth.site.tables import DesiredSite, Site, column_defaults
from jobs.models import Image
from kube.client import connect
from kube.errors import KubeError
from kube.store import list_nodes
from quotas.models import MemberQuota, ProjectQuota
from resources.devices.types import device_types_missing
from resources.models import Cluster, DeviceType, Node


@dataclass
class NodeListing:
    nodes: list[list[Node]] = field(default_factory=list)  # By cluster.
    failures: list[str] = field(default_factory=list)


def list_nodes_if_needed(wanted: DesiredSite) -> NodeListing:
    survey, types = NodeListing(), wanted.rows[DeviceType]
    declared = {name for (name,), row in types.items() if not row.must_exist}
    mentioned = {name[-1] for table in (DeviceType, ProjectQuota, MemberQuota) for name in wanted.rows[table]}
    mentioned |= {name for row in wanted.rows[Image].values() for name in row.values["device_types"]}
    if mentioned <= declared | set(DeviceType.objects.values_list("name", flat=True)):
        return survey
    kubeconfigs = dict(Cluster.objects.values_list("name", "kubeconfig"))
    for (name,), row in wanted.rows[Cluster].items():
        kubeconfigs[name] = row.given.get("kubeconfig", kubeconfigs.get(name, ""))
        if any(path.startswith(f"{row.item.path}.") for path in row.item.source.errors):
            # With `kubeconfig` misspelt, the default credentials would lead to a cluster that was not meant.
            del kubeconfigs[name]
            survey.failures.append(_("Cluster %(name)s was not read, as its entry has errors.") % {"name": name})
    for name, kubeconfig in kubeconfigs.items():
        try:
            survey.nodes.append([Node(**vars(reading)) for reading in list_nodes(connect(kubeconfig))])
        except KubeError as error:
            message = _("Cluster %(name)s could not be read to discover more: %(cause)s")
            survey.failures.append(message % {"name": name, "cause": error.message})
    return survey


def with_discovered_types(site: Site, wanted: DesiredSite, survey: NodeListing) -> Site:
    """The site with the types that the nodes have, less the nodes that the file's declared types take."""
    found = site.copy()
    declared = {
        name: site.rows[DeviceType].get(name, {}) | row.values
        for name, row in wanted.rows[DeviceType].items()
        if not row.must_exist
    }
    for nodes in survey.nodes:
        types = [DeviceType(name=name, **values) for (name,), values in (found.rows[DeviceType] | declared).items()]
        for each in device_types_missing(nodes, types):
            found.rows[DeviceType][each.name,] = {
                column: getattr(each, column) for column in column_defaults(DeviceType)
            }
    return found
