"""Takes over a Volcano Job that was created after the backup, for a job that the backup has."""

from typing import Any

from django.utils import timezone

from jobs.lifecycle import attempt_for, attempt_take_over
from jobs.manifests import Manifest, pod_names
from jobs.models import Job
from jobs.policy import load_effective_policy
from jobs.queueing.requests import requests_of
from jobs.tracking.containers import start_of
from jobs.tracking.sighting import Sighting
from kube import kinds, labels
from kube.client import connect
from kube.kinds import Kind
from planning.footprint import footprint_of
from planning.index import index_of
from planning.ledger import Placement
from planning.request import charge_of
from resources.models import Cluster
from resources.picture import inventory_of, picture_of

_WHOLE_JOBS = Kind(kinds.JOBS.group, kinds.JOBS.plural, dict[str, Any])


def read_whole(cluster: Cluster, sighting: Sighting) -> Manifest:
    assert sighting.job
    about = sighting.job.metadata
    return connect(cluster.kubeconfig).get(_WHOLE_JOBS, about.name, namespace=about.namespace)


def job_adopt(*, job: Job, cluster: Cluster, sighting: Sighting, found: Manifest) -> bool:
    """The job is queued. Returns False if the backup knows no such nodes there, and so cannot charge it."""
    assert sighting.job
    about, picture = sighting.job.metadata, picture_of(inventory_of(cluster))
    request = requests_of([job], picture)[0]
    if (pool := picture.snapshot.pools.get(request.device_type)) is None:
        return False
    metadata = {key: found["metadata"].get(key, {}) for key in ("name", "namespace", "labels", "annotations")}
    manifest = {"apiVersion": found["apiVersion"], "kind": "Job", "metadata": metadata, "spec": found["spec"]}
    placed = {pod.metadata.name: pod.spec.node_name for pod in sighting.pods}
    nodes = [placed.get(name, "") for name in pod_names(manifest)]
    holds = footprint_of(request, pool, index_of(picture.snapshot)).holds(nodes[: job.nodes], nodes[job.nodes :])
    number, plan = int(about.labels[labels.ATTEMPT]), Placement(holds, charge_of(request, pool))
    attempt = attempt_for(job, number, cluster.pk, manifest, plan, load_effective_policy(job))
    attempt.uid, attempt.dependents_created = about.uid, any(map(start_of, sighting.pods))
    attempt.admitted_at = attempt.create_sent_at = attempt.created_at = about.creation_timestamp or timezone.now()
    attempt_take_over(attempt=attempt)
    return True
