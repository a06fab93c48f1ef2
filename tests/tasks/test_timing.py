"""Cron lines tick when crontab would, through clock changes too."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from bgtasks.tasks.timing import Timing

THURSDAY = datetime(2026, 1, 1, 0, 0, 30, tzinfo=UTC).timestamp()
CHANGES = [
    # The zone, the day of a change, and the hour that it skips or repeats.
    ("Europe/Helsinki", "2026-03-29", 3),
    ("Europe/Helsinki", "2026-10-25", 3),
    ("America/Los_Angeles", "2026-03-08", 2),
    ("America/Los_Angeles", "2026-11-01", 1),
    ("America/Santiago", "2026-09-06", 0),
    ("America/Santiago", "2026-04-04", 23),
]


def cron(line, zone="UTC"):
    return Timing.parse(line, None, zone, "once")


def ticks(timing, start, count):
    return [start := timing.first_after(start) for _ in range(count)]


def midnight(zone, day, days_later):
    moment = datetime.fromisoformat(day) + timedelta(days_later)
    return moment.replace(tzinfo=ZoneInfo(zone)).timestamp()


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["0 0 * * 0", "0 0 * * 7", "0 0 ? * SUN", "0 0 * * Sunday", "@weekly"], "04 11 18"),
        (["0 0 * * sat-sun", "0 0 * * 6-7", "0 0 * * 6-0", "0 0 * * sat, sun"], "03 04 10"),
        (["@daily", "@Midnight", "daily", "  0  0\t* * * ", "0 0 0 * * *"], "02 03 04"),
        (["0 0 * january Mon - Fri", "0 0 * 1 1-5"], "02 05 06"),
        (["0 0 13 * 5"], "02 09 13 16"),
        (["0 0 */2 * 5"], "09 23"),
        (["0 0 L * *"], "31 28"),
    ],
)
def test_lines_are_read_as_crontab_reads_them(lines, expected):
    for line in lines:
        found = ticks(cron(line), THURSDAY, len(expected.split()))
        moments = [datetime.fromtimestamp(tick, UTC) for tick in found]
        assert " ".join(f"{moment:%d}" for moment in moments) == expected, line
        assert {f"{moment:%T}" for moment in moments} == {"00:00:00"}


def test_a_sixth_field_is_seconds_and_comes_first():
    found = ticks(cron("*/20 * * * * *"), THURSDAY, 3)
    assert [tick - THURSDAY for tick in found] == [10, 30, 50]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "1 to 256"),
        ("* * * *", "4 fields"),
        ("60 * * * *", "minute"),
        ("0 24 * * *", "hour"),
        ("*/0 * * * *", "minute"),
        ("*/90 * * * *", "Use every="),
        ("0 0 30 2 *", "day-of-month"),
        ("0 0 * * fri-mon", "day-of-week"),
        ("0 0 * * mondey", "Did you mean 'monday'"),
        ("@dialy", "Did you mean '@daily'"),
        ("@reboot", "no known shorthand"),
    ],
)
def test_a_bad_line_is_refused_with_the_cause(line, message):
    with pytest.raises(ValueError, match=f"cannot be used: .*{message}"):
        cron(line)


@pytest.mark.parametrize("zone", [" america/new york", ZoneInfo("America/New_York")])
def test_zones_as_people_write_them(zone):
    assert cron("@daily", zone).timezone == "America/New_York"


@pytest.mark.parametrize("seconds", ["", "15 "])
@pytest.mark.parametrize(("zone", "day", "hour"), CHANGES)
def test_a_daily_job_in_the_affected_hour_runs_once(zone, day, hour, seconds):
    start, end = midnight(zone, day, -1), midnight(zone, day, 2)
    passed, _ = cron(f"{seconds}30 {hour} * * *", zone).catch_up(start, end)
    assert len(passed[1:]) == 3


@pytest.mark.parametrize("line", ["30 {} * * *", "0 {} * * *", "*/20 {} * * *", "*/30 * * * *"])
@pytest.mark.parametrize(("zone", "day", "hour"), CHANGES)
def test_the_next_tick_is_the_same_whenever_it_is_asked_for(zone, day, hour, line):
    timing, start = cron(line.format(hour), zone), midnight(zone, day, -1)
    expected = ticks(timing, start, 160)
    assert all(earlier < later for earlier, later in pairwise(expected))
    for now in range(int(start), int(midnight(zone, day, 2)), 600):
        for late in 0, 59:
            assert timing.first_after(now + late) == next(t for t in expected if t > now + late)


@pytest.mark.parametrize(("zone", "day", "hour"), CHANGES)
def test_a_frequent_job_keeps_its_pace_through_a_change(zone, day, hour):
    timing, start = cron("* * * * *", zone), midnight(zone, day, -3)
    now = midnight(zone, day, 0) + 3600 * (hour + 3)
    passed, following = timing.catch_up(start, now)
    assert [*passed, following] == [now + 60 * n for n in range(-999, 2)]


def test_an_interval_keeps_its_phase_and_owes_at_most_a_thousand_ticks():
    timing = Timing.parse(None, "10s", "UTC", "all")
    assert timing.catch_up(100, 125) == ([100, 110, 120], 130)
    passed, following = timing.catch_up(0, 10**9)
    assert (len(passed), passed[-1], following) == (1000, 10**9, 10**9 + 10)
