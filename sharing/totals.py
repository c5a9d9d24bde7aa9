"""A plugin that takes the number of cards, and cores and memory summed over them."""

from sharing.base import Dialect


class Totals(Dialect):
    name = "totals"
    usual_resource = "nvidia.com/vgpu"
    pattern = r"nvidia\.com/vgpu"

    @property
    def count_resource(self) -> str:
        return f"{self.resource.partition('/')[0]}/vgpu"

    @property
    def cores_resource(self) -> str:
        return f"{self.resource.partition('/')[0]}/vcore"

    @property
    def memory_resource(self) -> str:
        return f"{self.resource.partition('/')[0]}/vmemory"
