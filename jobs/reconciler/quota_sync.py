"""Runs `quotas.sync` with the facts that only this app has: a project's policy, and the pods of admitted jobs."""

import logging
from collections.abc import Iterator

import msgspec
from django.db.models import Exists, OuterRef

from jobs.manifests import Manifest
from jobs.manifests.names import pod_name
from jobs.models import Attempt, Job, ProjectPolicy
from kube.client import Connection
from kube.errors import KubeError
from kube.objects import Pod
from kube.pods import effective_request
from quotas.models import ProjectCluster
from quotas.sync.hard_limits import AdmittedPod
from quotas.sync.services import cluster_sync, project_sync
from resources.models import Cluster
from resources.pause import connect_for_writes

logger = logging.getLogger(__name__)


def sync_quotas(cluster: Cluster) -> None:
    """The periodic task `mirror`."""
    try:
        cluster_sync(connection=connect_for_writes(cluster), cluster=cluster, work=_AdmittedWork())
    except KubeError as error:
        logger.debug("Cannot sync the quotas to %s: %s", cluster, error)


def sync_project_quotas(connection: Connection, attempt: Attempt, *, quick: bool = False) -> bool:
    """Makes room for all open attempts of this attempt's project. See `project_sync` for `quick` and the result."""
    links = ProjectCluster.objects.filter(cluster_id=attempt.cluster_id, project_id=attempt.job.project_id)
    link = links.select_related("project", "cluster").first()
    return link is None or project_sync(connection=connection, link=link, work=_AdmittedWork(), quick=quick)


class _AdmittedWork:
    def may_borrow(self, link: ProjectCluster) -> bool:
        return ProjectPolicy.objects.filter(project_id=link.project_id, allow_preemptible=True).exists()

    def admitted_pods(self, link: ProjectCluster, *, unbound_only: bool = False) -> list[AdmittedPod]:
        # This is a subquery, because SQLite could begin a join with all the jobs that the project ever had.
        in_project = Exists(Job.objects.filter(pk=OuterRef("job"), project_id=link.project_id))
        attempts = Attempt.objects.filter(in_project, cluster_id=link.cluster_id, ended_at=None).order_by()
        if unbound_only:
            attempts = attempts.filter(bound_at=None)
        return [pod for manifest in attempts.values_list("manifest", flat=True) for pod in _list_pods(manifest)]


def _list_pods(manifest: Manifest) -> Iterator[AdmittedPod]:
    metadata, queue = manifest["metadata"], manifest["spec"]["queue"]
    for task in manifest["spec"]["tasks"]:
        request = effective_request(msgspec.convert({"metadata": {}, "spec": task["template"]["spec"]}, Pod))
        for index in range(task["replicas"]):
            yield AdmittedPod(metadata["namespace"], queue, pod_name(metadata["name"], task["name"], index), request)
