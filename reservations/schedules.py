"""When a reservation is open. Moments are seconds since 1970, as in the planner."""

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
    """`weekdays` are those on which it opens, with Monday as 0. It closes on the next day unless `closes` is later."""

    weekdays: frozenset[int]
    opens: time
    closes: time
    zone: ZoneInfo

    @property
    def unbroken(self) -> bool:
        return len(self.weekdays) == 7 and self.opens == self.closes

    def windows_after(self, moment: float) -> Iterator[Window]:
        """Without end, and merged where they adjoin. Not for one that is `unbroken`."""
        days = self._days_from(moment)
        start, end = next(days)
        for next_start, next_end in days:
            if next_start > end:
                if end > max(moment, start):  # The clocks may skip all of a short window.
                    yield start, end
                start = next_start
            end = next_end

    def _days_from(self, moment: float) -> Iterator[Window]:
        # A window that is open then began less than a week before.
        first = datetime.fromtimestamp(moment, self.zone).date() - timedelta(days=8)
        overnight = timedelta(days=self.closes <= self.opens)
        for offset in count():
            if (day := first + timedelta(days=offset)).weekday() in self.weekdays:
                opens = datetime.combine(day, self.opens, self.zone)
                yield _first_reached(opens), _first_reached(datetime.combine(day + overnight, self.closes, self.zone))


@dataclass(frozen=True)
class Schedule:
    start: float
    end: float = inf
    weekly: Weekly | None = None

    def windows_after(self, moment: float) -> Iterator[Window]:
        """The one that is open then, and all later ones."""
        if self.end <= moment:
            return
        if self.weekly is None or self.weekly.unbroken:
            yield self.start, self.end
            return
        for start, end in self.weekly.windows_after(max(moment, self.start)):
            if start >= self.end:
                return
            yield max(start, self.start), min(end, self.end)

    def window_after(self, moment: float) -> Window | None:
        return next(self.windows_after(moment), None)

    def upcoming(self, moment: float) -> tuple[Window, ...]:
        """Up to the horizon. Of one that starts later, enough to show a whole week."""
        until = max(moment + HORIZON, self.start + 2 * WEEK)
        return tuple(takewhile(lambda window: window[0] < until, self.windows_after(moment)))


def _first_reached(local: datetime) -> float:
    """A time that the clocks repeat is reached the first time round, and one that they skip when they jump."""
    usual, other = int(local.timestamp()), int(local.replace(fold=1).timestamp())
    if usual <= other:
        return usual
    before_the_jump = local.utcoffset()

    def has_jumped(moment: int) -> bool:
        return datetime.fromtimestamp(moment, local.tzinfo).utcoffset() != before_the_jump

    return other + bisect_left(range(other, usual), True, key=has_jumped)
