"""What a pod takes of its node, counted as the scheduler counts it."""

from collections import Counter
from functools import cache
from typing import NamedTuple

import msgspec

from kube import labels
from kube.objects import Container, Pod, PodAnnotations, PodMeta, PodSpec, PodStatus
from kube.quantities import amounts

_POD_LEVEL = ("cpu", "memory", "hugepages-")


def effective_request(pod: Pod) -> Counter[str]:
    """Raises ValueError for an unreadable quantity."""
    # A container that is being resized in place holds the larger of what it asks and what it has.
    granted = {
        status.name: status.resources.requests
        for status in (*pod.status.container_statuses, *pod.status.init_container_statuses)
        if status.resources
    }

    def request_of(container: Container) -> Counter[str]:
        asked = container.resources
        request = amounts({**asked.limits, **asked.requests} if asked else {})
        return request | amounts(granted[container.name]) if container.name in granted else request

    running: Counter[str] = Counter()
    init_peak: Counter[str] = Counter()
    for container in pod.spec.init_containers:
        if container.restart_policy == "Always":
            running.update(request_of(container))
        else:
            init_peak |= running + request_of(container)
    for container in pod.spec.containers:
        running.update(request_of(container))

    total = running | init_peak
    if pod.spec.resources:
        for resource, amount in amounts(pod.spec.resources.requests).items():
            if resource.startswith(_POD_LEVEL):
                total[resource] = amount
    total.update(amounts(pod.spec.overhead))
    total["pods"] = 1
    return total


# What the census keeps of a pod. Pods that are alike share one record, so 150,000 cost little.


_NO_ANNOTATIONS, _NO_STATUS = PodAnnotations(), PodStatus()
_UNANNOTATED = Pod(PodMeta())
_REMEMBERED_SIZES = 10_000


class PodRecord(NamedTuple):
    request: dict[str, int]
    unreadable: str = ""
    attempt_key: str = ""  # For a pod of this installation.
    outline: Pod = _UNANNOTATED  # Only what says which cards or chips it has.


_by_size: dict[bytes, PodRecord] = {}


def build_pod_record(pod: Pod, installation: str) -> PodRecord:
    claim, notes = _plain_claim(pod), pod.metadata.annotations
    if key := own_attempt_key(pod.metadata.labels, installation):
        claim = claim._replace(attempt_key=key)
    if notes and notes != _NO_ANNOTATIONS:
        spec = _outline_spec(len(pod.spec.init_containers), len(pod.spec.containers))
        claim = claim._replace(outline=Pod(PodMeta(annotations=notes), spec, _NO_STATUS))
    return claim


def own_attempt_key(labelled: dict[str, str], installation: str) -> str:
    return labels.read_attempt_key(labelled) if labelled.get(labels.INSTALLATION) == installation else ""


def _plain_claim(pod: Pod) -> PodRecord:
    spec, status = pod.spec, pod.status
    granted = [(each.name, each.resources) for each in status.container_statuses + status.init_container_statuses]
    # All that `effective_request` reads. Encoding it takes a tenth of the time of adding it up.
    size = msgspec.json.encode((spec.containers, spec.init_containers, spec.overhead, spec.resources, granted))
    if (claim := _by_size.get(size)) is None:
        try:
            claim = PodRecord(dict(effective_request(pod)))
        except ValueError as error:
            claim = PodRecord({}, unreadable=str(error))
        if len(_by_size) >= _REMEMBERED_SIZES:
            _by_size.clear()
        _by_size[size] = claim
    return claim


@cache
def _outline_spec(init_containers: int, containers: int) -> PodSpec:
    return PodSpec(init_containers=[Container()] * init_containers, containers=[Container()] * containers)
