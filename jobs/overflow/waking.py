"""What happens in one cluster can let a job go that waits in another."""

from django.db.models import QuerySet

from core.tasks import Task, wake
from quotas.models import ProjectCluster
from resources.models import Cluster


def shared_links(cluster: Cluster) -> QuerySet[ProjectCluster]:
    """All the links of the projects that have this cluster and another."""
    here, elsewhere = ProjectCluster.objects.filter(cluster=cluster), ProjectCluster.objects.exclude(cluster=cluster)
    return ProjectCluster.objects.filter(project__in=here.values("project")).filter(
        project__in=elsewhere.values("project")
    )


def overflow_wake(cluster: Cluster) -> None:
    for cluster_id in set(shared_links(cluster).values_list("cluster_id", flat=True)):
        wake(Task.OVERFLOW, cluster_id)
