"""The usage reports as charts and rankings."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, pairwise
from math import ceil, floor, log10
from zoneinfo import ZoneInfo

from django.utils.dateformat import format as format_date
from django.utils.translation import gettext as _
from django.utils.translation import pgettext

from core import units
from usage.models import DeviceUse
from usage.periods import Period, Step
from usage.selectors import AllocatedTime, HoursRow, Trends, expand_curve

_MAX_LABELS = 4
_MAX_RANKED = 10
_ROUND_WAITS = [60 * minutes for minutes in (1, 2, 10, 20, 30, 60, 120, 240, 480, 720, 1440, 2880, 5760, 11520)]


@dataclass(frozen=True)
class Series:
    name: str
    values: Sequence[float | None]  # None is a gap.
    css_class: str = "main"


@dataclass(frozen=True)
class Chart:
    """A chart's geometry. Its marks are drawn in a square of 100 that stretches to fit; its text does not stretch.

    `edges` has one more entry than each series. With `columns` the series are stacked; otherwise they overlap.
    """

    id: str
    title: str
    edges: Sequence[datetime]
    zone: ZoneInfo
    step: Step
    series: Sequence[Series]
    words: Callable[[float], str]
    summary: str = ""
    columns: bool = False
    top: float | None = None
    tops: Sequence[float] = ()  # Round heights for the axis, if multiples of ten are not round.

    def levels(self) -> list[tuple[int, str]]:
        top = self._top()
        return [(100 - part, self.words(top * part / 100)) for part in (0, 50, 100)]

    def labels(self) -> list[tuple[str, str]]:
        """Returns the position and text of each label on the time axis. A label stands where its step begins."""
        numbers = range(len(self.edges) - 1)
        by_day = self.step.usual_length >= Step.DAY.usual_length or (self.edges[-1] - self.edges[0]).days >= 2
        if by_day:
            days = groupby(numbers, lambda number: self.edges[number].astimezone(self.zone).date())
            chosen = [next(same_day) for _day, same_day in days]
        else:
            chosen = list(numbers)
        shown = [number for number in chosen[:: ceil(len(chosen) / _MAX_LABELS)] if self._x(number) < 86]
        return [(f"{self._x(number):.2f}", self._when(number, short=True, day_only=by_day)) for number in shown]

    def marks(self) -> list[tuple[str, str]]:
        """Returns the CSS classes and the outline of each SVG path."""
        if self.columns:
            return [
                (f"{each.css_class} solid", "".join(self._columns(index))) for index, each in enumerate(self.series)
            ]
        found = []
        for each in self.series:
            runs = list(self._runs(each))
            found.append((f"{each.css_class} wash", "".join(f"M{left:.2f} 100{run}V100Z" for left, run in runs)))
            found.append((f"{each.css_class} stroke", "".join(f"M{left:.2f} {run[1:]}" for left, run in runs)))
        return found

    def rows(self) -> list[dict[str, object]]:
        """Returns the steps that have a value, for the table and the tooltips."""
        return [
            {
                "when": self._when(number),
                "x": f"{self._x(number):.2f}",
                "width": f"{self._x(number + 1) - self._x(number):.2f}",
                "cells": [
                    (each.name, "–" if value is None else self.words(value))
                    for each, value in zip(self.series, values, strict=True)
                ],
            }
            for number, values in enumerate(zip(*(each.values for each in self.series), strict=True))
            if any(value is not None for value in values)
        ]

    def _top(self) -> float:
        if self.top:
            return self.top
        steps = zip(*(each.values for each in self.series), strict=True)
        highest = max((sum if self.columns else max)([value or 0 for value in step]) for step in steps) or 1
        power = 10.0 ** floor(log10(highest))
        return next(top for top in (*self.tops, *(power * each for each in (1, 2, 4, 6, 8, 10, 20))) if top >= highest)

    def _x(self, number: int) -> float:
        return 100 * ((self.edges[number] - self.edges[0]) / (self.edges[-1] - self.edges[0]))

    def _columns(self, index: int) -> Iterator[str]:
        scale = 100 / self._top()
        for number, (left, right) in enumerate(pairwise(map(self._x, range(len(self.edges))))):
            if value := self.series[index].values[number]:
                base = 100 - scale * sum(each.values[number] or 0 for each in self.series[:index])
                gap = (right - left) * 0.14
                yield f"M{left + gap:.2f} {base:.2f}v{-value * scale:.2f}H{right - gap:.2f}V{base:.2f}Z"

    def _runs(self, series: Series) -> Iterator[tuple[float, str]]:
        """Yields the left end and the stepped outline of each span without a gap."""
        scale = 100 / self._top()
        for known, group in groupby(enumerate(series.values), lambda pair: pair[1] is not None):
            if known:
                run = list(group)
                outline = (f"V{100 - (value or 0) * scale:.2f}H{self._x(number + 1):.2f}" for number, value in run)
                yield self._x(run[0][0]), "".join(outline)

    def _when(self, number: int, *, short: bool = False, day_only: bool = False) -> str:
        moment = self.edges[number].astimezone(self.zone)
        if self.step == Step.MONTH:
            return format_date(moment, pgettext("date format", "M Y"))
        day = format_date(moment, pgettext("date format", "M j"))
        if short:
            return day if day_only else f"{moment:%H:%M}"
        if self.step == Step.WEEK:
            return _("Week from %(day)s") % {"day": f"{moment:%Y-%m-%d}"}
        return day if self.step == Step.DAY else f"{day}, {moment:%H:%M}"


def format_figure(value: float) -> str:
    if 0 < value < 0.005:
        return "< 0.01"
    return f"{value:,.0f}" if value >= 100 else f"{round(value, 1 if value >= 10 else 2):g}"


def format_percent(fraction: float) -> str:
    return f"{round(100 * fraction, 1 if fraction < 0.1 else 0):g}%"


def format_wait(seconds: float) -> str:
    """Uses at most two units."""
    unit = 1 if seconds < 60 else 60 if seconds < 86400 else 3600
    return units.format_duration(round(seconds / unit) * unit) if round(seconds) else "0"


@dataclass(frozen=True)
class Ranking:
    parameter: str  # This query parameter filters the page by one of the names.
    heading: str
    rows: list[tuple[str, AllocatedTime, str]]  # A row ends with its bar's length, from 0 to 1.
    more: int


def rankings(rows: Sequence[HoursRow]) -> list[Ranking]:
    return [
        _ranking(rows, "project", "project", _("Project")),
        _ranking(rows, "user", "user", _("User")),
        _ranking(rows, "device_type", "deviceType", _("Device type")),
    ]


def hours_chart(rows: Sequence[HoursRow], period: Period, step: Step) -> Chart:
    edges = period.edges(step)
    by_step = {start: AllocatedTime() for start in edges[:-1]}
    for row in rows:
        by_step[row.start].add(row.allocated)
    own = [each.device_hours - each.borrowed_device_hours for each in by_step.values()]
    series = [Series(_("Within quota"), own)]
    if any(borrowed := [each.borrowed_device_hours for each in by_step.values()]):
        series.append(Series(_("Borrowed"), borrowed, "second"))
    titles = {
        Step.HOUR: _("Device-hours for each hour"),
        Step.DAY: _("Device-hours for each day"),
        Step.WEEK: _("Device-hours for each week"),
        Step.MONTH: _("Device-hours for each month"),
    }
    return Chart("hours", titles[step], edges, period.zone, step, series, format_figure, columns=True)


def trend_charts(trends: Trends, zone: ZoneInfo) -> list[Chart]:
    if (overall := trends.overall()) is None:
        return []
    steps, axis = trends.combined(), (trends.edges, zone, trends.step)

    def values(figure: str) -> list[float | None]:
        return [getattr(each, figure) if each else None for each in steps]

    def mean(text: str) -> str:
        return _("%(mean)s on average") % {"mean": text}

    charts = []
    if overall.utilisation is not None and overall.fragmentation is not None:
        held, summary = [Series(_("Allocated"), values("utilisation"))], mean(format_percent(overall.utilisation))
        charts.append(Chart("utilisation", _("Utilisation"), *axis, held, format_percent, summary, top=1))
        stranded = [each.stranded_devices / each.devices if each and each.devices else None for each in steps]
        idle = [Series(_("Fragmented"), values("fragmentation")), Series(_("Of which stranded"), stranded, "second")]
        summary = mean(format_percent(overall.fragmentation))
        charts.append(Chart("fragmentation", _("Fragmentation"), *axis, idle, format_percent, summary))
    waits, waited = [Series(_("Mean wait"), values("mean_wait_seconds"))], overall.mean_wait_seconds
    summary = _("No job left the queue") if waited is None else mean(format_wait(waited))
    charts.append(Chart("waiting", _("Waiting time"), *axis, waits, format_wait, summary, True, tops=_ROUND_WAITS))
    queued, summary = [Series(_("Jobs"), values("queued_jobs"))], mean(format_figure(overall.queued_jobs))
    return [*charts, Chart("queued", _("Jobs in the queue"), *axis, queued, format_figure, summary, tops=[2])]


def device_use_chart(use: DeviceUse, zone: ZoneInfo) -> Chart:
    points = list(expand_curve(use))
    edges = [points[0].start, *(point.end for point in points)]
    busy = Series(_("Busy"), [None if point.percent is None else point.percent / 100 for point in points])
    return Chart("device-use-chart", _("Device use"), edges, zone, Step.QUARTER_HOUR, [busy], format_percent, top=1)


def _ranking(rows: Sequence[HoursRow], dimension: str, parameter: str, heading: str) -> Ranking:
    sums: defaultdict[str, AllocatedTime] = defaultdict(AllocatedTime)
    for row in rows:
        sums[getattr(row, dimension)].add(row.allocated)
    ranked = sorted(sums.items(), key=lambda pair: (-pair[1].milli_devices, pair[0]))
    largest = max([1, *(held.milli_devices for held in sums.values())])
    shown = [(name, held, f"{held.milli_devices / largest:.3f}") for name, held in ranked[:_MAX_RANKED]]
    return Ranking(parameter, heading, shown, len(ranked) - len(shown))
