"""Volcano's own vGPU: amounts are of each card, and the scheduler offers no way to name a card."""

from sharing.base import Dialect


class VolcanoVgpu(Dialect):
    name = "volcano-vgpu"
    usual_resource = "volcano.sh/vgpu-number"
    pattern = r"volcano\.sh/vgpu-number"
    per_card = True

    @property
    def count_resource(self) -> str:
        return self.usual_resource

    @property
    def cores_resource(self) -> str:
        return "volcano.sh/vgpu-cores"

    @property
    def memory_resource(self) -> str:
        return "volcano.sh/vgpu-memory"
