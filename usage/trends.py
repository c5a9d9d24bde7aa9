"""Utilisation, fragmentation and waiting over time, read from the rollups."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from django.utils import timezone

from quotas.selectors import open_device_types
from usage.models import Rollup
from usage.periods import Period, Step
from usage.rollups import FIGURES, TIERS, Sums, add_to
from usage.scope import Scope

_MOST_STEPS = 100


@dataclass(frozen=True)
class Levels:
    """Means over a stretch of time, for one device type or for several added up."""

    devices: float
    held_devices: float
    fragmented_devices: float
    stranded_devices: float
    queued_jobs: float
    admitted_jobs: int
    waited_seconds: float
    longest_wait_seconds: float | None

    @classmethod
    def of(cls, parts: Sequence[Sums]) -> "Levels":
        """One part for each device type of each cluster."""

        def mean(figure: str) -> float:
            return float(sum(getattr(part, figure) / part.samples for part in parts))

        return cls(
            devices=mean("capacity"),
            held_devices=mean("held"),
            fragmented_devices=mean("fragmented"),
            stranded_devices=mean("stranded"),
            queued_jobs=mean("queued_jobs"),
            admitted_jobs=sum(part.admitted_jobs for part in parts),
            waited_seconds=sum(part.waited_seconds for part in parts),
            longest_wait_seconds=max((part.longest_wait_seconds for part in parts if part.admitted_jobs), default=None),
        )

    @property
    def utilisation(self) -> float | None:
        return self.held_devices / self.devices if self.devices else None

    @property
    def fragmentation(self) -> float | None:
        return self.fragmented_devices / self.devices if self.devices else None

    @property
    def mean_wait_seconds(self) -> float | None:
        return self.waited_seconds / self.admitted_jobs if self.admitted_jobs else None


@dataclass(frozen=True)
class TrendRow:
    start: datetime
    end: datetime
    cluster: str
    device_type: str
    samples: int
    levels: Levels


class Trends:
    """Of the device types that are open to the viewer. They name nobody, so a scope's project and user do not apply."""

    def __init__(self, scope: Scope, period: Period) -> None:
        now = timezone.now()
        tier = next((tier for tier in TIERS if period.start >= now - tier.kept), TIERS[-1])
        self.step = period.finest_step(most=_MOST_STEPS, at_least=tier.span)
        if self.step in (Step.WEEK, Step.MONTH):
            tier = TIERS[-1]
        self.edges = period.edges(self.step)
        names = {
            (cluster.pk, device_type.pk): (cluster.name, device_type.name)
            for cluster, device_type in open_device_types(scope.viewer)
            if scope.cluster in ("", cluster.name) and scope.device_type in ("", device_type.name)
        }
        half = tier.span / 2  # A rollup counts towards the step that its middle lies in.
        rollups = Rollup.objects.filter(
            cluster__in={cluster for cluster, _ in names},
            span_seconds=tier.seconds,
            starts_at__gte=period.start - half,
            starts_at__lt=period.end - half,
        ).values_list("cluster", "device_type", "starts_at", *FIGURES)
        self._steps: list[defaultdict[tuple[str, str], Sums]] = [defaultdict(Sums) for _ in self.edges[1:]]
        for cluster, device_type, start, *figures in rollups:
            if name := names.get((cluster, device_type)):
                add_to(self._steps[bisect_right(self.edges, start + half) - 1][name], Sums(*figures))

    def rows(self) -> list[TrendRow]:
        return [
            TrendRow(self.edges[number], self.edges[number + 1], *name, step[name].samples, Levels.of([step[name]]))
            for number, step in enumerate(self._steps)
            for name in sorted(step)
        ]

    def combined(self) -> list[Levels | None]:
        """For each step, all the types together. None where nothing was sampled."""
        return [Levels.of(list(step.values())) if step else None for step in self._steps]

    def overall(self) -> Levels | None:
        whole: defaultdict[tuple[str, str], Sums] = defaultdict(Sums)
        for step in self._steps:
            for name, sums in step.items():
                add_to(whole[name], sums)
        return Levels.of(list(whole.values())) if whole else None
