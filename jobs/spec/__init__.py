import hmac
import json
from dataclasses import dataclass, field, fields
from typing import Any

from jobs.credentials import fields_to_store
from jobs.models import Framework, Job
from jobs.spec.shares import ResolvedShare
from kube.quantities import parse_amount
from planning.quota import Limits, Owner
from planning.reasons import Reason
from planning.request import Constraints, JobKind, ParameterServers, Request
from planning.snapshot import DISK

# What a user says about a job, once it has been checked.


@dataclass(frozen=True, kw_only=True)
class JobSpec:
    """`project` and `device_type` are names. Every other field is the Job column of the same name."""

    project: str
    device_type: str
    kind: str = JobKind.REGULAR.value
    nodes: int = 1
    devices_per_node: int = 0
    share: dict[str, Any] | None = None
    cpu: str = ""
    memory: str = ""
    shared_memory: str = ""
    disk: str = ""

    name: str = ""
    image: str = ""
    command: str = ""
    batch: dict[str, Any] | None = None
    env: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    framework: str = Framework.PLAIN.value
    parameter_servers: int = 0
    parameter_server_cpu: str = ""
    parameter_server_memory: str = ""

    git_repository: str = ""
    git_revision: str = ""
    git_secret: str = ""
    working_directory: str = ""
    volumes: list[str] | None = None
    run_as_user: int | None = None
    run_as_group: int | None = None

    node_selector: dict[str, str] = field(default_factory=dict)
    avoid_nodes: list[str] = field(default_factory=list)
    tolerations: list[str] = field(default_factory=list)
    topology_key: str = ""

    time_limit_seconds: int | None = None
    retries: int = 0

    priority: int = 0
    preemptible: bool = False
    dependencies: list[dict[str, Any]] = field(default_factory=list)
    array_indices: str = ""
    array_max_running: int | None = None

    def columns(self) -> dict[str, Any]:
        return fields_to_store({name: getattr(self, name) for name in _COLUMNS})

    def digest(self, key: str) -> str:
        """Equal for the same job, also after an upgrade that adds a field. Without `key`, no guess can be tested."""
        blank = vars(JobSpec(project="", device_type=""))
        given = {name: value for name, value in vars(self).items() if value != blank[name]}
        return hmac.new(key.encode(), json.dumps(given, sort_keys=True).encode(), "sha256").hexdigest()


_COLUMNS = [each.name for each in fields(JobSpec) if each.name not in ("project", "device_type")]


def build_request(
    job: Job | JobSpec,
    *,
    owner: Owner,
    device_type: str,
    limits: Limits | None,
    terms: ResolvedShare,
    objection: Reason | None = None,
    **rest: Any,
) -> Request:
    """`rest` is the fields of a Request that a job does not settle by itself."""
    return Request(
        owner=owner,
        limits=limits,
        device_type=device_type,
        kind=JobKind(job.kind),
        nodes=job.nodes,
        devices_per_node=job.devices_per_node,
        cpu=_amount("cpu", job.cpu),
        memory=_amount("memory", job.memory),
        disk=_amount(DISK, job.disk),
        servers=ParameterServers(
            job.parameter_servers,
            _amount("cpu", job.parameter_server_cpu),
            _amount("memory", job.parameter_server_memory),
        ),
        constraints=Constraints(
            labels=frozenset(job.node_selector.items()),
            avoided=frozenset(job.avoid_nodes),
            tolerated=frozenset(job.tolerations),
            topology=job.topology_key,
        ),
        share=terms.share,
        plugin_limit=terms.plugin_limit,
        violation=objection or terms.refusal,
        priority=job.priority,
        preemptible=job.preemptible,
        array_cap=job.array_max_running,
        **rest,
    )


def _amount(resource: str, text: str) -> int | None:
    return parse_amount(resource, text) if text else None
