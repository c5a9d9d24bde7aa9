"""The resource names and units with which each device plugin asks for a share of a card.

Cores are in percent of a card and memory is in MiB, unless a name says otherwise.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar


@dataclass(frozen=True)
class ShareUnits:
    """A share of each card must be at least the minimum, and a multiple of the step."""

    min_cores: int = 1
    cores_step: int = 1
    min_memory: int = 1
    memory_step: int = 1
    max_cards: int | None = None


@dataclass(frozen=True)
class PodRequest:
    """What a pod template needs to get its share.

    If `scheduler` is set, the template must have the cores and memory as limits only. Volcano adds up a template's
    requests, and lets no pod be created if no node advertises one of them.
    """

    resources: dict[str, int]
    annotations: dict[str, str] = field(default_factory=dict)
    scheduler: str = ""  # Empty means Volcano.


@dataclass(frozen=True)
class QuotaKeys:
    """Entries for a Queue's `capability` and a ResourceQuota's `hard`."""

    queue: dict[str, int]
    resource_quota: dict[str, int]


@dataclass(frozen=True)
class SharingPlugin(ABC):
    resource: str  # The device type's resource. A plugin with fixed resource names ignores it.
    memory_factor: int = 1

    name: ClassVar[str]
    usual_resource: ClassVar[str]
    pattern: ClassVar[str] = ""  # It matches a resource that only this plugin advertises.
    per_card: ClassVar[bool] = False  # True if amounts are for each card, and the cluster publishes each card's use.
    max_nodes: ClassVar[int | None] = None

    @property
    def count_resource(self) -> str:
        """The resource that counts shares, however small. It is empty if the plugin has none."""
        return self.resource

    @property
    @abstractmethod
    def cores_resource(self) -> str: ...

    @property
    @abstractmethod
    def memory_resource(self) -> str: ...

    @property
    def percent_resource(self) -> str:
        """The resource for memory in percent, summed over the cards. Only other people's pods ask for it."""
        return ""

    @property
    def advertised(self) -> str:
        """The resource by which a node is known to have such cards."""
        return self.count_resource or self.cores_resource

    @property
    def resources(self) -> frozenset[str]:
        return frozenset({self.count_resource, self.cores_resource, self.memory_resource} - {""})

    @property
    def memory_unit(self) -> int:
        """The MiB in one unit of `memory_resource`."""
        return self.memory_factor

    @property
    def annotation_unit(self) -> int:
        """The MiB in one unit of memory in the annotations."""
        return self.memory_unit

    def units(self, cards: int) -> ShareUnits:
        return ShareUnits(min_memory=self.memory_unit, memory_step=self.memory_unit)

    def pod_request(self, cards: int, cores: int, memory_mib: int, card_ids: Sequence[str] = ()) -> PodRequest:
        """`cores` and `memory_mib` are for each card. `card_ids` are the planned cards on all the job's nodes."""
        # Memory is rounded down so that a whole card still fits, but never to 0, which would mean all of the card.
        memory = max(1, memory_mib // self.memory_unit)
        times = 1 if self.per_card else cards
        return PodRequest(self._name_amounts(cards, cores * times, memory * times))

    def quota_keys(self, cards: int, cores: int, memory_mib: int) -> QuotaKeys:
        """The arguments are a quota's totals of shares, cores and MiB."""
        amounts = self._name_amounts(cards, cores, -(-memory_mib // self.memory_unit))
        return QuotaKeys(amounts, {f"requests.{name}": amount for name, amount in amounts.items()})

    def read_amounts(self, amounts: Mapping[str, int]) -> list[int]:
        """Picks the count, cores and memory out of a node's or a pod's resources, in the plugin's own units."""
        return [amounts.get(name, 0) for name in (self.count_resource, self.cores_resource, self.memory_resource)]

    def _name_amounts(self, count: int, cores: int, memory: int) -> dict[str, int]:
        amounts = {self.count_resource: count, self.cores_resource: cores, self.memory_resource: memory}
        return {name: amount for name, amount in amounts.items() if name}


class VolcanoVgpu(SharingPlugin):
    """Volcano's own vGPU. Its scheduler offers no way to choose a card."""

    name = "volcano-vgpu"
    usual_resource = count_resource = "volcano.sh/vgpu-number"
    cores_resource = "volcano.sh/vgpu-cores"
    memory_resource = "volcano.sh/vgpu-memory"
    pattern = r"volcano\.sh/vgpu-number"
    per_card = True


class Hami(SharingPlugin):
    """Only HAMi's own scheduler can place its pods."""

    name = "hami"
    usual_resource = "nvidia.com/gpu"
    cores_resource = "nvidia.com/gpucores"
    memory_resource = "nvidia.com/gpumem"
    annotation_unit = 1
    per_card = True
    max_nodes = 1  # HAMi binds pods one by one, so half of a job could occupy cards while it waits for the rest.

    def pod_request(self, cards: int, cores: int, memory_mib: int, card_ids: Sequence[str] = ()) -> PodRequest:
        pinned = {"nvidia.com/use-gpuuuid": ",".join(card_ids)} if card_ids and all(card_ids) else {}
        return PodRequest(super().pod_request(cards, cores, memory_mib).resources, pinned, "hami-scheduler")

    def quota_keys(self, cards: int, cores: int, memory_mib: int) -> QuotaKeys:
        """HAMi itself reads the `limits.` keys, and multiplies by the cards. Nodes advertise only the count."""
        amounts = super().quota_keys(cards, cores, memory_mib).queue
        own = {f"limits.{name}": amounts[name] for name in (self.cores_resource, self.memory_resource)}
        return QuotaKeys({self.resource: cards}, {f"requests.{self.resource}": cards, **own})


class Totals(SharingPlugin):
    """A modified HAMi that takes the number of cards, and the cores and memory summed over them."""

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


class Mgpu(SharingPlugin):
    """Volcengine's mGPU takes cores and memory summed over the cards, and the number of cards as an annotation."""

    name = "mgpu"
    count_resource = ""
    usual_resource = cores_resource = "vke.volcengine.com/mgpu-core"
    memory_resource = "vke.volcengine.com/mgpu-memory"
    pattern = r"vke\.volcengine\.com/mgpu-core"

    def units(self, cards: int) -> ShareUnits:
        step, minimum = self.memory_unit, 1024 if cards > 1 else 256
        return ShareUnits(min_memory=-(-minimum // step) * step, memory_step=step, max_cards=8)

    def pod_request(self, cards: int, cores: int, memory_mib: int, card_ids: Sequence[str] = ()) -> PodRequest:
        # The annotation has one entry for each container, and Berth's pods have one container.
        annotations = {"vke.volcengine.com/container-multiple-gpu": str(cards)}
        return replace(super().pod_request(cards, cores, memory_mib), annotations=annotations)


class Cgpu(SharingPlugin):
    """Baidu's cGPU names its resources after the card's model. It takes cores and whole GiB summed over the cards."""

    name = "cgpu"
    usual_resource = "baidu.com/a10_24g_cgpu"
    pattern = r"baidu\.com/.+_cgpu"
    memory_unit = 1024

    @property
    def cores_resource(self) -> str:
        return f"{self.resource}_core"

    @property
    def memory_resource(self) -> str:
        return f"{self.resource}_memory"

    @property
    def percent_resource(self) -> str:
        return f"{self.resource}_memory_percent"

    def units(self, cards: int) -> ShareUnits:
        return replace(super().units(cards), min_cores=5, cores_step=5)


PLUGINS: dict[str, type[SharingPlugin]] = {each.name: each for each in (VolcanoVgpu, Hami, Totals, Mgpu, Cgpu)}
PLUGIN_NAMES = tuple(PLUGINS)
