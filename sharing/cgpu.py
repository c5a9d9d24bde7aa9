"""Baidu's cGPU: resources named after the card's model, with cores and whole GiB summed over the cards."""

from dataclasses import replace

from sharing.base import Dialect, Units


class Cgpu(Dialect):
    name = "cgpu"
    usual_resource = "baidu.com/a10_24g_cgpu"
    pattern = r"baidu\.com/.+_cgpu"

    @property
    def cores_resource(self) -> str:
        return f"{self.resource}_core"

    @property
    def memory_resource(self) -> str:
        return f"{self.resource}_memory"

    @property
    def percent_resource(self) -> str:
        return f"{self.resource}_memory_percent"

    @property
    def memory_unit(self) -> int:
        return 1024

    def units(self, cards: int) -> Units:
        return replace(super().units(cards), least_cores=5, cores_step=5)
