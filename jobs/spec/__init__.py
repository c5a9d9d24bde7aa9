"""A job as the user submitted it, once validated, and its conversion to a request for the planner."""

import dataclasses
import hmac
import json
from itertools import starmap
from typing import TYPE_CHECKING, Any, Self

from jobs.credentials import fields_to_store, hide_credentials, is_credential, private_ciphertexts
from jobs.models import JOB_FIELDS, Framework, Job
from jobs.models.choices import script_runs_steps
from jobs.models.declaration import JobField
from jobs.spec.shares import ResolvedShare
from kube.quantities import parse_amount
from planning.limit_rules import Secrets
from planning.quota import Limits, Owner
from planning.reasons import Reason
from planning.request import Constraints, JobKind, ParameterServers, Request
from planning.snapshot import DISK

# Jobs of one owner and device type that agree in these columns get the same answer from every cluster.
PLACEMENT_FIELDS = tuple(name for name, field in JOB_FIELDS.items() if field.affects_placement)


def _attribute(name: str) -> tuple[str, Any, Any]:
    if isinstance(default := JOB_FIELDS[name].get_default(), list | dict):
        return name, Any, dataclasses.field(default_factory=default.copy)
    return name, Any, default


# At run time the base is a plain dataclass with one attribute for each column. mypy reads their types from the model.
if TYPE_CHECKING:
    from jobs.models.fields import SubmittedJob as _Columns
else:
    _Columns = dataclasses.make_dataclass("_Columns", map(_attribute, JOB_FIELDS), frozen=True, kw_only=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class JobSpec(_Columns):
    """Has an attribute for each field in `jobs.models.fields`, and the names of the project and the device type."""

    project: str
    device_type: str

    if TYPE_CHECKING:

        def __init__(self, *, project: str, device_type: str, **columns: Any) -> None: ...

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def columns(self) -> dict[str, Any]:
        """Returns the values for a Job row, with private variables encrypted."""
        return fields_to_store({name: getattr(self, name) for name in JOB_FIELDS})

    def digest(self, key: str) -> str:
        """Identifies the job's content. Defaults are left out, so an upgrade that adds a field does not change it.

        The digest is keyed so that a reader of the database cannot test guesses of a private variable against it.
        """
        blank = vars(JobSpec(project="", device_type=""))
        given = {name: value for name, value in vars(self).items() if value != blank[name]}
        if self.framework == Framework.PLAIN:  # This is the column's default.
            del given["framework"]
        return hmac.new(key.encode(), json.dumps(given, sort_keys=True).encode(), "sha256").hexdigest()


def describe_other_fields(job: Job, shown: str) -> list[tuple[JobField, str]]:
    """Formats the fields that differ from their defaults. `shown` names, between spaces, the fields to skip."""
    skipped = shown.split()
    return [
        (field, hide_credentials(field.format_value(value)))
        for name, field in JOB_FIELDS.items()
        if name not in skipped and (value := getattr(job, name)) != field.get_default()
    ]


def build_request(
    job: Job | JobSpec,
    *,
    owner: Owner,
    device_type: str,
    limits: Limits | None,
    share: ResolvedShare,
    violation: Reason | None = None,
    **rest: Any,
) -> Request:
    """Converts a job to the planner's request. `rest` holds the request's fields that the job does not determine."""
    return Request(
        owner=owner,
        limits=limits,
        device_type=device_type,
        kind=JobKind(job.kind),
        nodes=job.nodes,
        devices_per_node=job.devices_per_node,
        cpu=_parse_optional("cpu", job.cpu),
        memory=_parse_optional("memory", job.memory),
        disk=_parse_optional(DISK, job.disk),
        shared_memory=_parse_optional("memory", job.shared_memory) or 0,
        servers=ParameterServers(
            job.parameter_servers,
            _parse_optional("cpu", job.parameter_server_cpu),
            _parse_optional("memory", job.parameter_server_memory),
        ),
        secrets=job_secrets(job),
        constraints=Constraints(
            labels=frozenset(job.node_selector.items()),
            avoided=frozenset(job.avoid_nodes),
            tolerated=frozenset(job.tolerations),
            topology=job.topology_key,
        ),
        share=share.share,
        plugin_limit=share.plugin_limit,
        violation=violation or share.refusal,
        priority=job.priority,
        preemptible=job.preemptible,
        array_cap=job.array_max_running,
        **rest,
    )


def job_secrets(job: Job | JobSpec) -> Secrets:
    """A stored job's private variables are encrypted already."""
    private = private_ciphertexts(job.env) if isinstance(job, Job) else any(starmap(is_credential, job.env.items()))
    named = job.secret_names if isinstance(job, Job) else job.secrets or job.git_secret
    has_keys = job.framework == Framework.MPI or (job.nodes > 1 and runs_steps(job))
    return Secrets(own=bool(private or named), ssh_keys=has_keys)


def runs_steps(job: Job | JobSpec) -> bool:
    return script_runs_steps(job.batch, job.framework, job.nodes)


def _parse_optional(resource: str, text: str) -> int | None:
    return parse_amount(resource, text) if text else None
