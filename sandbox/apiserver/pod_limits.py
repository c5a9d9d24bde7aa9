"""Fakes the admission plugins that limit a new pod: LimitRanger, Priority, RuntimeClass and ResourceQuota."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from sandbox.amounts import Amounts, format_quantity, parse_amounts, pod_demand
from sandbox.kinds import LIMIT_RANGE, POD, PRIORITY_CLASS, RESOURCE_QUOTA, RUNTIME_CLASS, Kind
from sandbox.objects import ApiError, Json, all_containers, dig, get_name, get_namespace, is_finished

Lister = Callable[[Kind, str], list[Json]]  # It returns the stored objects of a kind in a namespace.

COMPUTE_QUOTA = re.compile(r"(?:(requests|limits)\.)?(cpu|memory)")


def default_limit_range(limit_range: Json) -> None:
    """A container's maximum is also its default limit, and that, or else its minimum, is its default request."""

    def with_defaults(item: Json) -> Json:
        limits = item.get("max", {}) | item.get("default", {})
        requests = item.get("min", {}) | limits | item.get("defaultRequest", {})
        return item | {"default": limits, "defaultRequest": requests} if item.get("type") == "Container" else item

    limit_range["spec"] = {"limits": [with_defaults(item) for item in dig(limit_range, "spec.limits", [])]}


def mutate_pod(pod: Json, select: Lister) -> None:
    spec = pod["spec"]
    for item in _limit_items(pod, select, "Container"):
        for container in all_containers(pod):
            resources = container.setdefault("resources", {})
            for side, source in (("limits", "default"), ("requests", "defaultRequest")):
                if item.get(source):
                    resources[side] = {name: str(text) for name, text in item[source].items()} | resources.get(side, {})
    for each in select(PRIORITY_CLASS, ""):
        if each.get("globalDefault"):
            spec.setdefault("priorityClassName", get_name(each))
    if name := spec.get("runtimeClassName"):
        _apply_runtime_class(pod, name, select)


def enforce_limits(pod: Json, select: Lister) -> None:
    containers = [container.get("resources", {}) for container in all_containers(pod)]
    sides = [(parse_amounts(each.get("requests")), parse_amounts(each.get("limits"))) for each in containers]
    without_overhead = {**pod["spec"], "overhead": None}
    whole = [(pod_demand(without_overhead), pod_demand(without_overhead, "limits"))]
    for kind, checked in (("Container", sides), ("Pod", whole)):
        for item in _limit_items(pod, select, kind):
            for requests, limits in checked:
                if problem := next(_range_problems(item, requests, limits), None):
                    raise _forbidden(pod, problem)
    _enforce_quotas(pod, select)


def _forbidden(pod: Json, why: str) -> ApiError:
    return ApiError(403, "Forbidden", f'pods "{get_name(pod)}" is forbidden: {why}')


def _limit_items(pod: Json, select: Lister, kind: str) -> Iterator[Json]:
    for limit_range in select(LIMIT_RANGE, get_namespace(pod)):
        yield from (item for item in dig(limit_range, "spec.limits", []) if item.get("type") == kind)


def _range_problems(item: Json, requests: Amounts, limits: Amounts) -> Iterator[str]:
    per = f"per {item['type']}"
    for name, least in parse_amounts(item.get("min")).items():
        if requests[name] < least:
            yield f"minimum {name} usage {per} is {format_quantity(least)}"
    for name, most in parse_amounts(item.get("max")).items():
        if name not in limits or limits[name] > most:
            yield f"maximum {name} usage {per} is {format_quantity(most)}"
    for name, ratio in parse_amounts(item.get("maxLimitRequestRatio")).items():
        if not (requests[name] and limits[name]) or limits[name] * 1000 > requests[name] * ratio:
            yield f"{name} max limit to request ratio {per} is {format_quantity(ratio)}"


def _apply_runtime_class(pod: Json, name: str, select: Lister) -> None:
    spec = pod["spec"]
    runtime_class = next((each for each in select(RUNTIME_CLASS, "") if get_name(each) == name), None)
    if runtime_class is None:
        raise _forbidden(pod, f'pod rejected: RuntimeClass "{name}" not found')
    if overhead := dig(runtime_class, "overhead.podFixed"):
        spec["overhead"] = overhead
    for key, value in dig(runtime_class, "scheduling.nodeSelector", {}).items():
        if spec.setdefault("nodeSelector", {}).setdefault(key, value) != value:
            raise _forbidden(pod, f"conflict: runtimeClass.scheduling.nodeSelector[{key}] = {value}")
    if tolerations := dig(runtime_class, "scheduling.tolerations"):
        spec["tolerations"] = [*spec.get("tolerations", ()), *tolerations]


def _enforce_quotas(pod: Json, select: Lister) -> None:
    for quota in select(RESOURCE_QUOTA, get_namespace(pod)):
        if not _is_in_scope(pod, quota):
            continue
        hard = parse_amounts(dig(quota, "spec.hard"))
        for name in hard:
            if match := COMPUTE_QUOTA.fullmatch(name):
                path = f"resources.{match[1] or 'requests'}.{match[2]}"
                if any(dig(container, path) is None for container in all_containers(pod)):
                    raise _forbidden(pod, f"failed quota: {get_name(quota)}: must specify {name}")
        wanted = _quota_charge(pod)
        others = [other for other in select(POD, get_namespace(pod)) if not is_finished(other)]
        if any(get_name(other) == get_name(pod) for other in others):
            return  # The store then answers AlreadyExists.
        used: Amounts = sum((_quota_charge(other) for other in others if _is_in_scope(other, quota)), Counter())
        if over := [name for name in hard if wanted[name] and used[name] + wanted[name] > hard[name]]:
            figures = ", ".join(
                f"{title}: " + ",".join(f"{name}={format_quantity(amounts[name])}" for name in over)
                for title, amounts in (("requested", wanted), ("used", used), ("limited", hard))
            )
            raise _forbidden(pod, f"exceeded quota: {get_name(quota)}, {figures}")


def _is_in_scope(pod: Json, quota: Json) -> bool:
    named = [{"scopeName": name, "operator": "Exists"} for name in dig(quota, "spec.scopes", [])]
    return all(_has_scope(pod["spec"], each) for each in named + dig(quota, "spec.scopeSelector.matchExpressions", []))


def _has_scope(spec: Json, rule: Json) -> bool:
    if rule["scopeName"] == "PriorityClass":
        name = spec.get("priorityClassName")
        found = name in rule["values"] if rule["operator"] in ("In", "NotIn") else bool(name)
        return found == (rule["operator"] in ("In", "Exists"))
    demand = pod_demand({**spec, "overhead": None})
    holds = {"Terminating": "activeDeadlineSeconds" in spec, "BestEffort": not (demand["cpu"] or demand["memory"])}
    return bool((holds | {f"Not{name}": not value for name, value in holds.items()}).get(rule["scopeName"]))


def _quota_charge(pod: Json) -> Amounts:
    """Devices count only under `requests.`; a quota on their bare name or on `limits.` binds nothing."""
    requests, limits = pod_demand(pod["spec"]), pod_demand(pod["spec"], "limits")
    charge = Counter({f"requests.{name}": amount for name, amount in requests.items()})
    for name in ("cpu", "memory", "ephemeral-storage"):
        charge.update({name: requests[name], f"limits.{name}": limits[name]})
    charge.update({"pods": 1000, "count/pods": 1000})
    return charge
