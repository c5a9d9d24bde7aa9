"""The reports as the page's charts and rankings."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from django.utils.translation import gettext as _

from usage.hours import Held, HoursRow
from usage.models import DeviceUse
from usage.periods import Period, Step
from usage.prometheus.selectors import curve_of
from usage.trends import Trends
from web.usage import words
from web.usage.charts import Chart, Series

MOST_RANKED = 10
_ROUND_WAITS = [60 * minutes for minutes in (1, 2, 10, 20, 30, 60, 120, 240, 480, 720, 1440, 2880, 5760, 11520)]


@dataclass(frozen=True)
class Ranking:
    parameter: str  # Narrows the page to one of its names.
    heading: str
    rows: list[tuple[str, Held, str]]  # The last is the bar's length, from 0 to 1.
    more: int


def rankings(rows: Sequence[HoursRow]) -> list[Ranking]:
    return [
        _ranking(rows, "project", "project", _("Project")),
        _ranking(rows, "user", "user", _("User")),
        _ranking(rows, "device_type", "deviceType", _("Device type")),
    ]


def hours_chart(rows: Sequence[HoursRow], period: Period, step: Step) -> Chart:
    edges = period.edges(step)
    by_step = {start: Held() for start in edges[:-1]}
    for row in rows:
        by_step[row.start].add(row.held)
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
    return Chart("hours", titles[step], edges, period.zone, step, series, words.amount, columns=True)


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
        held, summary = [Series(_("Held"), values("utilisation"))], mean(words.percent(overall.utilisation))
        charts.append(Chart("utilisation", _("Utilisation"), *axis, held, words.percent, summary, top=1))
        stranded = [each.stranded_devices / each.devices if each and each.devices else None for each in steps]
        idle = [Series(_("Fragmented"), values("fragmentation")), Series(_("Of which stranded"), stranded, "second")]
        summary = mean(words.percent(overall.fragmentation))
        charts.append(Chart("fragmentation", _("Fragmentation"), *axis, idle, words.percent, summary))
    waits, waited = [Series(_("Mean wait"), values("mean_wait_seconds"))], overall.mean_wait_seconds
    summary = _("No job left the queue") if waited is None else mean(words.wait(waited))
    charts.append(Chart("waiting", _("Waiting time"), *axis, waits, words.wait, summary, True, tops=_ROUND_WAITS))
    queued, summary = [Series(_("Jobs"), values("queued_jobs"))], mean(words.amount(overall.queued_jobs))
    return [*charts, Chart("queued", _("Jobs in the queue"), *axis, queued, words.amount, summary, tops=[2])]


def device_use_chart(use: DeviceUse, zone: ZoneInfo) -> Chart:
    points = list(curve_of(use))
    edges = [points[0].start, *(point.end for point in points)]
    busy = Series(_("Busy"), [None if point.percent is None else point.percent / 100 for point in points])
    return Chart("device-use-chart", _("Device use"), edges, zone, Step.QUARTER_HOUR, [busy], words.percent, top=1)


def _ranking(rows: Sequence[HoursRow], dimension: str, parameter: str, heading: str) -> Ranking:
    sums: defaultdict[str, Held] = defaultdict(Held)
    for row in rows:
        sums[getattr(row, dimension)].add(row.held)
    ranked = sorted(sums.items(), key=lambda pair: (-pair[1].milli_devices, pair[0]))
    largest = max([1, *(held.milli_devices for held in sums.values())])
    shown = [(name, held, f"{held.milli_devices / largest:.3f}") for name, held in ranked[:MOST_RANKED]]
    return Ranking(parameter, heading, shown, len(ranked) - len(shown))
