"""The cards that HAMi or Volcano shares on one node, and what the pods there take of each."""

from collections.abc import Callable, Mapping
from typing import TypedDict

from kube.objects import NodeAnnotations, Pod
from sharing import Dialect, annotations
from sharing.hami import Hami
from sharing.volcano_vgpu import VolcanoVgpu

_HAMI, _VOLCANO = Hami(Hami.usual_resource), VolcanoVgpu(VolcanoVgpu.usual_resource)


class CardReading(TypedDict):
    """Memory is in the units of the dialect's annotations."""

    id: str
    model: str
    healthy: bool
    slots: int
    cores: int
    memory: int
    used_slots: int
    used_cores: int
    used_memory: int


def dialect_on(notes: NodeAnnotations, capacity: Mapping[str, int]) -> Dialect | None:
    if capacity.get(_VOLCANO.resource):
        return _VOLCANO
    return _HAMI if notes.hami_register or notes.old_hami_register else None


def read_cards(dialect: Dialect, notes: NodeAnnotations, capacity: Mapping[str, int]) -> list[CardReading]:
    """Raises ValueError. Empty where HAMi has left its annotation behind on a node that now offers whole cards."""
    if dialect is _VOLCANO:
        if capacity.get(dialect.memory_resource) == 0:
            raise ValueError(f"{dialect.memory_resource} is 0; the device plugin needs a larger memory factor")
        cards = _register(annotations.volcano_register, notes.volcano_register, dialect)
    else:
        cards = _register(annotations.hami_register, notes.hami_register or notes.old_hami_register, dialect)
        if capacity.get(dialect.resource) == len(cards) < sum(card.slots for card in cards):
            return []
    return [
        CardReading(
            id=card.id,
            model=card.model,
            healthy=card.healthy,
            slots=card.slots,
            cores=card.cores,
            memory=card.memory,
            used_slots=0,
            used_cores=0,
            used_memory=0,
        )
        for card in cards
    ]


def count_on_cards(sharing: str, cards: list[CardReading], pod: Pod, request: Mapping[str, int]) -> list[int] | None:
    """Raises ValueError. For a pod that does not say which cards it has, returns the count, cores and memory asked."""
    dialect, notes = _HAMI if sharing == _HAMI.name else _VOLCANO, pod.metadata.annotations
    text = notes and (notes.volcano_cards if dialect is _VOLCANO else notes.any_hami_cards)
    if not text:
        names = (dialect.count_resource, dialect.cores_resource, dialect.memory_resource)
        count, cores, memory = (request.get(name, 0) for name in names)
        return [count or 1, cores, memory] if count or cores or memory else None
    leading = len(pod.spec.init_containers) if dialect is _HAMI else 0
    try:
        uses = annotations.pod_use(text, init_containers=leading, containers=len(pod.spec.containers))
    except ValueError as error:
        # Without the pod's name: everyone who may use the node reads this.
        raise ValueError(f"a pod's {sharing} annotation: {error}") from None
    for card in cards:
        if use := uses.get(card["id"]):
            card["used_slots"] += use.slots
            card["used_cores"] += use.cores
            card["used_memory"] += use.memory
    return None


def _register(
    parse: Callable[[str], list[annotations.Registered]], text: str, dialect: Dialect
) -> list[annotations.Registered]:
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(f"the node's {dialect.name} register: {error}") from None
