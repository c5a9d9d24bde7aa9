"""When a reservation is open. Times are Unix timestamps, as in the planner."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from itertools import count, takewhile
from math import inf
from zoneinfo import ZoneInfo

from planning.reservations import WEEK, Window

HORIZON = 60 * 24 * 3600


@dataclass(frozen=True)
class Weekly:
    """A window opens on each of the `weekdays` (Monday is 0). It closes on the next day unless `closes` is later."""

    weekdays: frozenset[int]
    opens: time
    closes: time
    zone: ZoneInfo

    @property
    def is_always_open(self) -> bool:
        return len(self.weekdays) == 7 and self.opens == self.closes

    def windows_after(self, moment: float) -> Iterator[Window]:
        """Yields windows for ever, and merges those that adjoin. It must not be called if `is_always_open`."""
        days = self._days_from(moment)
        start, end = next(days)
        for next_start, next_end in days:
            if next_start > end:
                if end > max(moment, start):  # The clocks may skip all of a short window.
                    yield start, end
                start = next_start
            end = next_end

    def _days_from(self, moment: float) -> Iterator[Window]:
        # A window that is open at `moment` began less than a week before.
        first = datetime.fromtimestamp(moment, self.zone).date() - timedelta(days=8)
        overnight = timedelta(days=self.closes <= self.opens)
        for offset in count():
            if (day := first + timedelta(days=offset)).weekday() in self.weekdays:
                opens = datetime.combine(day, self.opens, self.zone)
                yield _to_timestamp(opens), _to_timestamp(datetime.combine(day + overnight, self.closes, self.zone))


@dataclass(frozen=True)
class Schedule:
    start: float
    end: float = inf
    weekly: Weekly | None = None

    def windows_after(self, moment: float) -> Iterator[Window]:
        """Yields the window that is open at `moment`, and all later windows."""
        if self.end <= moment:
            return
        if self.weekly is None or self.weekly.is_always_open:
            yield self.start, self.end
            return
        for start, end in self.weekly.windows_after(max(moment, self.start)):
            if start >= self.end:
                return
            yield max(start, self.start), min(end, self.end)

    def window_after(self, moment: float) -> Window | None:
        return next(self.windows_after(moment), None)

    def upcoming(self, moment: float) -> tuple[Window, ...]:
        """Returns the windows up to the horizon. If the schedule starts after that, it returns its first two weeks."""
        until = max(moment + HORIZON, self.start + 2 * WEEK)
        return tuple(takewhile(lambda window: window[0] < until, self.windows_after(moment)))


def _to_timestamp(local: datetime) -> float:
    """If the clocks repeat this local time, its first occurrence counts. If they skip it, their jump counts."""
    usual, other = int(local.timestamp()), int(local.replace(fold=1).timestamp())
    if usual <= other:
        return usual
    before_the_jump = local.utcoffset()

    def has_jumped(moment: int) -> bool:
        return datetime.fromtimestamp(moment, local.tzinfo).utcoffset() != before_the_jump

    return other + bisect_left(range(other, usual), True, key=has_jumped)
