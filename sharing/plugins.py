"""What every dialect answers. Cores are in percent of a card and memory is in MiB, unless a name says otherwise."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar


@dataclass(frozen=True)
class ShareUnits:
    """What can be asked of each card: at least the `least` amounts, in multiples of the steps."""

    min_cores: int = 1
    cores_step: int = 1
    min_memory: int = 1
    memory_step: int = 1
    max_cards: int | None = None


@dataclass(frozen=True)
class PodRequest:
    """For another `scheduler`, the template must have the cores and memory as limits only.

    Volcano adds up a template's requests, and lets no pod be created if no node advertises one of them.
    """

    resources: dict[str, int]
    annotations: dict[str, str] = field(default_factory=dict)
    scheduler: str = ""  # Empty for Volcano.


@dataclass(frozen=True)
class QuotaKeys:
    """Entries for a Queue's `capability` and a ResourceQuota's `hard`."""

    queue: dict[str, int]
    resource_quota: dict[str, int]


@dataclass(frozen=True)
class SharingPlugin(ABC):
    """`resource` is the device type's. Where the plugin's names are fixed, it may be any."""

    resource: str
    memory_factor: int = 1

    name: ClassVar[str]
    usual_resource: ClassVar[str]
    pattern: ClassVar[str] = ""  # Matches a resource that only this plugin advertises.
    per_card: ClassVar[bool] = False  # Whether the cluster tells each card's use.
    max_nodes: ClassVar[int | None] = None

    @property
    def count_resource(self) -> str:
        """Counts shares, however small. Empty where nothing does."""
        return self.resource

    @property
    @abstractmethod
    def cores_resource(self) -> str: ...

    @property
    @abstractmethod
    def memory_resource(self) -> str: ...

    @property
    def percent_resource(self) -> str:
        """Memory in percent, summed over the cards, which other people's pods may ask for instead."""
        return ""

    @property
    def advertised(self) -> str:
        """The resource by which a node is known to have such cards."""
        return self.count_resource or self.cores_resource

    @property
    def annotation_unit(self) -> int:
        """The MiB that one unit of memory stands for in the annotations."""
        return self.memory_unit

    @property
    def resources(self) -> frozenset[str]:
        return frozenset({self.count_resource, self.cores_resource, self.memory_resource} - {""})

    @property
    def memory_unit(self) -> int:
        """The MiB that one of `memory_resource` stands for."""
        return self.memory_factor

    def units(self, cards: int) -> ShareUnits:
        return ShareUnits(min_memory=self.memory_unit, memory_step=self.memory_unit)

    def pod_request(self, cards: int, cores: int, memory_mib: int, card_ids: Sequence[str] = ()) -> PodRequest:
        """`cores` and `memory_mib` are of each card. `card_ids` are the planned cards on all the job's nodes."""
        # Rounded down, so that a whole card still fits, but never to 0, which would mean all of the card.
        memory = max(1, memory_mib // self.memory_unit)
        times = 1 if self.per_card else cards
        return PodRequest(self._amounts(cards, cores * times, memory * times))

    def quota_keys(self, cards: int, cores: int, memory_mib: int) -> QuotaKeys:
        """For an allowance of so many shares, cores and MiB in all."""
        amounts = self._amounts(cards, cores, -(-memory_mib // self.memory_unit))
        return QuotaKeys(amounts, {f"requests.{name}": amount for name, amount in amounts.items()})

    def _amounts(self, count: int, cores: int, memory: int) -> dict[str, int]:
        amounts = {self.count_resource: count, self.cores_resource: cores, self.memory_resource: memory}
        return {name: amount for name, amount in amounts.items() if name}


# Volcano's own vGPU: amounts are of each card, and the scheduler offers no way to name a card.


class VolcanoVgpu(SharingPlugin):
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


# HAMi: amounts are of each card, and only its own scheduler can place the pod.


SCHEDULER = "hami-scheduler"
ONLY_THESE_CARDS = "nvidia.com/use-gpuuuid"


class Hami(SharingPlugin):
    name = "hami"
    usual_resource = "nvidia.com/gpu"
    per_card = True
    # Its scheduler binds pods one by one, so half of a job could hold cards while it waits for the rest.
    max_nodes = 1

    @property
    def cores_resource(self) -> str:
        return "nvidia.com/gpucores"

    @property
    def memory_resource(self) -> str:
        return "nvidia.com/gpumem"

    @property
    def annotation_unit(self) -> int:
        return 1

    def pod_request(self, cards: int, cores: int, memory_mib: int, card_ids: Sequence[str] = ()) -> PodRequest:
        pinned = {ONLY_THESE_CARDS: ",".join(card_ids)} if card_ids and all(card_ids) else {}
        return PodRequest(super().pod_request(cards, cores, memory_mib).resources, pinned, SCHEDULER)

    def quota_keys(self, cards: int, cores: int, memory_mib: int) -> QuotaKeys:
        """HAMi itself reads the `limits.` keys, and multiplies by the cards. Nodes advertise only the count."""
        amounts = super().quota_keys(cards, cores, memory_mib).queue
        own = {f"limits.{name}": amounts[name] for name in (self.cores_resource, self.memory_resource)}
        return QuotaKeys({self.resource: cards}, {f"requests.{self.resource}": cards, **own})


# A plugin that takes the number of cards, and cores and memory summed over them.


class Totals(SharingPlugin):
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


# Volcengine's mGPU: cores and memory summed over the cards, whose number is an annotation.


CARDS = "vke.volcengine.com/container-multiple-gpu"


class Mgpu(SharingPlugin):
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

    def units(self, cards: int) -> ShareUnits:
        step, least = self.memory_unit, 1024 if cards > 1 else 256
        return ShareUnits(min_memory=-(-least // step) * step, memory_step=step, max_cards=8)

    def pod_request(self, cards: int, cores: int, memory_mib: int, card_ids: Sequence[str] = ()) -> PodRequest:
        # The annotation has one entry for each container, and Berth's pods have one container.
        return replace(super().pod_request(cards, cores, memory_mib), annotations={CARDS: str(cards)})


# Baidu's cGPU: resources named after the card's model, with cores and whole GiB summed over the cards.


class Cgpu(SharingPlugin):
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

    def units(self, cards: int) -> ShareUnits:
        return replace(super().units(cards), min_cores=5, cores_step=5)


PLUGINS: dict[str, type[SharingPlugin]] = {each.name: each for each in (VolcanoVgpu, Hami, Totals, Mgpu, Cgpu)}
PLUGIN_NAMES = tuple(PLUGINS)


def build_plugin(name: str, *, resource: str, memory_factor: int = 1) -> SharingPlugin:
    if name not in PLUGINS:
        raise ValueError(f"{name!r} is none of {', '.join(PLUGIN_NAMES)}")
    return PLUGINS[name](resource, memory_factor)
