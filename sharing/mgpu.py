"""Volcengine's mGPU: cores and memory summed over the cards, whose number is an annotation."""

from collections.abc import Sequence
from dataclasses import replace

from sharing.base import Dialect, PodAsk, Units

CARDS = "vke.volcengine.com/container-multiple-gpu"


class Mgpu(Dialect):
    name = "mgpu"
    usual_resource = "vke.volcengine.com/mgpu-core"
    pattern = r"vke\.volcengine\.com/mgpu-core"

    @property
    def count_resource(self) -> str:
        return ""

    @property
    def cores_resource(self) -> str:
        return self.usual_resource

    @property
    def memory_resource(self) -> str:
        return "vke.volcengine.com/mgpu-memory"

    def units(self, cards: int) -> Units:
        step, least = self.memory_unit, 1024 if cards > 1 else 256
        return Units(least_memory=-(-least // step) * step, memory_step=step, most_cards=8)

    def pod(self, cards: int, cores: int, memory_mib: int, card_ids: Sequence[str] = ()) -> PodAsk:
        # The annotation has one entry for each container, and Berth's pods have one container.
        return replace(super().pod(cards, cores, memory_mib), annotations={CARDS: str(cards)})
