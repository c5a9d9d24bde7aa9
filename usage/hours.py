"""Device-hours, summed from the allocations themselves. Sums are whole numbers, so splitting them loses nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone

from usage.allocations import allocations_during
from usage.periods import Period, Step, split
from usage.scope import DIMENSIONS, Scope

_HOUR = timedelta(hours=1) // timedelta.resolution


@dataclass
class Held:
    """Each is an allocation's amount times microseconds."""

    milli_devices: int = 0
    borrowed_milli_devices: int = 0
    card_memory_mib: int = 0
    cpu_millis: int = 0

    def add(self, other: "Held", times: int = 1) -> None:
        self.milli_devices += other.milli_devices * times
        self.borrowed_milli_devices += other.borrowed_milli_devices * times
        self.card_memory_mib += other.card_memory_mib * times
        self.cpu_millis += other.cpu_millis * times

    @property
    def device_hours(self) -> float:
        return self.milli_devices / (1000 * _HOUR)

    @property
    def borrowed_device_hours(self) -> float:
        return self.borrowed_milli_devices / (1000 * _HOUR)

    @property
    def card_memory_gib_hours(self) -> float:
        return self.card_memory_mib / (1024 * _HOUR)

    @property
    def cpu_hours(self) -> float:
        return self.cpu_millis / (1000 * _HOUR)


@dataclass(frozen=True)
class HoursRow:
    """A name is None where the rows are not grouped by it."""

    start: datetime
    end: datetime
    held: Held
    project: str | None = None
    user: str | None = None
    device_type: str | None = None
    cluster: str | None = None


def device_hours(scope: Scope, period: Period, *, by: Collection[str], step: Step | None = None) -> list[HoursRow]:
    """In order of time, then of names. There is no row for a step in which nothing was held."""
    edges, now = period.edges(step), timezone.now()
    dimensions = [name for name in DIMENSIONS if name in by]
    sums: defaultdict[tuple[int, ...], Held] = defaultdict(Held)
    allocations = scope.narrow(allocations_during(period.start, period.end)).values_list(
        "opened_at", "closed_at", "milli_devices", "borrowed", "card_memory_mib", "cpu_millis", *dimensions
    )
    for opened, closed, milli_devices, borrowed, card_memory, cpu, *keys in allocations.iterator():
        rate = Held(milli_devices, milli_devices if borrowed else 0, card_memory, cpu)
        for number, length in split(opened, closed or now, edges):
            sums[number, *keys].add(rate, length // timedelta.resolution)

    names = [_names(dimension, {key[place] for key in sums}) for place, dimension in enumerate(dimensions, 1)]
    named = {(key[0], tuple(map(dict.get, names, key[1:]))): held for key, held in sums.items()}
    return [
        HoursRow(edges[number], edges[number + 1], named[number, who], **dict(zip(dimensions, who, strict=True)))
        for number, who in sorted(named)
    ]


def total_of(rows: Iterable[HoursRow]) -> Held:
    total = Held()
    for row in rows:
        total.add(row.held)
    return total


def _names(dimension: str, keys: set[int]) -> dict[int, str]:
    model, column = DIMENSIONS[dimension]
    return dict(model._default_manager.filter(pk__in=keys).values_list("pk", column))
