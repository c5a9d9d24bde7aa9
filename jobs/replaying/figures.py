"""How a replay went, as one row of a table."""

from collections.abc import Sequence
from math import ceil
from statistics import fmean, median

from planning.replay import Run
from planning.snapshot import Snapshot

HEADINGS = ("Ordering", "Mean wait", "95th percentile", "Longest", "Utilisation", "Estimated", "Median error")


def figures_of(runs: Sequence[Run], snapshot: Snapshot) -> list[str]:
    started = [(run, run.started) for run in runs if run.started is not None]
    waits = sorted(began - run.arrives for run, began in started)
    asked = [(run.told.at, began) for run, began in started if run.told and run.told.position]
    errors = [abs(began - told) for told, began in asked if told is not None]
    return [
        *(map(_time, (fmean(waits), _percentile(waits, 0.95), waits[-1])) if waits else "---"),
        _utilisation(started, snapshot),
        f"{len(errors)} of {len(asked)}",
        _time(median(errors)) if errors else "-",
    ]


def _utilisation(started: list[tuple[Run, float]], snapshot: Snapshot) -> str:
    """While the middle 98 % of the jobs arrive, so that an idle start and a long tail do not drown it."""
    arrivals = sorted(run.arrives for run, _ in started)
    devices = sum(pool.devices for pool in snapshot.pools.values())
    if not devices or not arrivals:
        return "-"
    first, last = _percentile(arrivals, 0.01), _percentile(arrivals, 0.99)
    spans = [(run, began, began + min(run.seconds, run.request.time_limit or run.seconds)) for run, began in started]
    busy = sum(run.request.devices * max(0, min(ended, last) - max(began, first)) for run, began, ended in spans)
    return f"{100 * busy / devices / (last - first):.1f} %" if last > first else "-"


def _percentile(ordered: list[float], share: float) -> float:
    return ordered[ceil(share * len(ordered)) - 1]


def _time(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
