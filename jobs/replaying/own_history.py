"""A cluster's finished jobs as a trace, to run on its present nodes and quotas."""

from dataclasses import replace
from datetime import datetime

from django.db.models import Prefetch

from jobs.codes import State
from jobs.models import Attempt, Job, ProjectPolicy
from jobs.queueing.requests import requests_of
from planning.replay import Run
from planning.snapshot import Snapshot
from resources.models import Cluster
from resources.picture import inventory_of, picture_of


def emptied(cluster: Cluster) -> Snapshot:
    """Nothing records what others' pods held at the time, so the jobs get the nodes to themselves."""
    snapshot = picture_of(inventory_of(cluster)).snapshot
    nodes = {node.name: replace(node, requested={}) for node in snapshot.nodes}
    pools = {
        name: replace(pool, nodes=tuple(nodes[node.name] for node in pool.nodes))
        for name, pool in snapshot.pools.items()
    }
    return Snapshot(tuple(nodes.values()), pools)


def weights() -> dict[int, int]:
    return dict(ProjectPolicy.objects.values_list("project_id", "weight"))


def finished_runs(cluster: Cluster, since: datetime) -> tuple[list[Run], int]:
    """Each job runs once, for as long as its attempts did together. Also the number of jobs that never ran."""
    finished = Job.objects.filter(cluster=cluster, created_at__gte=since, finished_at__isnull=False)
    attempts = Prefetch("attempts", Attempt.objects.only("job", "started_at", "stopping_since"))
    ran = finished.exclude(started_at=None).select_related("device_type").prefetch_related(attempts)
    jobs = list(ran.slim().order_by("pk"))
    runs = [
        Run(
            replace(request, objection=None),
            arrives=job.waiting_since.timestamp(),
            seconds=max(1, sum(_seconds_run(attempt) for attempt in job.attempts.all())),
            work=job.work_key,
            succeeds=job.state == State.SUCCEEDED,
        )
        for job, request in zip(jobs, requests_of(jobs, picture_of(inventory_of(cluster))), strict=True)
    ]
    return runs, finished.filter(started_at=None).count()


def _seconds_run(attempt: Attempt) -> float:
    began, ended = attempt.started_at, attempt.stopping_since
    return (ended - began).total_seconds() if began and ended else 0
