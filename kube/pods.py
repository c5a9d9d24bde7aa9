"""Works out what a pod takes of its node, as the scheduler does, and keeps that as a small record."""

import sys
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import msgspec
from cachetools import FIFOCache

from kube import labels
from kube.objects import Container, Pod, PodAnnotations, PodMeta, PodSpec, PodStatus, Quantities
from kube.quantities import amounts

_POD_LEVEL = ("cpu", "memory", "hugepages-")
_NO_ANNOTATIONS, _NO_STATUS = PodAnnotations(), PodStatus()
_DAEMON_OWNERS = ("DaemonSet", "Node")  # The kubelet makes its Node the owner of a static pod's mirror.
_UNANNOTATED = Pod(PodMeta())


def effective_request(pod: Pod) -> Counter[str]:
    """Raises ValueError for an unreadable quantity."""
    # A container that is being resized in place takes the larger of what it requests and what it has.
    granted = {
        status.name: status.resources.requests
        for status in (*pod.status.container_statuses, *pod.status.init_container_statuses)
        if status.resources
    }

    def requested_by(container: Container) -> Counter[str]:
        asked = container.resources
        request = amounts({**asked.limits, **asked.requests} if asked else {})
        return request | amounts(granted[container.name]) if container.name in granted else request

    total = _add_up(pod.spec, requested_by, pod.spec.resources.requests if pod.spec.resources else {})
    total.update(amounts(pod.spec.overhead))
    total["pods"] = 1
    return total


def _effective_limit(spec: PodSpec) -> Counter[str]:
    def limit_of(container: Container) -> Counter[str]:
        return amounts(container.resources.limits if container.resources else {})

    total = _add_up(spec, limit_of, spec.resources.limits if spec.resources else {})
    total.update({name: amount for name, amount in amounts(spec.overhead).items() if total[name]})
    return total


def _add_up(spec: PodSpec, amounts_of: Callable[[Container], Counter[str]], pod_level: Quantities) -> Counter[str]:
    running: Counter[str] = Counter()
    init_peak: Counter[str] = Counter()
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            running.update(amounts_of(container))
        else:
            init_peak |= running + amounts_of(container)
    for container in spec.containers:
        running.update(amounts_of(container))

    total = running | init_peak
    for resource, amount in amounts(pod_level).items():
        if resource.startswith(_POD_LEVEL):
            total[resource] = amount
    return total


@dataclass(frozen=True, slots=True, eq=False)
class PodUse:
    """What a ResourceQuota counts of a pod, and the facts that its scopes select pods by. Equal pods share one."""

    amounts: Mapping[str, int]  # By the quota's names, such as `requests.cpu`.
    has_deadline: bool = False
    best_effort: bool = False
    priority_class: str = ""


def _quota_use(spec: PodSpec, request: Counter[str]) -> PodUse:
    counted = {f"requests.{name}": amount for name, amount in request.items() if name != "pods"}
    counted |= {f"limits.{name}": amount for name, amount in _effective_limit(spec).items()}
    counted |= {"pods": 1, "count/pods": 1}
    asked = request - amounts(spec.overhead)
    best_effort, has_deadline = not (asked["cpu"] or asked["memory"]), spec.active_deadline_seconds is not None
    return PodUse(counted, has_deadline, best_effort, spec.priority_class_name)


class PodRecord(NamedTuple):
    request: dict[str, int]
    unreadable: str = ""  # The error, if one of the pod's quantities cannot be read.
    attempt_key: str = ""  # Only a pod of this installation has one.
    outline: Pod = _UNANNOTATED  # The pod with only the fields that say which cards or chips it has.
    use: PodUse | None = None
    pod_group: str = ""
    is_daemon: bool = False  # It stays as long as its node does.


class PodRecordBuilder:
    """Pods with the same requests share one record, so 150,000 take little memory. Only one thread may use this."""

    def __init__(self, installation: str) -> None:
        self._installation = installation
        self._by_requests: FIFOCache[bytes, PodRecord] = FIFOCache(10_000)

    def build(self, pod: Pod) -> PodRecord:
        record, annotations = self._get_shared_record(pod), pod.metadata.annotations
        if key := own_attempt_key(pod.metadata.labels, self._installation):
            record = record._replace(attempt_key=key)
        if any(owner.kind in _DAEMON_OWNERS for owner in pod.metadata.owner_references or ()):
            record = record._replace(is_daemon=True)
        if annotations and annotations.pod_group:
            record = record._replace(pod_group=sys.intern(annotations.pod_group))
            annotations = msgspec.structs.replace(annotations, pod_group="")
        if annotations and annotations != _NO_ANNOTATIONS:
            spec = _outline_spec(len(pod.spec.init_containers), len(pod.spec.containers))
            record = record._replace(outline=Pod(PodMeta(annotations=annotations), spec, _NO_STATUS))
        return record

    def _get_shared_record(self, pod: Pod) -> PodRecord:
        spec, status = pod.spec, pod.status
        granted = [(each.name, each.resources) for each in status.container_statuses + status.init_container_statuses]
        # The key holds all that the record is made from. Encoding it takes a tenth of the time of adding it up.
        sizes = spec.containers, spec.init_containers, spec.overhead, spec.resources, granted
        key = msgspec.json.encode((sizes, spec.priority_class_name, spec.active_deadline_seconds is None))
        if (record := self._by_requests.get(key)) is None:
            try:
                request = effective_request(pod)
                record = PodRecord(dict(request), use=_quota_use(spec, request))
            except ValueError as error:
                record = PodRecord({}, unreadable=str(error))
            self._by_requests[key] = record
        return record


def own_attempt_key(object_labels: dict[str, str], installation: str) -> str:
    """Returns an empty text unless the object belongs to this installation."""
    return labels.read_attempt_key(object_labels) if object_labels.get(labels.INSTALLATION) == installation else ""


@cache
def _outline_spec(init_containers: int, containers: int) -> PodSpec:
    return PodSpec(init_containers=[Container()] * init_containers, containers=[Container()] * containers)
