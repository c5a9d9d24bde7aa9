"""Keeps a project that the cluster turns away from taking nodes, again and again, that others could use."""

from jobs.codes import RunCode
from jobs.models import Attempt, Obstacle
from jobs.tracking.handover import Handover, namespace_and_queue
from kube.client import Connection
from planning.reasons import Reason
from resources.duties.waking import wake
from resources.models import Cluster


def obstacle_raise(*, attempt: Attempt, why: Reason) -> None:
    found = {"met_by": attempt, "reason": why.as_json()}
    Obstacle.objects.get_or_create(project_id=attempt.job.project_id, cluster_id=attempt.cluster_id, defaults=found)


def obstacles_recheck(cluster: Cluster, connection: Connection) -> None:
    for obstacle in cluster.obstacles.select_related("met_by__job__project"):
        link = cluster.project_links.filter(project_id=obstacle.project_id).first()
        same_place = link is not None and link.place == namespace_and_queue(obstacle.met_by)
        why = Handover(connection).rehearse(obstacle.met_by) if same_place else None
        if why and why.code == RunCode.CLUSTER_NOT_READY:
            cluster.obstacles.filter(pk=obstacle.pk).update(reason=why.as_json())
        else:
            obstacle.delete()
            wake("admit", cluster.pk)
