import random
from datetime import datetime, time, timedelta
from itertools import groupby
from math import inf
from zoneinfo import ZoneInfo

import pytest

from reservations.schedules import HORIZON, Schedule, Weekly

DAY = 24 * 3600
# Days on which the clocks change: by an hour, by half an hour, at midnight, and by a whole day.
CHANGES = [
    ("Europe/Berlin", "2027-03-28"),
    ("Europe/Berlin", "2027-10-31"),
    ("America/New_York", "2027-03-14"),
    ("America/New_York", "2027-11-07"),
    ("Australia/Lord_Howe", "2027-04-04"),
    ("Australia/Lord_Howe", "2027-10-03"),
    ("America/Santiago", "2024-04-07"),
    ("America/Santiago", "2024-09-08"),
    ("Pacific/Apia", "2011-12-30"),
    ("Asia/Shanghai", "2027-01-01"),
]


def at(text):
    return datetime.fromisoformat(text).timestamp()


def weekly(days, opens, closes, zone="Europe/Berlin"):
    return Weekly(frozenset(days), time.fromisoformat(opens), time.fromisoformat(closes), ZoneInfo(zone))


def by_the_minute(schedule, since, until):
    """Reads the wall clock each minute. The latest reading so far counts, so that no hour comes twice."""
    rule, latest, states = schedule.weekly, (0, time.min), []
    for moment in range(since - DAY, until, 60):
        local = datetime.fromtimestamp(moment, rule.zone)
        day, clock = latest = max(latest, (local.toordinal(), local.time()))
        today, yesterday = ((day - 1 - back) % 7 in rule.weekdays for back in (0, 1))
        if rule.opens < rule.closes:
            inside = today and rule.opens <= clock < rule.closes
        else:
            inside = (today and clock >= rule.opens) or (yesterday and clock < rule.closes)
        states.append((moment, inside and since <= moment and schedule.start <= moment < schedule.end))
    runs = [list(run) for inside, run in groupby(states, key=lambda state: state[1]) if inside]
    return [(run[0][0], run[-1][0] + 60) for run in runs]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(("zone", "day"), CHANGES)
@pytest.mark.slow
def test_windows_agree_with_a_clock_read_every_minute(zone, day, seed):
    dice = random.Random(f"{zone}{day}{seed}")
    clocks = [time(dice.choice([0, 1, 2, 2, 3, 8, 20, 23]), dice.choice([0, 15, 30, 45])) for _ in range(3)]
    rule = Weekly(frozenset(dice.sample(range(7), dice.randint(1, 7))), *dice.choices(clocks, k=2), ZoneInfo(zone))
    since = int(at(f"{day}T00:00Z")) - 60 * dice.randrange(3 * 1440)
    start, until = since + 60 * dice.randrange(-9000, 1500), since + 8 * DAY
    schedule = Schedule(start, dice.choice([inf, start + 60 * dice.randrange(1, 20_000)]), rule)
    found = [(max(since, opens), min(until, closes)) for opens, closes in schedule.upcoming(since) if opens < until]
    assert found == by_the_minute(schedule, since, until)


def test_a_weekend_is_one_window_with_its_true_start():
    schedule = Schedule(0, weekly=weekly({5, 6}, "00:00", "00:00"))
    weekend = at("2027-03-27T00:00+01:00"), at("2027-03-29T00:00+02:00")
    assert schedule.window_after(at("2027-03-28T12:00Z")) == weekend
    assert timedelta(seconds=weekend[1] - weekend[0]) == timedelta(hours=47)


def test_a_time_that_the_clocks_skip_is_reached_as_they_jump():
    window = Schedule(0, weekly=weekly({6}, "02:30", "04:00")).window_after(at("2027-03-27T00:00Z"))
    assert window == (at("2027-03-28T03:00+02:00"), at("2027-03-28T04:00+02:00"))


def test_every_hour_of_every_day_is_one_window_without_an_end():
    assert Schedule(5, weekly=weekly(range(7), "08:00", "08:00")).upcoming(DAY) == ((5, inf),)


def test_windows_reach_the_horizon_and_a_far_start():
    nights, now = weekly(range(7), "20:00", "08:00"), at("2027-01-01T12:00Z")
    assert len(Schedule(0, weekly=nights).upcoming(now)) == HORIZON // DAY
    assert Schedule(at("2030-01-01T12:00Z"), weekly=nights).upcoming(now)[0][0] == at("2030-01-01T20:00+01:00")
    assert Schedule(now + 10 * HORIZON).upcoming(now) == ((now + 10 * HORIZON, inf),)


def test_nothing_is_left_at_the_end():
    assert Schedule(0, 100).upcoming(100) == ()
