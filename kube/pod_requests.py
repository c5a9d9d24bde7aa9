"""What a pod takes of its node, counted as the scheduler counts it."""

from collections import Counter

from kube.objects import Container, Pod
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
