"""What a user would get, before they submit. Nothing here is stored."""

from dataclasses import dataclass, replace
from typing import Any

from django.utils.translation import gettext as _

from accounts.models import Membership, User
from accounts.selectors import membership_in
from berth.errors import BerthError, InvalidField
from jobs.codes import RunCode
from jobs.models import Job
from jobs.outlook import plan_queue
from jobs.policy import Grants, PolicyBook
from jobs.spec import JobSpec, request_of
from jobs.wording import explain, sentence
from kube.quantities import format_amount, parse_amount
from planning.choices import Choices, choices_for
from planning.cluster import MEMORY, Pool
from planning.forecast import Forecast, forecast
from planning.queue import Outlook
from planning.reasons import Code, Reason, reason
from planning.request import Request, worker_needs
from quotas.limits import LimitBook
from quotas.selectors import QuotaStanding, home_of, owner_of, quota_standing
from resources.models import Cluster, DeviceType


class Refused(BerthError):
    def __init__(self, why: Reason, **extra: Any) -> None:
        super().__init__(str(why.code), sentence(why), details=dict(why.details), **extra)


@dataclass(frozen=True)
class Offer:
    pool: Pool
    quota: QuotaStanding
    choices: Choices


@dataclass(frozen=True)
class Question:
    """One user's job beside its cluster's present outlook. Choices and forecast from one Question agree."""

    membership: Membership
    cluster: Cluster
    request: Request
    outlook: Outlook
    grants: Grants

    def job_from(self, spec: JobSpec) -> Job:
        """Not yet stored."""
        return Job(
            project=self.membership.project,
            user=self.membership.user,
            cluster=self.cluster,
            device_type=DeviceType.objects.get(name=spec.device_type),
            **spec.columns(),
        )

    def offer(self) -> Offer:
        request = self.request
        pool = self.outlook.after.snapshot.pools.get(request.device_type)
        if request.limits is None or pool is None:
            raise Refused(reason(Code.DEVICE_TYPE_NOT_ALLOWED, deviceType=request.device_type))
        quota = quota_standing(request.owner, pool.name, request.limits, self.outlook.after.usage)
        return Offer(pool, quota, choices_for(request, self.outlook))

    def forecast(self) -> dict[str, Any]:
        """In the form that is stored with a job; `explain_forecast` adds the sentences."""
        answer = forecast(self.request, self.outlook)
        if self.grants.output_volume is None:
            answer = replace(answer, notes=(*answer.notes, reason(RunCode.NO_OUTPUT_FOLDER)))
        return {**_as_json(answer), "timeLimitSeconds": self.grants.time_limit_seconds}


def ask(*, user: User, spec: JobSpec) -> Question:
    membership = membership_in(user, spec.project)
    cluster = home_of(membership.project).cluster
    owner = owner_of(membership)
    limits = LimitBook([owner]).limits(owner, spec.device_type)
    policies = PolicyBook([owner])
    if limits and (objection := policies.objection(spec, owner, spec.device_type)):
        raise InvalidField(objection.details["field"], sentence(objection))
    request = request_of(spec, owner=owner, device_type=spec.device_type, limits=limits)
    outlook = plan_queue(cluster)[1]
    if limits and spec.shared_memory and (pool := outlook.after.snapshot.pools.get(spec.device_type)):
        _check_shared_memory(spec.shared_memory, worker_needs(request, pool)[MEMORY])
    return Question(membership, cluster, request, outlook, policies.grants(spec, owner))


def _check_shared_memory(asked: str, memory: int) -> None:
    if parse_amount(MEMORY, asked) > memory:
        message = _("Shared memory is part of the job's memory, %(memory)s, so it cannot be larger.")
        raise InvalidField("sharedMemory", message % {"memory": format_amount(MEMORY, memory)})


def explain_forecast(stored: dict[str, Any]) -> dict[str, Any]:
    return {**stored, "reasons": explain(stored["reasons"]), "notes": explain(stored["notes"])}


def _as_json(answer: Forecast) -> dict[str, Any]:
    return {
        "verdict": str(answer.verdict),
        "reasons": [each.as_json() for each in answer.reasons],
        "notes": [each.as_json() for each in answer.notes],
        "alternatives": [
            {
                "deviceType": each.device_type,
                "kind": str(each.kind),
                "nodes": each.nodes,
                "devicesPerNode": each.devices_per_node,
            }
            for each in answer.alternatives
        ],
        "estimatedStart": None,
        "cpu": format_amount("cpu", answer.cpu) if answer.cpu else None,
        "memory": format_amount("memory", answer.memory) if answer.memory else None,
    }
