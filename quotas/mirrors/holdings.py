"""Stretches a ceiling over what Berth has admitted, and over whatever else counts against it beside that."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from kube.objects import Pod
from kube.pod_requests import effective_request
from kube.quantities import parse_amount
from quotas.mirrors.objects import Raw
from resources.models import DeviceType
from sharing import Backstop

_QUEUE_LABEL = "volcano.sh/queue-name"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class AdmittedPod:
    """Of an open attempt, whether or not it exists yet."""

    namespace: str
    queue: str
    name: str
    request: Mapping[str, int]


def stretched(
    ceiling: Backstop, place: str, admitted: Sequence[AdmittedPod], live: Sequence[Pod], types: Iterable[DeviceType]
) -> Backstop:
    """`place` names both the namespace and the Queue. `live` are the unfinished pods in that namespace."""
    in_namespace = {pod.name: pod.request for pod in admitted if pod.namespace == place}
    in_queue = {pod.name: pod.request for pod in admitted if pod.queue == place}
    for pod in live:
        name = pod.metadata.name
        try:
            # Of a pod that exists, what it really asks: a webhook or a runtime class may have added to it.
            request = effective_request(pod)
        except ValueError as error:
            logger.warning("Pod %s/%s is not counted: %s", place, name, error)
            continue
        in_namespace[name] = request
        if name in in_queue or pod.metadata.labels.get(_QUEUE_LABEL) == place:
            in_queue[name] = request
    queued: Counter[str] = Counter()
    for each in in_queue.values():
        queued.update(each)
    counted = _as_quota_counts(in_namespace.values(), {each.resource for each in types if each.sharing})
    return Backstop(
        {key: max(amount, queued[key]) for key, amount in ceiling.queue.items()},
        {key: max(amount, counted[key]) for key, amount in ceiling.resource_quota.items()},
    )


def counted_by_cluster(ceiling: Backstop, *, queue: Raw | None, quota: Raw | None) -> Backstop | None:
    """What the two objects' statuses say is in use. None unless they tell it for every limit."""
    # Kubernetes does not count the `limits.` keys, which only HAMi reads.
    if not (queue and quota) or any(key.startswith("limits.") for key in ceiling.resource_quota):
        return None
    used = (quota.get("status") or {}).get("used") or {}
    allocated = (queue.get("status") or {}).get("allocated") or {}
    of_quota = {key: used.get(key) for key in ceiling.resource_quota}
    # The ResourceQuota also counts pods that are not bound, so it is asked first. Volcano leaves out what is 0.
    of_queue = {key: used.get(f"requests.{key}", allocated.get(key, 0) if allocated else None) for key in ceiling.queue}
    if None in (*of_queue.values(), *of_quota.values()):
        return None
    return Backstop(_amounts(of_queue), _amounts(of_quota))


def _amounts(quantities: Mapping[str, object]) -> dict[str, int]:
    return {key: parse_amount(key, str(text)) for key, text in quantities.items()}


def has_room(ceiling: Backstop, counted: Backstop, unbound: Sequence[AdmittedPod]) -> bool:
    """Errs towards no: an unbound pod that exists is counted twice."""
    more: Counter[str] = Counter()
    for pod in unbound:
        more.update(pod.request)
    return all(
        amount + more[key.removeprefix("requests.")] <= limits[key]
        for amounts, limits in ((counted.queue, ceiling.queue), (counted.resource_quota, ceiling.resource_quota))
        for key, amount in amounts.items()
    )


def _as_quota_counts(requests: Iterable[Mapping[str, int]], card_resources: set[str]) -> Counter[str]:
    counted: Counter[str] = Counter()
    for request in requests:
        # Only HAMi reads the `limits.` keys, and it multiplies them by the pod's cards.
        cards = max([1, *(request.get(name, 0) for name in card_resources)])
        for name, amount in request.items():
            counted[f"requests.{name}"] += amount
            counted[f"limits.{name}"] += amount * cards
    return counted
