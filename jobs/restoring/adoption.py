"""Takes over a Volcano Job that was created after the backup, for a job that the backup has."""

from dataclasses import asdict
from typing import Any

from django.utils import timezone

from jobs.diagnosis import last_start
from jobs.lifecycle import attempt_take_over
from jobs.manifests import Manifest, pod_names
from jobs.models import Attempt, Job
from jobs.outlook import requests_of
from jobs.policy import grants_of
from jobs.sighting import Sighting
from kube import kinds, labels
from kube.client import connect
from kube.kinds import Kind
from planning.footprint import footprint_of
from planning.index import index_of
from planning.request import charge_of
from quotas.allocations import allocation_for
from resources.models import Cluster
from resources.snapshot import inventory_of, picture_of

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
    grants, created_at = grants_of(job), about.creation_timestamp or timezone.now()
    allocation = allocation_for(
        cluster_id=cluster.pk,
        owner=job.owner,
        device_type_id=job.device_type_id,
        charge=charge_of(request, pool),
        borrowed=job.preemptible,
    )
    attempt = Attempt(
        job=job,
        number=int(about.labels[labels.ATTEMPT]),
        cluster=cluster,
        allocation=allocation,
        holds=[asdict(hold) for hold in holds],
        manifest=manifest,
        namespace=about.namespace,
        name=about.name,
        uid=about.uid,
        dependents_created=last_start(sighting.pods) is not None,
        time_limit_seconds=grants.time_limit_seconds,
        output_folder=grants.output_folder(job.pk) or "",
        admitted_at=created_at,
        create_sent_at=created_at,
        created_at=created_at,
    )
    attempt_take_over(attempt=attempt)
    return True
