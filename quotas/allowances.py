"""A quota as it was written, and what its omitted parts mean."""

from math import ceil
from typing import NamedTuple

# More than any project has. `Limits` holds a member to the project's, so this stands for that.
AS_THE_PROJECT = 2**62


class Allowance(NamedTuple):
    """Cores (percent of a card) and memory (MiB) are totals over all cards. None is an omitted part."""

    devices: int | None = None
    cores: int | None = None
    memory: int | None = None

    @property
    def is_empty(self) -> bool:
        return self == Allowance()

    @property
    def is_long(self) -> bool:
        return self.cores is not None or self.memory is not None

    def with_devices(self) -> "Allowance":
        """A project's omitted devices are as many as its cores need."""
        if self.devices is None and self.cores is not None:
            return self._replace(devices=ceil(self.cores / 100))
        return self

    def within(self, project: "Allowance") -> "Allowance":
        """A member's. Devices alone are that many cards' worth; otherwise omitted parts are the project's."""
        if not self.is_long:
            return project if self.is_empty else self
        return Allowance(
            project.devices if self.devices is None else self.devices,
            AS_THE_PROJECT if self.cores is None else self.cores,
            AS_THE_PROJECT if self.memory is None else self.memory,
        )

    def worth(self, card: int) -> tuple[int, int]:
        """Cores and memory, with those omitted following from the devices. `card` is one card's memory."""
        devices = self.devices or 0
        return (
            devices * 100 if self.cores is None else self.cores,
            devices * card if self.memory is None else self.memory,
        )

    def plus(self, more: "Allowance", card: int) -> "Allowance":
        devices = (self.devices or 0) + (more.with_devices().devices or 0)
        if not self.is_long and not more.is_long:
            return Allowance(devices)
        return Allowance(devices, *map(sum, zip(self.worth(card), more.worth(card), strict=True)))
