"""Stretches a ceiling over what Berth has admitted, and over whatever else counts against it beside that."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from kube.objects import Pod
from kube.requests import effective_request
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


def _as_quota_counts(requests: Iterable[Mapping[str, int]], card_resources: set[str]) -> Counter[str]:
    counted: Counter[str] = Counter()
    for request in requests:
        # Only HAMi reads the `limits.` keys, and it multiplies them by the pod's cards.
        cards = max([1, *(request.get(name, 0) for name in card_resources)])
        for name, amount in request.items():
            counted[f"requests.{name}"] += amount
            counted[f"limits.{name}"] += amount * cards
    return counted
