"""Tick arithmetic, above all around changes of the clock."""

import random
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from zoneinfo import ZoneInfo

import pytest

from treadle import InvalidOption
from treadle.policy.cron import Cron, Every, latest_ticks

SECOND, MINUTE, HOUR, DAY = 10**6, 60 * 10**6, 3600 * 10**6, 86_400 * 10**6
ZONES = ["Europe/Paris", "America/New_York", "America/Santiago", "Australia/Lord_Howe"]


def at(text):
    return int(datetime.fromisoformat(text).timestamp()) * SECOND


def local(tick, zone):
    return datetime.fromtimestamp(tick / SECOND, ZoneInfo(zone))


def between(rule, start, end):
    """Asks afresh from each tick, as workers do."""
    ticks = []
    while (start := next(rule.after(start, 0))) < end:
        ticks.append(start)
    return ticks


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("30 * * * *", ["04:30", "05:30", "06:30", "07:30", "08:30"]),
        ("30 1 * * *", ["05:30"]),
        ("0 30 1 * * *", ["05:30"]),
        ("*/30 1 * * *", ["05:00", "05:30", "06:00", "06:30"]),
    ],
)
def test_from_every_minute_of_the_night_with_a_repeated_hour(expression, expected):
    rule, end = Cron(expression, "America/New_York"), at("2026-11-01T09:00Z")
    ticks = [at(f"2026-11-01T{time}Z") for time in expected]
    for moment in range(at("2026-11-01T04:00Z"), end, MINUTE):
        assert list(takewhile(end.__gt__, rule.after(moment, 0))) == [tick for tick in ticks if tick > moment]


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize(
    "expression", ["0 20 * * *", "0 0 * * *", "30 2 * * *", "15 2 * * *", "0 30 2 * * *"]
)
def test_a_daily_schedule_runs_once_each_local_day(zone, expression):
    start = int(datetime(2026, 1, 1, tzinfo=ZoneInfo(zone)).timestamp()) * SECOND
    ticks = between(Cron(expression, zone), start - 1, start + 365 * DAY)
    assert [local(tick, zone).timetuple().tm_yday for tick in ticks] == list(range(1, 366))
    minute, hour = map(int, expression.split()[-5:-3])
    for tick in ticks:
        if (local(tick, zone).hour, local(tick, zone).minute) != (hour, minute):  # only where a gap ends
            assert local(tick, zone).utcoffset() > local(tick - SECOND, zone).utcoffset()


@pytest.mark.parametrize("zone", ZONES)
def test_wildcards_match_a_clock_that_is_read_every_minute(zone):
    days = range(at("2026-01-01T00:00Z"), at("2027-01-01T00:00Z"), DAY)
    changes = [day for day in days if local(day, zone).utcoffset() != local(day + DAY, zone).utcoffset()]
    assert len(changes) == 2
    for day in changes:
        clock = {minute: local(minute, zone) for minute in range(day, day + 2 * DAY, MINUTE)}
        for hour in (0, 1, 2, 3, 5, 23):
            expected = [
                minute for minute, shown in clock.items() if shown.hour == hour and shown.minute % 15 == 0
            ]
            assert between(Cron(f"*/15 {hour} * * *", zone), day - 1, day + 2 * DAY) == expected


def test_seconds_and_nicknames():
    noon = at("2026-06-01T12:00Z")
    assert list(islice(Cron("*/20 * * * * *", "UTC").after(noon + 1, 0), 3)) == [
        noon + n * SECOND for n in (20, 40, 60)
    ]
    assert next(Cron.checked("@Daily", UTC, noon).after(noon, 0)) == noon + 12 * HOUR


def test_the_latest_ticks_are_the_end_of_all_of_them():
    chance = random.Random(1)
    for rule in [
        Every(7 * MINUTE + 1),
        Cron("*/10 9-17 * * 1-5", "Europe/Paris"),
        Cron("0 0 * * *", "UTC"),
    ] * 10:
        first = next(rule.after(at("2026-03-25T00:00Z") + chance.randrange(DAY), 5))
        now, count = first + chance.choice([0, 1, chance.randrange(9 * DAY)]), chance.randint(1, 30)
        assert (
            latest_ticks(rule, first, now, count)
            == list(takewhile(now.__ge__, rule.after(first - 1, first)))[-count:]
        )


def test_decades_of_missed_seconds_are_not_walked():
    now = at("2090-01-01T00:00Z")
    assert latest_ticks(Cron("* * * * * *", "UTC"), at("2026-01-01T00:00Z"), now, 2) == [now - SECOND, now]


@pytest.mark.parametrize(
    "expression", ["", " ", "* * *", "61 * * * *", "0 0 31 2 *", "@reboot", "0 0 */31 2 1#5", None, 5]
)
def test_a_wrong_expression_is_refused(expression):
    with pytest.raises(InvalidOption, match="cron expression"):
        Cron.checked(expression, "UTC", at("2026-01-01T00:00Z"))


@pytest.mark.parametrize("tz", ["Mars/Olympus", "Europe", "../x", "", 2, timedelta(hours=1)])
def test_a_wrong_zone_is_refused(tz):
    with pytest.raises(InvalidOption, match="tz must be"):
        Cron.checked("@daily", tz, 0)


@pytest.mark.parametrize(
    ("days", "weekdays"),
    [
        ("SAT-SUN", {6, 7}),
        ("mon-sun", {1, 2, 3, 4, 5, 6, 7}),
        ("MON-SUN/2", {1, 3, 5, 7}),
        ("WED,6-0", {3, 6, 7}),
        ("5-SUN", {5, 6, 7}),
        ("FRI-MON", {5, 6, 7, 1}),
        ("SUN-TUE", {7, 1, 2}),
        ("SUN-SUN", {7}),
        ("0-0", {7}),
    ],
)
def test_a_range_of_days_can_reach_the_end_of_the_week(days, weekdays):
    start = at("2026-01-01T00:00Z")
    ticks = between(Cron.checked(f"15 10 * * {days}", "UTC", start), start, start + 7 * DAY)
    assert {local(tick, "UTC").isoweekday() for tick in ticks} == weekdays


def test_a_range_of_months_can_pass_the_end_of_the_year():
    start = at("2026-06-01T00:00Z")
    ticks = between(Cron.checked("0 0 0 1 NOV-FEB *", "UTC", start), start, start + 365 * DAY)
    assert [local(tick, "UTC").month for tick in ticks] == [11, 12, 1, 2]
