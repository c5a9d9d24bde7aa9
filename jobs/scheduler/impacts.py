"""Saves and reads what running jobs cost the waiting ones."""

from collections.abc import Mapping
from dataclasses import asdict

from django.db import connection

from jobs.codes import State
from jobs.models import Job, JobImpact
from jobs.models.fields import MAX_TIME_LIMIT
from jobs.scheduler.positions import to_datetime
from planning.cycle import CyclePlan
from planning.estimator import Start
from planning.impact import find_impacts
from resources.models import Cluster


def impacts_save(*, cluster: Cluster, plan: CyclePlan, starts: Mapping[int, Start]) -> None:
    """Writes only the rows that have changed."""
    found = {
        each.job: asdict(each) | {"stops_at": to_datetime(each.stops_at), "starts_by": to_datetime(each.starts_by)}
        for each in find_impacts(plan, starts, longest_limit=MAX_TIME_LIMIT)
    }
    fields = [field.name for field in JobImpact._meta.fields]
    stored = {row["job"]: row for row in JobImpact.objects.filter(job__cluster=cluster).values(*fields)}
    if gone := stored.keys() - found.keys():
        JobImpact.objects.filter(pk__in=gone).delete()
    changed = [row for job, row in found.items() if row != stored.get(job)]
    JobImpact.objects.bulk_create(
        [JobImpact(job_id=row.pop("job"), **row) for row in changed],
        update_conflicts=True,
        update_fields=[name for name in fields if name != "job"],
        unique_fields=["job"] if connection.features.supports_update_conflicts_with_target else None,
    )


def load_impact(job: Job) -> JobImpact | None:
    if job.state != State.RUNNING or not (impact := JobImpact.objects.filter(job=job).first()):
        return None
    impact.job = job
    return impact
