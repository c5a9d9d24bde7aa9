"""The keys that say where a project's jobs may run."""

from operator import itemgetter

from berth.site.keys import Entries, Entry, Key
from berth.site.tables import DesiredSite, Name
from core.parsing.documents import Item
from core.parsing.fields import Text
from quotas.models import ProjectCluster

# One value, not a row for each entry: two edits of an ordered list cannot be merged.
_FURTHER_CLUSTERS = Entries(
    Key("cluster", Text(), itemgetter("cluster"), required=True),
    Key("namespace", Text(), itemgetter("namespace"), field=ProjectCluster.namespace.field),
    Key("queue", Text(), itemgetter("queue"), field=ProjectCluster.queue.field),
    ordered=True,
)


def _put_further_clusters(wanted: DesiredSite, project: Name, entries: list[Entry] | None, item: Item) -> None:
    row, keys = wanted.row(ProjectCluster, project, item), _FURTHER_CLUSTERS.record.keys
    links = [{key.name: entry.values.get(key.name, "") for key in keys} for entry in entries or ()]
    row.set("further_clusters", None if entries is None else links, item)
    row.places |= {f"further_clusters.{each.values['cluster']}": each.item.at("cluster") for each in entries or ()}


FURTHER_CLUSTERS = Key(
    "furtherClusters",
    _FURTHER_CLUSTERS,
    lambda project: project.values(ProjectCluster).get("further_clusters"),
    _put_further_clusters,
)
