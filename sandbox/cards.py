"""Shared cards as Volcano's vGPU and HAMi record them in annotations, and how each picks cards for a pod."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from sandbox.amounts import parse_amounts
from sandbox.objects import Json, dig, get_annotations, get_name


@dataclass
class Card:
    id: str
    model: str
    slots: int
    memory: int  # in the unit of the annotations
    cores: int = 100
    healthy: bool = True
    used_slots: int = 0
    used_memory: int = 0
    used_cores: int = 0

    def has_room(self, memory: int, cores: int) -> bool:
        if cores == 100 == self.cores and self.used_slots:
            return False  # all the cores mean a card to itself
        if not cores and self.used_cores >= self.cores:
            return False
        has_slot = self.used_slots < self.slots
        return has_slot and self.used_memory + memory <= self.memory and self.used_cores + cores <= self.cores

    def take(self, memory: int, cores: int) -> None:
        self.used_slots += 1
        self.used_memory += memory
        self.used_cores += cores


class Sharing(ABC):
    resources: ClassVar[tuple[str, str, str, str]]  # cards, and of each: memory, percent of memory, cores
    register: ClassVar[str]
    assigned: ClassVar[str]

    def allot(self, pod: Json, node: Json, others: list[Json]) -> dict[str, str] | str:
        """The pod's annotations on this node, or why it does not fit."""
        asks = [self._ask(container) for container in self._containers(pod)]
        if not any(asks):
            return {}
        cards, segments = self.cards(node, others), []
        for ask in asks:
            wanted = ask.get("cards", 1) if ask else 0
            segment: list[str] = []
            for card in self._candidates(cards, get_annotations(pod)):
                memory, cores = self._amounts(ask, card)
                if len(segment) < wanted and card.has_room(memory, cores):
                    card.take(memory, cores)
                    segment.append(f"{card.id},NVIDIA,{memory},{cores}:")
            if len(segment) < wanted:
                return "not enough gpu fitted on this node"
            segments.append("".join(segment))
        return self._annotations(segments, get_name(node))

    def cards(self, node: Json, pods: list[Json]) -> list[Card]:
        """With what `pods` hold of them. A node whose annotations cannot be read has none."""
        try:
            cards = {card.id: card for card in self._registered(get_annotations(node).get(self.register, ""))}
            for pod in pods:
                for card_id, _, memory, cores in _records(get_annotations(pod).get(self.assigned, "")):
                    if card := cards.get(card_id.partition("[")[0]):
                        card.take(int(memory), int(cores))
        except (ValueError, LookupError, TypeError):
            return []
        return list(cards.values())

    def _ask(self, container: Json) -> dict[str, int]:
        limits = parse_amounts(dig(container, "resources.limits"))
        named = zip(("cards", "memory", "percent", "cores"), self.resources, strict=True)
        return {part: limits[resource] // 1000 for part, resource in named if resource in limits}

    def _containers(self, pod: Json) -> list[Json]:
        return list(pod["spec"]["containers"])

    @abstractmethod
    def _registered(self, text: str) -> list[Card]: ...

    @abstractmethod
    def _candidates(self, cards: list[Card], wishes: dict[str, str]) -> list[Card]:
        """Those that the pod's annotations allow, in the order in which they are tried."""

    @abstractmethod
    def _amounts(self, ask: dict[str, int], card: Card) -> tuple[int, int]:
        """Memory and cores."""

    @abstractmethod
    def _annotations(self, segments: list[str], node: str) -> dict[str, str]: ...


class VolcanoVgpu(Sharing):
    """It never meets the memory factor: requests and annotations alike are in units of it."""

    resources = (
        "volcano.sh/vgpu-number",
        "volcano.sh/vgpu-memory",
        "volcano.sh/vgpu-memory-percentage",
        "volcano.sh/vgpu-cores",
    )
    register = "volcano.sh/node-vgpu-register"
    assigned = "volcano.sh/vgpu-ids-new"

    def _registered(self, text: str) -> list[Card]:
        # Volcano does not consult the health field.
        return [Card(card_id, model, int(slots), int(memory)) for card_id, slots, memory, model, *_ in _records(text)]

    def _candidates(self, cards: list[Card], wishes: dict[str, str]) -> list[Card]:
        return [card for card in reversed(cards) if _model_suits(card, wishes)]

    def _amounts(self, ask: dict[str, int], card: Card) -> tuple[int, int]:
        memory = card.memory * ask["percent"] // 100 if "percent" in ask else ask.get("memory") or card.memory
        return memory, ask.get("cores", 0)

    def _annotations(self, segments: list[str], node: str) -> dict[str, str]:
        return {self.assigned: ";".join(filter(None, segments)), "volcano.sh/vgpu-node": node}


@dataclass
class Hami(Sharing):
    resources = ("nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores")
    register = "hami.io/node-nvidia-register"
    assigned = "hami.io/vgpu-devices-allocated"

    memory_factor: int = 1  # multiplies requests; annotations stay in MiB

    def _containers(self, pod: Json) -> list[Json]:
        return [*dig(pod, "spec.initContainers", []), *pod["spec"]["containers"]]

    def _registered(self, text: str) -> list[Card]:
        if text.startswith("["):  # zero values are left out
            return [
                Card(
                    card["id"],
                    card.get("type", ""),
                    slots=card.get("count", 0),
                    memory=card.get("devmem", 0),
                    cores=card.get("devcore", 0),
                    healthy=card.get("health", False),
                )
                for card in json.loads(text)
            ]
        return [
            Card(card_id, model, int(slots), int(memory), int(cores), healthy == "true")
            for card_id, slots, memory, cores, model, _, healthy, *_ in _records(text)
        ]

    def _candidates(self, cards: list[Card], wishes: dict[str, str]) -> list[Card]:
        only, never = _listed(wishes, "nvidia.com/use-gpuuuid"), _listed(wishes, "nvidia.com/nouse-gpuuuid")
        allowed = [card for card in cards if (not only or card.id in only) and card.id not in never]
        usable = [card for card in allowed if card.healthy and _model_suits(card, wishes)]
        return sorted(usable, key=lambda card: (card.used_slots, card.used_memory))  # its default spreads

    def _amounts(self, ask: dict[str, int], card: Card) -> tuple[int, int]:
        if memory := ask.get("memory"):
            return memory * self.memory_factor, ask.get("cores", 0)
        percent = ask.get("percent") or 100
        return card.memory * percent // 100, ask.get("cores", 100 if percent == 100 else 0)

    def _annotations(self, segments: list[str], node: str) -> dict[str, str]:
        return {self.assigned: "".join(f"{segment};" for segment in segments), "hami.io/vgpu-node": node}


VOLCANO_VGPU = VolcanoVgpu()


def _records(text: str) -> list[list[str]]:
    return [record.split(",") for record in text.replace(";", ":").split(":") if record]


def _listed(annotations: dict[str, str], key: str) -> list[str]:
    return [word.strip() for word in annotations.get(key, "").split(",") if word.strip()]


def _model_suits(card: Card, wishes: dict[str, str]) -> bool:
    """By substring, so that A10 matches A100 too."""
    only, never = (
        [word.upper() in card.model.upper() for word in _listed(wishes, f"nvidia.com/{key}-gputype")]
        for key in ("use", "nouse")
    )
    return (not only or any(only)) and not any(never)
