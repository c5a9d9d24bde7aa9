"""Limits, what is in use against them, and which of them a job would break."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

MILLI = 1000  # Devices are charged in thousandths, so that a share of a card is an integer too.


class Owner(NamedTuple):
    project: int
    user: int


class Limits(NamedTuple):
    """For one member and device type. The last three cap the project over all types; None is no cap."""

    member_devices: int
    project_devices: int
    cpu: int | None = None
    memory: int | None = None
    jobs: int | None = None

    @property
    def devices(self) -> int:
        return min(self.member_devices, self.project_devices)


@dataclass(frozen=True, slots=True)
class Charge:
    milli_devices: int
    cpu: int
    memory: int
    jobs: int = 1


class Gauge(NamedTuple):
    """One limit, what stands against it, and what a job would add."""

    scope: str  # "member" or "project"
    resource: str  # "devices", "cpu", "memory" or "jobs"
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
            used["cpu", who] += charge.cpu * times
            used["memory", who] += charge.memory * times
        used["jobs", owner.project] += charge.jobs * times

    def remove(self, owner: Owner, device_type: str, charge: Charge) -> None:
        self.add(owner, device_type, charge, -1)

    def member_total(self, owner: Owner, resource: str) -> int:
        return self._used[resource, owner]

    def member_milli_devices(self, owner: Owner, device_type: str) -> int:
        return self._used["member", owner, device_type]

    def project_milli_devices(self, project: int, device_type: str) -> int:
        return self._used["project", project, device_type]

    def project_total(self, project: int, resource: str) -> int:
        return self._used[resource, project]

    def gauges(self, owner: Owner, device_type: str, limits: Limits, charge: Charge) -> list[Gauge]:
        mine = self.member_milli_devices(owner, device_type)
        ours = self.project_milli_devices(owner.project, device_type)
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
