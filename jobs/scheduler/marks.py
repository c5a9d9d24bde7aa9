"""All that tells a process whether what it remembers is still true, in one query."""

from datetime import UTC, datetime
from typing import NamedTuple

from django.db import connection

from core.cache_versions import Topic, local_write_count
from resources.models import Cluster, Inventory

# Written out, as the ORM would take longer to build it than a whole forecast takes.
_QUERY = """SELECT c.id,
    (SELECT token FROM resources_stamp WHERE topic = 'site'),
    (SELECT token FROM resources_stamp WHERE topic = 'work'),
    (SELECT MAX(id) FROM jobs_job),
    (SELECT version FROM jobs_publication WHERE cluster_id = c.id AND kind = 'bulletin'),
    (SELECT version FROM jobs_publication WHERE cluster_id = c.id AND kind = 'foresight'),
    i.version, i.collected_at
FROM resources_cluster c LEFT JOIN resources_inventory i ON i.cluster_id = c.id"""


class CacheVersions(NamedTuple):
    """For one cluster. Read them before whatever they stand for."""

    site: object = None
    work: object = None
    last_job: int = 0
    bulletin: str | None = None
    foresight: str | None = None
    inventory: str | None = None
    stale: bool = True

    @property
    def of_jobs(self) -> object:
        return self.site, self.work, self.last_job

    @property
    def of_a_pass(self) -> object:
        return self.of_jobs, self.inventory, self.stale


def read_marks() -> dict[int, CacheVersions]:
    site_here, work_here = local_write_count(Topic.SITE), local_write_count(Topic.WORK)
    with connection.cursor() as cursor:
        cursor.execute(_QUERY)
        rows = cursor.fetchall()
    return {
        cluster: CacheVersions(
            (site, site_here), (work, work_here), last_job or 0, bulletin, foresight, nodes, _is_stale(at)
        )
        for cluster, site, work, last_job, bulletin, foresight, nodes, at in rows
    }


def marks_of(cluster: Cluster) -> CacheVersions:
    return read_marks().get(cluster.pk, CacheVersions())


def _is_stale(collected_at: datetime | None) -> bool:
    return Inventory.is_stale(collected_at and collected_at.replace(tzinfo=UTC))
