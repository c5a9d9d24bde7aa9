"""Stored jobs as the planner's requests."""

import time
from collections.abc import Sequence

from jobs.lifecycle.run_history import RunHistories
from jobs.models import Job
from jobs.policy import Policies
from jobs.spec import build_request
from jobs.spec.shares import resolve_share
from planning.footprint import avoiding
from planning.index import index_of
from planning.request import Request
from planning.runtimes import History
from quotas.selectors import QuotaLimits
from resources.picture import Picture


def requests_of(jobs: Sequence[Job], picture: Picture, policies: Policies | None = None) -> list[Request]:
    if not jobs:
        return []
    owners = {job.owner for job in jobs}
    limits, policies = QuotaLimits(owners), policies or Policies(owners)
    histories = RunHistories(((job.project_id, job.work_key) for job in jobs), policies)
    return [request_in_line(job, picture, limits, policies, histories.of(job.work_key)) for job in jobs]


def request_in_line(job: Job, picture: Picture, limits: QuotaLimits, policies: Policies, history: History) -> Request:
    owner, device_type = job.owner, picture.type_names.get(job.device_type_id) or job.device_type.name
    request = build_request(
        job,
        owner=owner,
        device_type=device_type,
        limits=limits.limits(owner, device_type),
        objection=policies.objection(job, owner, device_type),
        terms=resolve_share(job.share, device_type, picture),
        id=job.pk,
        waiting_since=job.waiting_since.timestamp(),
        time_limit=policies.time_limit(job, job.project_id),
        history=history,
        grace=policies.policy(job.project_id).grace_seconds,
        array=job.array_id,
        failed_on=frozenset(job.failed_nodes),
    )
    refusing = {name for name, until in job.failed_nodes.items() if until > time.time()}
    if refusing and (pool := picture.snapshot.pools.get(device_type)):
        return avoiding(refusing, request, pool, index_of(picture.snapshot))
    return request
