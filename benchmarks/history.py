"""Builds a job history of any length from one block of finished jobs, which the database itself copies.

A small project, and the only cancelled jobs, are in the oldest block alone. That is the worst case for a list.
"""

from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from django.db import connection
from django.db.models import Model
from django.utils import timezone

from accounts.models import Membership, Project, User
from jobs.codes import State
from jobs.models import Attempt, Job, Log
from notices.models import Delivery, DeliveryState, Event
from quotas.models import Allocation, ProjectCluster
from resources.models import Cluster, DeviceType

FIRST_ID = 10_000_000  # The oldest job has this id, as do its attempt, allocation, log and notification.
BUSY_PROJECTS = ("vision", "speech", "robots", "search")
MEMBERS = {"owner": (*BUSY_PROJECTS[:3], "small"), "teammate": BUSY_PROJECTS, "newcomer": ("small",)}
_IN_AN_ARRAY = 10
_IDS = ("id", "array_id", "job_id", "allocation_id", "attempt_id")


class History:
    def __init__(self, cluster: Cluster, device_type: DeviceType, *, block: int, with_attempts: bool = False) -> None:
        self._block, self._blocks = block, 1
        self._models: list[type[Model]] = [Job, Allocation, Attempt, Log, Delivery] if with_attempts else [Job]
        self._projects = {name: Project.objects.get_or_create(name=name)[0] for name in (*BUSY_PROJECTS, "small")}
        self._users = {name: User.objects.get_or_create(username=name)[0] for name in MEMBERS}
        for project in self._projects.values():
            ProjectCluster.objects.get_or_create(project=project, cluster=cluster)
        for user, projects in MEMBERS.items():
            for name in projects:
                Membership.objects.get_or_create(project=self._projects[name], user=self._users[user])
        jobs = [Job(cluster=cluster, device_type=device_type, **self._columns(number)) for number in range(block)]
        Job.objects.bulk_create(jobs, batch_size=100)
        if with_attempts:
            _run_once(jobs)

    def grow(self, jobs: int) -> None:
        """Grows the history to about that many jobs. Each statement doubles it, so few are needed."""
        small, other = self._projects["small"].pk, self._projects["search"].pk
        commonplace = {
            "project_id": f"CASE project_id WHEN {small} THEN {other} ELSE project_id END",
            "state": f"CASE state WHEN '{State.CANCELLED}' THEN '{State.FAILED}' ELSE state END",
        }
        while (more := min(self._blocks, jobs // self._block - self._blocks)) > 0:
            for model in self._models:
                _copy(model, rows=more * self._block, shift=self._blocks * self._block, changed=commonplace)
            self._blocks += more

    def _columns(self, number: int) -> dict[str, Any]:
        """Of every 50 jobs, the first ten are an array and five are the small project's."""
        index = number % 50
        in_array, small = index < _IN_AN_ARRAY, index >= 45
        alike = number - index if in_array else number
        turn = alike // 50 + alike
        ended = timezone.now() - timedelta(days=20)
        return {
            "id": FIRST_ID + number,
            "project": self._projects["small" if small else BUSY_PROJECTS[turn % 3]],
            "user": self._users[("owner", "newcomer" if small else "teammate")[turn % 2]],
            "name": f"{('bert', 'llama', 'resnet', 'whisper', 'yolo')[turn % 5]}-{alike * 7919 % 997}",
            "kind": "regular",
            "nodes": 1,
            "devices_per_node": 2 ** (turn % 4),
            "image": "pytorch/pytorch",
            "command": "python train.py",
            "state": State.CANCELLED if number % 7 == 0 else State.FAILED if number % 9 == 0 else State.SUCCEEDED,
            "created_at": ended - timedelta(hours=1),
            "started_at": ended - timedelta(hours=1),
            "finished_at": ended,
            "array_id": FIRST_ID + alike if in_array else None,
            "array_index": index if in_array else None,
            "array_indices": f"0-{_IN_AN_ARRAY - 1}" if in_array else "",
        }


def _run_once(jobs: Iterable[Job]) -> None:
    rows: list[tuple[Model, ...]] = []
    for job in jobs:
        own = {"id": job.pk, "cluster_id": job.cluster_id}
        held = {"milli_devices": 1000, "cpu_millis": 0, "memory_bytes": 0, "closed_at": job.finished_at}
        plan: dict[str, Any] = {
            "assignments": [],
            "manifest": {},
            "admitted_at": job.created_at,
            "ended_at": job.finished_at,
        }
        rows.append(
            (
                Allocation(**own, **held, project=job.project, user=job.user, device_type=job.device_type),
                Attempt(**own, **plan, job=job, number=1, allocation_id=job.pk, outcome=job.state),
                Log(id=job.pk, attempt_id=job.pk, worker=0, finished_at=job.finished_at, archived=True),
                Delivery(id=job.pk, job_id=job.pk, event=Event.SUCCEEDED, state=DeliveryState.SENT, due_at=None),
            )
        )
    for alike in zip(*rows, strict=True):
        type(alike[0])._default_manager.bulk_create(alike, batch_size=100)


def _copy(model: type[Model], *, rows: int, shift: int, changed: Mapping[str, str]) -> None:
    quote = connection.ops.quote_name
    columns = [str(field.column) for field in model._meta.concrete_fields if not field.generated]
    values = [f"{name} + {shift}" if name in _IDS else changed.get(name, quote(name)) for name in columns]
    table = quote(model._meta.db_table)
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({', '.join(map(quote, columns))}) SELECT {', '.join(values)} FROM {table}"
            f" WHERE id >= {FIRST_ID} AND id < {FIRST_ID + rows} ORDER BY id"
        )
