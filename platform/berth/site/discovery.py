"""Discovers the device types that a site file names but that are neither declared nor stored yet."""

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
    nodes: list[list[Node]] = field(default_factory=list)  # Each cluster has one list.
    failures: list[str] = field(default_factory=list)


def list_nodes_if_needed(desired: DesiredSite) -> NodeListing:
    listing, types = NodeListing(), desired.rows[DeviceType]
    declared = {name for (name,), row in types.items() if not row.must_exist}
    mentioned = {name[-1] for table in (DeviceType, ProjectQuota, MemberQuota) for name in desired.rows[table]}
    mentioned |= {name for row in desired.rows[Image].values() for name in row.values["device_types"]}
    if mentioned <= declared | set(DeviceType.objects.values_list("name", flat=True)):
        return listing
    kubeconfigs = dict(Cluster.objects.values_list("name", "kubeconfig"))
    for (name,), row in desired.rows[Cluster].items():
        kubeconfigs[name] = row.given.get("kubeconfig", kubeconfigs.get(name, ""))
        if any(path.startswith(f"{row.item.path}.") for path in row.item.source.errors):
            # With `kubeconfig` misspelt, the default credentials would lead to a cluster that was not meant.
            del kubeconfigs[name]
            listing.failures.append(_("Cluster %(name)s was not read, as its entry has errors.") % {"name": name})
    for name, kubeconfig in kubeconfigs.items():
        try:
            listing.nodes.append([Node(**vars(node)) for node in list_nodes(connect(kubeconfig))])
        except KubeError as error:
            message = _("Cluster %(name)s could not be read to discover more: %(cause)s")
            listing.failures.append(message % {"name": name, "cause": error.message})
    return listing


def with_discovered_types(site: Site, desired: DesiredSite, listing: NodeListing) -> Site:
    """Returns the site plus the device types of the nodes that no stored or declared type covers."""
    found = site.copy()
    declared = {
        name: site.rows[DeviceType].get(name, {}) | row.values
        for name, row in desired.rows[DeviceType].items()
        if not row.must_exist
    }
    for nodes in listing.nodes:
        types = [DeviceType(name=name, **values) for (name,), values in (found.rows[DeviceType] | declared).items()]
        for each in device_types_missing(nodes, types):
            found.rows[DeviceType][each.name,] = {
                column: getattr(each, column) for column in column_defaults(DeviceType)
            }
    return found
