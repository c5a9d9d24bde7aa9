"""How long a job is expected to run. Times are seconds, and moments are seconds since 1970."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import inf
from statistics import median
from typing import NamedTuple

SIMILAR_RUNS_KEPT = 10
PROJECT_RUNS_KEPT = 20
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
    of_project: Estimate = UNKNOWN  # Used for a job that has neither similar runs nor a time limit.

    def estimate(self, device_type: str, devices: int, limit: int | None) -> Estimate:
        alike = [run.seconds for run in self.similar if run.device_type == device_type and run.devices == devices]
        if alike and (usual := max(1, median(alike))) < (limit or inf):
            return Estimate(usual, EstimateSource.SIMILAR_JOBS)
        return Estimate(limit, EstimateSource.TIME_LIMIT) if limit else self.of_project


def project_estimate(runs: Sequence[PastRun], default: int | None) -> Estimate:
    if len(runs) >= _MIN_PROJECT_RUNS:
        return Estimate(max(1, median(run.seconds for run in runs)), EstimateSource.PROJECT_HISTORY)
    return Estimate(default, EstimateSource.PROJECT_DEFAULT) if default else UNKNOWN
