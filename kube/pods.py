"""Works out what a pod takes of its node, as the scheduler does, and keeps that as a small record."""

from collections import Counter
from functools import cache
from typing import NamedTuple

import msgspec
from cachetools import FIFOCache

from kube import labels
from kube.objects import Container, Pod, PodAnnotations, PodMeta, PodSpec, PodStatus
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

    running: Counter[str] = Counter()
    init_peak: Counter[str] = Counter()
    for container in pod.spec.init_containers:
        if container.restart_policy == "Always":
            running.update(requested_by(container))
        else:
            init_peak |= running + requested_by(container)
    for container in pod.spec.containers:
        running.update(requested_by(container))

    total = running | init_peak
    if pod.spec.resources:
        for resource, amount in amounts(pod.spec.resources.requests).items():
            if resource.startswith(_POD_LEVEL):
                total[resource] = amount
    total.update(amounts(pod.spec.overhead))
    total["pods"] = 1
    return total


class PodRecord(NamedTuple):
    request: dict[str, int]
    unreadable: str = ""  # The error, if one of the pod's quantities cannot be read.
    attempt_key: str = ""  # Only a pod of this installation has one.
    outline: Pod = _UNANNOTATED  # The pod with only the fields that say which cards or chips it has.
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
        if annotations and annotations != _NO_ANNOTATIONS:
            spec = _outline_spec(len(pod.spec.init_containers), len(pod.spec.containers))
            record = record._replace(outline=Pod(PodMeta(annotations=annotations), spec, _NO_STATUS))
        return record

    def _get_shared_record(self, pod: Pod) -> PodRecord:
        spec, status = pod.spec, pod.status
        granted = [(each.name, each.resources) for each in status.container_statuses + status.init_container_statuses]
        # The key holds all that `effective_request` reads. Encoding it takes a tenth of the time of adding it up.
        key = msgspec.json.encode((spec.containers, spec.init_containers, spec.overhead, spec.resources, granted))
        if (record := self._by_requests.get(key)) is None:
            try:
                record = PodRecord(dict(effective_request(pod)))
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
