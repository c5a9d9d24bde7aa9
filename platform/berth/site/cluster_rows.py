"""The keys that say where a project's jobs may run, and where its volumes are."""

from collections.abc import Iterable

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from accounts.models import Project
from berth.documents.items import Item, unknown_name_message
from berth.documents.values import Text
from berth.site.keys import Entries, Entry, Key, column
from jobs.models import Volume
from quotas.links import links_save
from quotas.models import ProjectCluster
from resources.models import Cluster

FURTHER_CLUSTERS = Entries(
    Key("cluster", Text(), lambda link: link.cluster.name, required=True),
    column("namespace", ProjectCluster.namespace),
    column("queue", ProjectCluster.queue),
    ordered=True,
)


def further_links_of(project: Project) -> list[ProjectCluster]:
    return list(project.cluster_links.all())[1:]


def put_links(project: Project, entry: Entry) -> None:
    """The project's own entry names its home, with the same keys as each further cluster's."""
    wanted = []
    for each in (entry, *entry.values.get("furtherClusters", ())):
        if cluster := _cluster_named(each.values.get("cluster", ""), each.item.at("cluster")):
            wanted.append(ProjectCluster(cluster=cluster))
            FURTHER_CLUSTERS.record.fill(wanted[-1], each)
        elif each is entry:
            return
    try:
        links_save(project=project, wanted=wanted)
    except ValidationError as error:
        key = "furtherClusters" if "further_clusters" in error.message_dict else "cluster"
        entry.item.at(key).error(" ".join(error.messages))


def cluster_names_of(volume: Volume) -> list[str]:
    return sorted(Cluster.objects.filter(pk__in=volume.also_in).values_list("name", flat=True))


def cluster_ids_named(names: Iterable[str], item: Item) -> list[int]:
    return sorted({cluster.pk for name in names if (cluster := _cluster_named(name, item))})


def _cluster_named(name: str, item: Item) -> Cluster | None:
    clusters = {cluster.name: cluster for cluster in Cluster.objects.all()}
    # A cluster that the file declares but that could not be stored has an error of its own.
    if name not in clusters and name not in item.source.cluster_names:
        item.error(unknown_name_message(_("There is no cluster of this name."), name, clusters))
    return clusters.get(name)
