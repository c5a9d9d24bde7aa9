from collections import Counter
from datetime import date, timedelta
from random import Random
from zoneinfo import ZoneInfo

import pytest

from usage.periods import DAY, Period, Step, midnight, split

CHANGES = [
    ("Europe/Berlin", "2026-03-29", 23),
    ("Europe/Berlin", "2026-10-25", 25),
    ("America/Sao_Paulo", "2017-10-15", 23),  # Midnight never came.
    ("America/Havana", "2025-11-02", 25),  # Midnight came twice.
    ("Australia/Lord_Howe", "2025-10-05", 23.5),
    ("Pacific/Apia", "2011-12-30", 0),  # The whole day was left out.
    ("Asia/Kathmandu", "2026-01-01", 24),
]
QUARTER = timedelta(minutes=15)


@pytest.mark.parametrize(("name", "day", "hours"), CHANGES)
def test_splitting_loses_and_invents_nothing_around_a_change_of_the_clocks(name, day, hours):
    zone, day, dice = ZoneInfo(name), date.fromisoformat(day), Random(name)
    change = midnight(day, zone)
    assert midnight(day + DAY, zone) - change == timedelta(hours=hours)

    def moment(unit):
        return change + unit * dice.randint(-3 * DAY // unit, 3 * DAY // unit)

    for _ in range(60):
        period = Period(*sorted([moment(timedelta.resolution), moment(timedelta.resolution)]), zone)
        start, end = sorted([moment(timedelta.resolution), moment(timedelta.resolution)])
        edges = period.edges(dice.choice(list(Step)))
        parts = dict(split(start, end, edges))
        assert sum(parts.values(), timedelta()) == max(timedelta(), min(end, period.end) - max(start, period.start))
        assert all(timedelta() < part <= edges[number + 1] - edges[number] for number, part in parts.items())

        # Each day gets what a walk along the stretch finds on the local calendar.
        start, end = sorted([moment(QUARTER), moment(QUARTER)])
        edges = Period(change - 4 * DAY, change + 4 * DAY, zone).edges(Step.DAY)
        walked = Counter((start + each * QUARTER).astimezone(zone).date() for each in range((end - start) // QUARTER))
        by_day = {edges[number].astimezone(zone).date(): part / QUARTER for number, part in split(start, end, edges)}
        assert by_day == walked


def test_weeks_begin_on_monday_and_months_on_the_first():
    zone = ZoneInfo("Asia/Shanghai")
    period = Period(midnight(date(2026, 1, 29), zone), midnight(date(2026, 2, 11), zone), zone)
    days = {step: [edge.astimezone(zone).day for edge in period.edges(step)] for step in (Step.WEEK, Step.MONTH)}
    assert days == {Step.WEEK: [29, 2, 9, 11], Step.MONTH: [29, 1, 11]}
