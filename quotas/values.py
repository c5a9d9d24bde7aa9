"""A quota as it was written: what its omitted parts mean, and how it is parsed and shown."""

import re
from math import ceil
from typing import NamedTuple

from django.utils.translation import gettext as _

from core.units import MIB, format_mebibytes
from kube.quantities import format_amount
from resources.validators import parse_memory

# No project has this much. `Limits` caps a member at the project's limit, so this value means that limit.
PROJECT_LIMIT = 2**62

SerializedQuota = int | dict[str, int | str]


class QuotaValue(NamedTuple):
    """Cores (percent of a card) and memory (MiB) are totals over all cards. None is an omitted part."""

    devices: int | None = None
    cores: int | None = None
    memory: int | None = None

    @property
    def is_empty(self) -> bool:
        return self == QuotaValue()

    @property
    def has_shares(self) -> bool:
        return self.cores is not None or self.memory is not None

    def with_devices(self) -> "QuotaValue":
        """A project's omitted devices are as many as its cores need."""
        if self.devices is None and self.cores is not None:
            return self._replace(devices=ceil(self.cores / 100))
        return self

    def within(self, project: "QuotaValue") -> "QuotaValue":
        """Resolves a member's quota against the project's.

        Devices alone mean that many cards' worth. Beside cores or memory, an omitted part is the project's.
        """
        if not self.has_shares:
            return project if self.is_empty else self
        return QuotaValue(
            project.devices if self.devices is None else self.devices,
            PROJECT_LIMIT if self.cores is None else self.cores,
            PROJECT_LIMIT if self.memory is None else self.memory,
        )

    def worth(self, card: int) -> tuple[int, int]:
        """Returns cores and memory, deriving an omitted one from the devices. `card` is one card's memory."""
        devices = self.devices or 0
        return (
            devices * 100 if self.cores is None else self.cores,
            devices * card if self.memory is None else self.memory,
        )

    def plus(self, more: "QuotaValue", card: int) -> "QuotaValue":
        devices = (self.devices or 0) + (more.with_devices().devices or 0)
        if not self.has_shares and not more.has_shares:
            return QuotaValue(devices)
        return QuotaValue(devices, *map(sum, zip(self.worth(card), more.worth(card), strict=True)))


def parse_card_memory(text: str) -> int:
    """Returns MiB, or raises ValidationError. It also accepts `16 GiB`, as the pages show it."""
    return -(-parse_memory(re.sub(r"(?<=\d) ?([KMGT]i)B?\Z", r"\1", text)) // MIB)


def format_card_memory(mib: int) -> str:
    return format_amount("memory", mib * MIB)


def serialize_quota(quota_value: QuotaValue) -> SerializedQuota:
    """Returns the value as the site file and the API write it."""
    if not quota_value.has_shares:
        return quota_value.devices or 0
    memory = None if quota_value.memory is None else format_card_memory(quota_value.memory)
    parts = {"devices": quota_value.devices, "cores": quota_value.cores, "memory": memory}
    return {name: part for name, part in parts.items() if part is not None}


def describe_card_memory(mib: int) -> str:
    return format_mebibytes(mib, exact=True)


def describe_quota(quota_value: QuotaValue) -> str:
    devices, cores, memory = quota_value
    parts = [] if devices is None else [str(devices)]
    if cores is not None:
        parts.append(_("cores %(percent)s %%") % {"percent": cores})
    if memory is not None:
        parts.append(_("memory %(amount)s") % {"amount": describe_card_memory(memory)})
    return ", ".join(parts)
