"""What a user says about a job, once it has been checked."""

from dataclasses import dataclass, field, fields
from typing import Any

from jobs.models import Job
from kube.quantities import parse_amount
from planning.quota import Limits, Owner
from planning.request import JobKind, Request


@dataclass(frozen=True, kw_only=True)
class JobSpec:
    """`project` and `device_type` are names. Every other field is the Job column of the same name."""

    project: str
    device_type: str
    kind: str = JobKind.REGULAR.value
    nodes: int = 1
    devices_per_node: int = 0
    cpu: str = ""
    memory: str = ""
    name: str = ""
    image: str = ""
    command: str = ""
    env: dict[str, str] = field(default_factory=dict)

    def columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _COLUMNS}


_COLUMNS = [each.name for each in fields(JobSpec) if each.name not in ("project", "device_type")]


def request_of(job: Job | JobSpec, *, owner: Owner, device_type: str, limits: Limits | None) -> Request:
    return Request(
        owner=owner,
        limits=limits,
        device_type=device_type,
        kind=JobKind(job.kind),
        nodes=job.nodes,
        devices_per_node=job.devices_per_node,
        cpu=parse_amount("cpu", job.cpu) if job.cpu else None,
        memory=parse_amount("memory", job.memory) if job.memory else None,
    )
