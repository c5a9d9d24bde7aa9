"""The defaults and checks that kube-apiserver applies to an object before storing it."""

import base64
import re
from collections import Counter

from sandbox.amounts import Amounts, format_quantity, parse_amounts, pod_demand
from sandbox.apiserver.validation import Lister, metadata_problems, pod_spec_problems
from sandbox.apiserver.webhook import admit_job, admit_queue
from sandbox.errors import ApiError
from sandbox.kinds import CLAIM, JOB, NAMESPACE, NODE, POD, QUEUE, RESOURCE_QUOTA, SECRET, Kind
from sandbox.objects import Json, dig, is_finished, name_of, namespace_of

COMPUTE_QUOTA = re.compile(r"(?:(requests|limits)\.)?(cpu|memory)")


def admit_new(kind: Kind, item: Json, select: Lister) -> None:
    admit_change(kind, item)
    if kind is POD:
        _refuse_if(kind, item, pod_spec_problems(item.get("spec") or {}))
        _default_pod(item)
        _enforce_quotas(item, select)
    elif kind is JOB:
        admit_job(item, select)
    elif kind is QUEUE:
        admit_queue(item)
    elif kind is NODE:
        item.setdefault("spec", {})
    elif kind is NAMESPACE:
        item["status"] = {"phase": "Active"}
    elif kind is CLAIM:
        item["status"] = {"phase": "Bound"}


def admit_change(kind: Kind, item: Json) -> None:
    _refuse_if(kind, item, metadata_problems(kind, item["metadata"]))
    if kind is SECRET:
        plain = item.pop("stringData", None) or {}
        encoded = {key: base64.b64encode(value.encode()).decode() for key, value in plain.items()}
        item["data"] = {**(item.get("data") or {}), **encoded}
        item.setdefault("type", "Opaque")


def _refuse_if(kind: Kind, item: Json, problems: list[str]) -> None:
    if problems:
        name = item["metadata"].get("name", "")
        raise ApiError(422, "Invalid", f'{kind.name} "{name}" is invalid: {", ".join(problems)}')


def _default_pod(pod: Json) -> None:
    spec = pod["spec"]
    spec.setdefault("restartPolicy", "Always")
    spec.setdefault("schedulerName", "default-scheduler")
    spec.setdefault("terminationGracePeriodSeconds", 30)
    for container in _containers(pod):
        limits = dig(container, "resources.limits", {})
        sides = {"limits": limits, "requests": limits | dig(container, "resources.requests", {})}
        container["resources"] = {
            side: {name: str(value) for name, value in values.items()} for side, values in sides.items() if values
        }
    pod["status"] = {"phase": "Pending"}


def _containers(pod: Json) -> list[Json]:
    return [*(pod["spec"].get("initContainers") or []), *pod["spec"]["containers"]]


def _enforce_quotas(pod: Json, select: Lister) -> None:
    forbidden = f'pods "{name_of(pod)}" is forbidden'
    for quota in select(RESOURCE_QUOTA, namespace_of(pod)):
        hard = parse_amounts(dig(quota, "spec.hard"))
        for name in hard:
            if match := COMPUTE_QUOTA.fullmatch(name):
                path = f"resources.{match[1] or 'requests'}.{match[2]}"
                if any(dig(container, path) is None for container in _containers(pod)):
                    raise ApiError(
                        403, "Forbidden", f"{forbidden}: failed quota: {name_of(quota)}: must specify {name}"
                    )
        wanted = _quota_charge(pod)
        others = [other for other in select(POD, namespace_of(pod)) if not is_finished(other)]
        if any(name_of(other) == name_of(pod) for other in others):
            return  # answered as AlreadyExists
        used: Amounts = sum(map(_quota_charge, others), Counter())
        if over := [name for name in hard if wanted[name] and used[name] + wanted[name] > hard[name]]:
            figures = ", ".join(
                f"{title}: " + ",".join(f"{name}={format_quantity(amounts[name])}" for name in over)
                for title, amounts in (("requested", wanted), ("used", used), ("limited", hard))
            )
            raise ApiError(403, "Forbidden", f"{forbidden}: exceeded quota: {name_of(quota)}, {figures}")


def _quota_charge(pod: Json) -> Amounts:
    """Devices count only under `requests.`; a quota on their bare name or on `limits.` binds nothing."""
    requests, limits = pod_demand(pod["spec"]), pod_demand(pod["spec"], "limits")
    charge = Counter({f"requests.{name}": amount for name, amount in requests.items()})
    for name in ("cpu", "memory"):
        charge.update({name: requests[name], f"limits.{name}": limits[name]})
    charge.update({"pods": 1000, "count/pods": 1000})
    return charge
