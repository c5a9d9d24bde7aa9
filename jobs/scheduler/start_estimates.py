"""Tells waiting jobs why they wait and when they should start. With many, admission cannot wait for that."""

import json
import time
from collections import defaultdict
from typing import NamedTuple

from django.utils import timezone
from more_itertools import chunked

from jobs.codes import State
from jobs.models import Job
from jobs.scheduler.marks import marks_of
from jobs.scheduler.pacing import latest_pass
from jobs.scheduler.passes import Pass, make_pass
from jobs.scheduler.positions import plan_publish
from jobs.scheduler.publishing import foresight_publish
from resources.models import Cluster

_REST_FOR_EACH_SECOND = 4
_REST_WHILE_QUIET_SECONDS = 60
_AT_ONCE = 500


class _Done(NamedTuple):
    marks: object
    at: float
    seconds: float


_done: dict[int, _Done] = {}


def foresee(cluster: Cluster) -> None:
    marks = marks_of(cluster)
    if marks.bulletin is None:  # There are few jobs, and admission has told them.
        return
    if marks.foresight and (done := _done.get(cluster.pk)):
        rest = _REST_WHILE_QUIET_SECONDS if done.marks == marks.of_a_pass else done.seconds * _REST_FOR_EACH_SECOND
        if 0 <= time.time() - done.at < rest:
            return
    began = time.thread_time()
    made = latest_pass(cluster, marks) or make_pass(cluster, marks)
    waiting_jobs_tell(cluster=cluster, made=made)
    foresight_publish(cluster=cluster, made=made)
    _done[cluster.pk] = _Done(made.marks.of_a_pass, time.time(), time.thread_time() - began)


def waiting_jobs_tell(*, cluster: Cluster, made: Pass) -> None:
    _record_reasons(cluster, made)
    plan_publish(cluster=cluster, outlook=made.outlook)


def _record_reasons(cluster: Cluster, made: Pass) -> None:
    waiting = Job.objects.filter(cluster=cluster, state=State.QUEUED, held=False).exclude(not_before__gt=timezone.now())
    told = dict(waiting.values_list("pk", "reasons")) if made.jobs else {}
    changed = defaultdict(list)
    for job, decision in zip(made.jobs, made.outlook.decisions, strict=True):
        reasons = [each.as_json() for each in decision.reasons]
        if not decision.placement and reasons != told.get(job.pk, reasons):
            changed[json.dumps(reasons)].append(job.pk)
    for encoded, job_ids in changed.items():
        for some in chunked(job_ids, _AT_ONCE):
            waiting.filter(pk__in=some).update(reasons=json.loads(encoded))
