"""A file may name device types that only the cluster's nodes can tell of."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from django.utils.translation import gettext as _

from berth.documents.items import Item, unknown_name_message
from berth.site.keys import Entry, Record
from berth.site.sections import DEFINING_KEYS, PROJECTS, QUOTAS
from kube.census import read_nodes
from kube.client import connect
from kube.errors import KubeError
from resources.device_types import device_types_discover
from resources.models import Cluster, DeviceType, Node


@dataclass
class Survey:
    nodes: list[list[Node]] = field(default_factory=list)  # By cluster.
    failures: list[str] = field(default_factory=list)


def declares(entry: Entry) -> bool:
    return any(entry.item.at(name).value is not None for name in DEFINING_KEYS)


def survey_if_needed(site: Entry) -> Survey:
    """Reads the clusters and writes nothing, so it runs before the transaction."""
    survey, known = Survey(), _known_names(site)
    if all(name in known for name, _item in _mentions(site)):
        return survey
    kubeconfigs = dict(Cluster.objects.values_list("name", "kubeconfig"))
    for entry in site.values.get("clusters", []):
        kubeconfigs[entry.values["name"]] = entry.values.get("kubeconfig", "")
        if any(path.startswith(f"{entry.item.path}.") for path in entry.item.source.errors):
            # With `kubeconfig` misspelt, the default credentials would lead to a cluster that was not meant.
            del kubeconfigs[entry.values["name"]]
            message = _("Cluster %(name)s was not read, as its entry has errors.")
            survey.failures.append(message % {"name": entry.values["name"]})
    for name, kubeconfig in kubeconfigs.items():
        try:
            survey.nodes.append([Node(**vars(reading)) for reading in read_nodes(connect(kubeconfig))])
        except KubeError as error:
            message = _("Cluster %(name)s could not be read to discover more: %(cause)s")
            survey.failures.append(message % {"name": name, "cause": error.message})
    return survey


def resolve_type_names(site: Entry, survey: Survey) -> None:
    """Call it once the declared types are stored: they take their nodes from discovery."""
    for nodes in survey.nodes:
        device_types_discover(nodes)
    known = _known_names(site)
    for name, item in _mentions(site):
        if name not in known:
            message = unknown_name_message(_("There is no device type of this name."), name, known)
            item.error(" ".join([message, *survey.failures]))


def _known_names(site: Entry) -> set[str]:
    declared = {entry.values["name"] for entry in site.values.get("deviceTypes", []) if declares(entry)}
    return declared | set(DeviceType.objects.values_list("name", flat=True))


def _mentions(site: Entry) -> Iterator[tuple[str, Item]]:
    for entry in site.values.get("deviceTypes", []):
        yield entry.values["name"], entry.item.at("name")
    for entry in site.values.get("projects", []):
        yield from _counted_types(PROJECTS.record, entry)
    for entry in site.values.get("images", []):
        yield from ((name, entry.item.at("deviceTypes")) for name in entry.values.get("deviceTypes", ()))


def _counted_types(record: Record, entry: Entry) -> Iterator[tuple[str, Item]]:
    for key in record.keys:
        value = entry.values.get(key.name, ())
        if key.kind is QUOTAS:
            yield from ((name, entry.item.at(key.name).at(name)) for name in value)
        elif inner := getattr(key.kind, "record", None):
            for each in value:
                yield from _counted_types(inner, each)
