"""Limits, what is in use against them, and which of them a job would break."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

MILLI = 1000  # Devices are charged in thousandths, so that a share of a card is an integer too.
PERCENT = MILLI // 100


class Owner(NamedTuple):
    project: int
    user: int


class Share(NamedTuple):
    """Percent of a card's cores, and MiB of its memory."""

    cores: int
    memory: int


class Limits(NamedTuple):
    """For one member and device type. `cpu`, `memory` and `jobs` cap the project over all types; None is no cap.

    The last four are for types whose cards can be shared: percent of a card's cores, and MiB, summed over all cards.
    None is as much as the matching number of devices has.
    """

    member_devices: int
    project_devices: int
    cpu: int | None = None
    memory: int | None = None
    jobs: int | None = None
    member_cores: int | None = None
    member_card_memory: int | None = None
    project_cores: int | None = None
    project_card_memory: int | None = None

    @property
    def devices(self) -> int:
        return min(self.member_devices, self.project_devices)

    def of_shares(self, card: int) -> tuple[Share, Share]:
        """The member's, never above the project's, and the project's. `card` is one card's memory."""

        def worth(devices: int, cores: int | None, memory: int | None) -> Share:
            return Share(devices * 100 if cores is None else cores, devices * card if memory is None else memory)

        project = worth(self.project_devices, self.project_cores, self.project_card_memory)
        member = worth(self.member_devices, self.member_cores, self.member_card_memory)
        return Share(*map(min, member, project)), project


@dataclass(frozen=True, slots=True)
class Charge:
    milli_devices: int
    cpu: int
    memory: int
    jobs: int = 1
    card_memory: int = 0  # MiB. Only types whose cards can be shared are charged it.


class Gauge(NamedTuple):
    """One limit, what stands against it, and what a job would add."""

    scope: str  # "member" or "project"
    resource: str  # "devices", "cores", "card_memory", "cpu", "memory" or "jobs"
    limit: int
    used: int
    asked: int

    @property
    def too_large(self) -> bool:
        return self.asked > self.limit

    @property
    def must_wait(self) -> bool:
        # A limit lowered under what runs holds back only jobs that ask for more of it.
        return self.asked > 0 and self.used + self.asked > self.limit


class Usage:
    def __init__(self) -> None:
        self._used: Counter[tuple[object, ...]] = Counter()

    def copy(self) -> "Usage":
        twin = Usage()
        twin._used = self._used.copy()
        return twin

    def add(self, owner: Owner, device_type: str, charge: Charge, times: int = 1) -> None:
        used = self._used
        used["member", owner, device_type] += charge.milli_devices * times
        used["project", owner.project, device_type] += charge.milli_devices * times
        for who in (owner, owner.project):
            used["card_memory", who, device_type] += charge.card_memory * times
            used["cpu", who] += charge.cpu * times
            used["memory", who] += charge.memory * times
        used["jobs", owner.project] += charge.jobs * times

    def remove(self, owner: Owner, device_type: str, charge: Charge) -> None:
        self.add(owner, device_type, charge, -1)

    def card_memory(self, who: Owner | int, device_type: str) -> int:
        """Of a member, or of a project."""
        return self._used["card_memory", who, device_type]

    def member_total(self, owner: Owner, resource: str) -> int:
        return self._used[resource, owner]

    def member_milli_devices(self, owner: Owner, device_type: str) -> int:
        return self._used["member", owner, device_type]

    def project_milli_devices(self, project: int, device_type: str) -> int:
        return self._used["project", project, device_type]

    def project_total(self, project: int, resource: str) -> int:
        return self._used[resource, project]

    def gauges(self, owner: Owner, device_type: str, limits: Limits, charge: Charge, card: int = 0) -> list[Gauge]:
        """`card` is one card's memory, for a type whose cards can be shared."""
        mine = self.member_milli_devices(owner, device_type)
        ours = self.project_milli_devices(owner.project, device_type)
        if card:
            member, project = limits.of_shares(card)
            cores, memory = charge.milli_devices // PERCENT, charge.card_memory
            gauges = [
                Gauge("member", "cores", member.cores, mine // PERCENT, cores),
                Gauge("project", "cores", project.cores, ours // PERCENT, cores),
                Gauge("member", "card_memory", member.memory, self.card_memory(owner, device_type), memory),
                Gauge("project", "card_memory", project.memory, self.card_memory(owner.project, device_type), memory),
            ]
        else:
            gauges = [
                Gauge("member", "devices", limits.devices * MILLI, mine, charge.milli_devices),
                Gauge("project", "devices", limits.project_devices * MILLI, ours, charge.milli_devices),
            ]
        caps = (("cpu", limits.cpu, charge.cpu), ("memory", limits.memory, charge.memory), ("jobs", limits.jobs, 1))
        for resource, cap, asked in caps:
            if cap is not None:
                gauges.append(Gauge("project", resource, cap, self.project_total(owner.project, resource), asked))
        return gauges


def as_devices(milli_devices: int) -> int | float:
    return milli_devices / MILLI if milli_devices % MILLI else milli_devices // MILLI
