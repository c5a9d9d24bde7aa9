"""Reads shared cards from the annotations of Volcano's vGPU and of HAMi, and picks cards for a pod as each does."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from sandbox.amounts import parse_amounts
from sandbox.objects import Json, all_containers, dig, get_annotations, get_name


@dataclass
class Card:
    id: str
    model: str
    slots: int
    memory: int  # The unit is the one that the annotations use.
    cores: int = 100
    healthy: bool = True
    used_slots: int = 0
    used_memory: int = 0
    used_cores: int = 0

    def has_room(self, memory: int, cores: int) -> bool:
        if cores == 100 == self.cores and self.used_slots:
            return False  # A pod that asks for all the cores needs a card to itself.
        if not cores and self.used_cores >= self.cores:
            return False
        has_slot = self.used_slots < self.slots
        return has_slot and self.used_memory + memory <= self.memory and self.used_cores + cores <= self.cores

    def take(self, memory: int, cores: int) -> None:
        self.used_slots += 1
        self.used_memory += memory
        self.used_cores += cores


class Sharing(ABC):
    resources: ClassVar[tuple[str, str, str]]  # These name the number of cards, and the memory and cores of each.
    register: ClassVar[str]
    assigned: ClassVar[str]

    def allot(self, pod: Json, node: Json, others: list[Json]) -> dict[str, str] | str:
        """Returns the annotations that the pod gets on this node, or the reason why it does not fit."""
        requests = [self._read_request(container) for container in self._containers(pod)]
        if not any(requests):
            return {}
        cards, segments = self.cards(node, others), []
        for request in requests:
            wanted = request.get("cards", 1) if request else 0
            segment: list[str] = []
            for card in self._candidates(cards, get_annotations(pod)):
                memory, cores = self._amounts(request, card)
                if len(segment) < wanted and card.has_room(memory, cores):
                    card.take(memory, cores)
                    segment.append(f"{card.id},NVIDIA,{memory},{cores}:")
            if len(segment) < wanted:
                return "not enough gpu fitted on this node"
            segments.append("".join(segment))
        return self._annotations(segments, get_name(node))

    def cards(self, node: Json, pods: list[Json]) -> list[Card]:
        """Returns the node's cards with what `pods` use of them. A node with unreadable annotations has no cards."""
        try:
            cards = {card.id: card for card in self._registered(get_annotations(node).get(self.register, ""))}
            for pod in pods:
                for card_id, _, memory, cores in _records(get_annotations(pod).get(self.assigned, "")):
                    if card := cards.get(card_id.partition("[")[0]):
                        card.take(int(memory), int(cores))
        except (ValueError, LookupError, TypeError):
            return []
        return list(cards.values())

    def _read_request(self, container: Json) -> dict[str, int]:
        limits = parse_amounts(dig(container, "resources.limits"))
        named = zip(("cards", "memory", "cores"), self.resources, strict=True)
        return {part: limits[resource] // 1000 for part, resource in named if resource in limits}

    def _containers(self, pod: Json) -> list[Json]:
        return list(pod["spec"]["containers"])

    @abstractmethod
    def _registered(self, text: str) -> list[Card]: ...

    @abstractmethod
    def _candidates(self, cards: list[Card], annotations: dict[str, str]) -> list[Card]:
        """Returns the cards that the pod's annotations allow, in the order in which they are tried."""

    @abstractmethod
    def _amounts(self, request: dict[str, int], card: Card) -> tuple[int, int]:
        """Returns the memory and the cores that the request takes of this card."""

    @abstractmethod
    def _annotations(self, segments: list[str], node: str) -> dict[str, str]: ...


class VolcanoVgpu(Sharing):
    """The memory factor plays no part here, since requests and annotations are both in units of it."""

    resources = ("volcano.sh/vgpu-number", "volcano.sh/vgpu-memory", "volcano.sh/vgpu-cores")
    register = "volcano.sh/node-vgpu-register"
    assigned = "volcano.sh/vgpu-ids-new"

    def _registered(self, text: str) -> list[Card]:
        # Volcano does not consult the health field.
        return [Card(card_id, model, int(slots), int(memory)) for card_id, slots, memory, model, *_ in _records(text)]

    def _candidates(self, cards: list[Card], annotations: dict[str, str]) -> list[Card]:
        return cards[::-1]

    def _amounts(self, request: dict[str, int], card: Card) -> tuple[int, int]:
        return request.get("memory") or card.memory, request.get("cores", 0)

    def _annotations(self, segments: list[str], node: str) -> dict[str, str]:
        return {self.assigned: ";".join(filter(None, segments)), "volcano.sh/vgpu-node": node}


@dataclass
class Hami(Sharing):
    resources = ("nvidia.com/gpu", "nvidia.com/gpumem", "nvidia.com/gpucores")
    register = "hami.io/node-nvidia-register"
    assigned = "hami.io/vgpu-devices-allocated"

    memory_factor: int = 1  # The factor multiplies requests. Annotations stay in MiB.

    def _containers(self, pod: Json) -> list[Json]:
        return all_containers(pod)

    def _registered(self, text: str) -> list[Card]:
        if text.startswith("["):  # HAMi's JSON leaves out zero values.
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

    def _candidates(self, cards: list[Card], annotations: dict[str, str]) -> list[Card]:
        only = annotations.get("nvidia.com/use-gpuuuid")
        usable = [card for card in cards if card.healthy and (not only or card.id in only.split(","))]
        # By default, HAMi spreads pods over the cards.
        return sorted(usable, key=lambda card: (card.used_slots, card.used_memory))

    def _amounts(self, request: dict[str, int], card: Card) -> tuple[int, int]:
        if memory := request.get("memory"):
            return memory * self.memory_factor, request.get("cores", 0)
        return card.memory, request.get("cores", 100)

    def _annotations(self, segments: list[str], node: str) -> dict[str, str]:
        return {self.assigned: "".join(f"{segment};" for segment in segments), "hami.io/vgpu-node": node}


VOLCANO_VGPU = VolcanoVgpu()


def _records(text: str) -> list[list[str]]:
    return [record.split(",") for record in text.replace(";", ":").split(":") if record]
