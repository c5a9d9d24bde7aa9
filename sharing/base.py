"""What every dialect answers. Cores are in percent of a card and memory is in MiB, unless a name says otherwise."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar


@dataclass(frozen=True)
class Units:
    """What can be asked of each card: at least the `least` amounts, in multiples of the steps."""

    least_cores: int = 1
    cores_step: int = 1
    least_memory: int = 1
    memory_step: int = 1
    most_cards: int | None = None


@dataclass(frozen=True)
class PodAsk:
    """For another `scheduler`, the template must have the cores and memory as limits only.

    Volcano adds up a template's requests, and lets no pod be created if no node advertises one of them.
    """

    resources: dict[str, int]
    annotations: dict[str, str] = field(default_factory=dict)
    scheduler: str = ""  # Empty for Volcano.


@dataclass(frozen=True)
class Backstop:
    """Entries for a Queue's `capability` and a ResourceQuota's `hard`."""

    queue: dict[str, int]
    resource_quota: dict[str, int]


@dataclass(frozen=True)
class Dialect(ABC):
    """`resource` is the device type's. Where the plugin's names are fixed, it may be any."""

    resource: str
    memory_factor: int = 1

    name: ClassVar[str]
    usual_resource: ClassVar[str]
    pattern: ClassVar[str] = ""  # Matches a resource that only this plugin advertises.
    per_card: ClassVar[bool] = False  # Whether the cluster tells each card's use.
    most_nodes: ClassVar[int | None] = None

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

    def units(self, cards: int) -> Units:
        return Units(least_memory=self.memory_unit, memory_step=self.memory_unit)

    def pod(self, cards: int, cores: int, memory_mib: int, card_ids: Sequence[str] = ()) -> PodAsk:
        """`cores` and `memory_mib` are of each card. `card_ids` are the planned cards on all the job's nodes."""
        # Rounded down, so that a whole card still fits, but never to 0, which would mean all of the card.
        memory = max(1, memory_mib // self.memory_unit)
        times = 1 if self.per_card else cards
        return PodAsk(self._amounts(cards, cores * times, memory * times))

    def backstop(self, cards: int, cores: int, memory_mib: int) -> Backstop:
        """For an allowance of so many shares, cores and MiB in all."""
        amounts = self._amounts(cards, cores, -(-memory_mib // self.memory_unit))
        return Backstop(amounts, {f"requests.{name}": amount for name, amount in amounts.items()})

    def _amounts(self, count: int, cores: int, memory: int) -> dict[str, int]:
        amounts = {self.count_resource: count, self.cores_resource: cores, self.memory_resource: memory}
        return {name: amount for name, amount in amounts.items() if name}
