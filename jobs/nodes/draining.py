"""Finds the jobs on nodes that are set aside, tells their owners, and requeues those that a drain asks for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone
from more_itertools import chunked

from jobs.codes import IN_PROGRESS, EventCode, RunCode, State
from jobs.lifecycle.events import build_event, events_save
from jobs.lifecycle.notifications import notify_owners
from jobs.lifecycle.transitions import JOBS_PER_TRANSACTION, attempt_stop, jobs_lock
from jobs.messages import explain
from jobs.models import Attempt, Event, Job
from jobs.nodes.failures import failing_nodes_update
from jobs.policy import Policies, stop_seconds
from notices.models import Event as Notice
from planning.reasons import Reason, reason
from planning.snapshot import SetAside, Snapshot, UnschedulableReason
from resources.models import Cluster, Drain
from resources.snapshot import load_inventory, load_inventory_snapshot


@dataclass(frozen=True)
class JobOnNode:
    job: Job
    may_requeue: bool
    gone_by: datetime | None  # None if nothing limits its time.


@dataclass(frozen=True)
class NodeStatus:
    cluster: Cluster
    name: str
    drain: Drain | None
    set_aside: SetAside | None
    jobs: list[JobOnNode]

    @property
    def empty_by(self) -> datetime | None:
        """When Berth's jobs are sure to have left. It is None while one of them has no time limit."""
        ends = [each.gone_by for each in self.jobs if each.gone_by]
        return max(ends, default=timezone.now()) if len(ends) == len(self.jobs) else None


def may_requeue(job: Job) -> bool:
    """Each of these says that the command may run again."""
    return bool(job.may_run_again or job.preemptible or job.total_time_seconds) and not job.application


def load_node_status(cluster: Cluster, name: str) -> NodeStatus:
    drain, attempts = Drain.objects.filter(cluster=cluster, node=name).first(), _load_attempts_on(cluster, [name])
    policies, now, jobs = Policies({each.job.owner for each in attempts}), timezone.now(), []
    for attempt in attempts:
        end = attempt.stopping_since or (now if drain and drain.requeue and may_requeue(attempt.job) else None)
        if not end and attempt.time_limit_seconds:
            end = (attempt.started_at or now) + timedelta(seconds=attempt.time_limit_seconds)
        grace = stop_seconds(policies.policy(attempt.job.project_id), collects_results=not attempt.output_folder)
        jobs.append(JobOnNode(attempt.job, may_requeue(attempt.job), end and end + timedelta(seconds=grace)))
    return NodeStatus(cluster, name, drain, _load_snapshot(cluster).set_aside.get(name), jobs)


def load_node_notes(job: Job) -> list[dict[str, Any]]:
    """Returns a note with its message for each of a running job's nodes that is set aside."""
    if job.state not in IN_PROGRESS or not (set_aside := _load_snapshot(job.cluster).set_aside):
        return []
    attempts = job.attempts.filter(ended_at=None).only("job", "assignments", "workers")
    return explain(note.as_json() for each in attempts for note in _build_notes(each, set_aside.items()))


def check_nodes(cluster: Cluster) -> None:
    """The periodic task `check_nodes`."""
    failing_nodes_update(cluster=cluster, snapshot=_load_snapshot(cluster))
    if not (set_aside := _load_snapshot(cluster).set_aside):
        return
    attempts = [each for each in _load_attempts_on(cluster, set_aside) if not each.outcome]
    for batch in chunked(attempts, JOBS_PER_TRANSACTION):
        notes = [(each.job_id, note) for each in batch for note in _build_notes(each, set_aside.items())]
        if _untold(notes):
            with transaction.atomic():
                jobs = {job.pk: job for job in jobs_lock([each.job_id for each in batch])}
                untold = _untold(notes)  # Another process may have told them meanwhile.
                events_save(build_event(pk, note) for pk, note in untold)
                notify_owners(Notice.NODE_SET_ASIDE, {jobs[pk]: note for pk, note in untold}, key="node")
    emptied = set(Drain.objects.filter(cluster=cluster, requeue=True).values_list("node", flat=True))
    for attempt in attempts:
        if may_requeue(attempt.job) and (nodes := sorted(emptied & attempt.nodes)):
            attempt_stop(attempt=attempt, outcome=State.QUEUED, why=reason(RunCode.NODE_DRAINED, node=nodes[0]))


def _build_notes(attempt: Attempt, set_aside: Collection[tuple[str, SetAside]]) -> list[Reason]:
    nodes = attempt.nodes
    return [
        reason(EventCode.NODE_SET_ASIDE, node=name, why=each.why.value, detail=each.detail)
        for name, each in set_aside
        if name in nodes
    ]


def _untold(notes: list[tuple[int, Reason]]) -> list[tuple[int, Reason]]:
    events = Event.objects.filter(job__in={pk for pk, _note in notes}, code=EventCode.NODE_SET_ASIDE)
    told = {(pk, *_identify(details)) for pk, details in events.values_list("job", "details")}
    return [(pk, note) for pk, note in notes if (pk, *_identify(note.details)) not in told]


def _identify(details: Mapping[str, str]) -> tuple[str, ...]:
    """A fault's message may keep changing, so that alone is no news. A drain's reason is."""
    return details["node"], details["why"], details["detail"] * (details["why"] == UnschedulableReason.DRAINED)


def _load_attempts_on(cluster: Cluster, nodes: Collection[str]) -> list[Attempt]:
    """Reads only the nodes of the other open attempts, of which there may be thousands."""
    attempts = Attempt.objects.filter(cluster=cluster, ended_at=None).order_by("job_id")
    ids = [each.pk for each in attempts.only("assignments", "workers") if not each.nodes.isdisjoint(nodes)]
    whole = attempts.select_related("job__user", "job__project").defer("manifest")
    return [each for batch in chunked(ids, JOBS_PER_TRANSACTION) for each in whole.filter(pk__in=batch)]


def _load_snapshot(cluster: Cluster) -> Snapshot:
    return load_inventory_snapshot(load_inventory(cluster)).snapshot
