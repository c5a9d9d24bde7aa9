"""How long a job is expected to run. Times are seconds, and moments are seconds since 1970."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import inf
from typing import NamedTuple

SIMILAR_RUNS_KEPT = 10
PROJECT_RUNS_KEPT = 100
_MIN_PROJECT_RUNS = 3


class EstimateSource(IntEnum):
    """What a run-time estimate is based on. The most reliable source has the lowest value."""

    TIME_LIMIT = 0
    SIMILAR_JOBS = 1
    PROJECT_HISTORY = 2
    PROJECT_DEFAULT = 3
    NONE = 4


class Estimate(NamedTuple):
    seconds: float
    source: EstimateSource


UNKNOWN = Estimate(inf, EstimateSource.NONE)


class PastRun(NamedTuple):
    device_type: str
    devices: int
    seconds: int


@dataclass(frozen=True, slots=True)
class History:
    similar: tuple[PastRun, ...] = ()  # The owner's latest successful runs of the same image and command, at any size.
    of_project: tuple[int, ...] = ()  # The seconds of the project's latest successful runs, in ascending order.
    default: int | None = None  # The project's.

    def estimate(self, device_type: str, devices: int, limit: int | None, elapsed: float = 0) -> Estimate:
        """For a job that has run for `elapsed` seconds, only the past runs that lasted at least as long count."""
        if self.similar:
            alike = (run.seconds for run in self.similar if (run.device_type, run.devices) == (device_type, devices))
            if (usual := _median_from(sorted(alike), elapsed)) < (limit or inf):
                return Estimate(usual, EstimateSource.SIMILAR_JOBS)
        if limit:
            return Estimate(limit, EstimateSource.TIME_LIMIT)
        if (usual := _median_from(sorted(run.seconds for run in self.similar), elapsed)) < inf:
            return Estimate(usual, EstimateSource.SIMILAR_JOBS)
        if len(self.of_project) >= _MIN_PROJECT_RUNS and (usual := _median_from(self.of_project, elapsed)) < inf:
            return Estimate(usual, EstimateSource.PROJECT_HISTORY)
        if self.default and self.default >= elapsed:
            return Estimate(self.default, EstimateSource.PROJECT_DEFAULT)
        return UNKNOWN


def ascending_seconds(runs: Iterable[PastRun]) -> tuple[int, ...]:
    return tuple(sorted(run.seconds for run in runs))


def _median_from(ascending: Sequence[int], least: float) -> float:
    """Returns the median of the numbers that are at least `least`, or infinity if there are none."""
    first, last = bisect_left(ascending, least), len(ascending) - 1
    return max(1, (ascending[(first + last) // 2] + ascending[(first + last + 1) // 2]) / 2) if first <= last else inf
