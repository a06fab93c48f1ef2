"""Schedules in code and at run time, on a clock that starts at 08:00 UTC."""

from contextvars import ContextVar
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from bgtasks import Conflict, NotFound, Supervisor, background, current_job
from bgtasks.tasks.definition import registry
from tests.engine.helpers import Gate, recorder, settle, until

DAY = 24 * 3600


def ticking(**options):
    """Declare a schedule, and return the list of the ticks that it runs for."""
    ticks = []

    @background(name="tick", **options)
    async def tick():
        ticks.append(current_job().scheduled_at.timestamp())

    return ticks


def go_to(clock, moment):
    clock.advance(moment.timestamp() - clock.now())


async def test_four_workers_make_one_job_for_each_tick(shared_url, start, clock):
    ticks, began = ticking(every=60), clock.now()
    workers = [await start(shared_url) for _ in range(4)]
    for n in range(1, 7):
        await settle(workers[-1], clock, 59.999)
        assert len(ticks) == n - 1
        go_to(clock, datetime.fromtimestamp(began + 60 * n))
        await until(lambda n=n: len(ticks) >= n)
        if n == 3:
            await workers[0].__aexit__()
    await workers[-1].wait_idle()
    assert ticks == [began + 60 * n for n in range(1, 7)]


@pytest.mark.parametrize("missed", ["skip", "once", "all"])
async def test_a_tick_during_a_stall_still_runs(url, start, clock, missed):
    ticks, began = ticking(cron="* * * * *", missed=missed), clock.now()
    await settle(await start(url), clock, 65)
    assert ticks == [began + 60]


@pytest.mark.parametrize(("missed", "runs"), [("skip", 0), ("once", 1), ("all", 10)])
async def test_ten_ticks_of_downtime(shared_url, start, clock, missed, runs):
    ticks, began = ticking(every=60, missed=missed), clock.now()
    async with Supervisor(shared_url, clock=clock):
        pass
    clock.advance(630)
    supervisor = await start(shared_url)
    await supervisor.wait_idle()
    assert ticks == [began + 60 * n for n in range(11 - runs, 11)]
    [schedule] = await supervisor.schedules.list()
    assert schedule.next_run.timestamp() == began + 660


@pytest.mark.parametrize(
    ("zone", "day", "hour"),
    [
        ("Europe/Helsinki", "2027-03-28", 3),
        ("Europe/Helsinki", "2027-10-31", 3),
        ("America/Los_Angeles", "2027-03-14", 2),
        ("America/Los_Angeles", "2027-11-07", 1),
        ("America/Santiago", "2027-04-03", 23),
        ("America/Santiago", "2027-09-05", 0),
    ],
)
async def test_a_daily_job_runs_once_when_the_clocks_change(start, clock, zone, day, hour):
    affected = datetime.fromisoformat(day).replace(hour=hour, tzinfo=ZoneInfo(zone))
    clock.advance(affected.timestamp() - 2 * 3600 - clock.now())
    daily = ticking(cron=f"30 {hour} * * *", timezone=zone)
    record, quarters = recorder(cron="*/15 * * * *", timezone=zone, missed="all")
    supervisor = await start()
    for _ in range(20):
        await settle(supervisor, clock, 900)
    assert len(daily) == 1
    times = [job.created_at for job in await supervisor.jobs(task=record)]
    assert len(set(times)) == len(quarters) == 20


@pytest.mark.parametrize(
    ("cron", "days"),
    [
        ("0 0 * * 0", [17, 24, 31]),
        ("0 0 * * 7", [17, 24, 31]),
        (" 0  0 * *\tSUN ", [17, 24, 31]),
        ("0 0 * * sat-sun", [16, 17, 23]),
        ("@daily", [16, 17, 18]),
        ("0 0 13 * 5", [22, 29, 5, 12, 13, 19]),
    ],
)
async def test_cron_lines_are_read_as_crontab_reads_them(start, clock, cron, days):
    ticks = ticking(cron=cron, missed="all")
    await settle(await start(), clock, 36 * DAY)  # From Friday 15 January.
    assert [datetime.fromtimestamp(tick, ZoneInfo("UTC")).day for tick in ticks][
        : len(days)
    ] == days


@pytest.mark.parametrize(("missed", "runs"), [("skip", 1), ("once", 2), ("all", 4)])
async def test_runs_never_overlap_and_a_hung_one_shows_in_health(url, start, clock, missed, runs):
    gate = Gate(every=60, missed=missed)
    supervisor = await start(url)
    clock.advance(60)
    await gate.holds(1)
    clock.advance(180)

    async def reasons():
        return [one for one in (await supervisor.health()).get("reasons", ()) if "tick" in one]

    assert "missed 3 tick(s)" in (await until(reasons))[0]
    assert len(gate.entered) == 1
    gate.open()
    await supervisor.wait_idle()
    assert (len(gate.entered), await reasons()) == (runs, [])


async def test_editing_or_deleting_a_schedule_in_code_makes_no_run(shared_url, clock):
    without = registry.by_name
    for every in 60, 3600, None:
        registry.by_name = without
        ticks = ticking(every=every)
        async with Supervisor(shared_url, clock=clock) as supervisor:
            await settle(supervisor, clock, 30)
        assert ticks == []
        clock.advance(DAY)


async def test_a_tick_carries_no_context_from_the_code_that_started_the_supervisor(
    shared_url, start, clock
):
    tenant, seen = ContextVar("tenant", default=None), []

    @background(every=60)
    async def look():
        seen.append(tenant.get())

    async with Supervisor(shared_url, clock=clock):
        pass
    clock.advance(60)
    tenant.set("acme")
    await (await start(shared_url, context=[tenant])).wait_idle()
    assert seen == [None]


async def test_a_schedule_is_made_edited_and_removed_at_run_time(supervisor, clock):
    (record, seen), schedules, began = recorder(), supervisor.schedules, clock.now()
    await schedules.upsert("user-1", record, every=60, kwargs={"value": "a"})
    await settle(supervisor, clock, 30)
    await schedules.upsert("user-1", "record", every=timedelta(minutes=1), kwargs={"value": "b"})
    await settle(supervisor, clock, 30)
    [info] = await schedules.list()
    assert (info.id, info.task, seen) == ("user-1", "record", ["b"])
    assert (info.last_run.timestamp(), info.next_run.timestamp()) == (began + 60, began + 120)
    await schedules.upsert("user-1", record, cron="@hourly")
    await settle(supervisor, clock, 600)
    assert [await schedules.remove("user-1") for _ in range(2)] == [True, False]
    await settle(supervisor, clock, DAY)
    assert (seen, await schedules.list()) == (["b"], [])


async def test_a_paused_schedule_owes_nothing(supervisor, clock):
    (record, seen), schedules = recorder(), supervisor.schedules
    await schedules.upsert("s", record, every=60, missed="all")
    await schedules.pause("s")
    await settle(supervisor, clock, 630)
    assert (await schedules.list())[0].next_run is None
    await schedules.resume("s")
    await settle(supervisor, clock, 29)
    assert seen == []
    await settle(supervisor, clock, 1)
    assert seen == [None]


async def test_a_trigger_waits_for_the_last_run_and_keeps_the_next_tick(supervisor):
    gate, schedules = Gate(), supervisor.schedules
    before = await schedules.upsert("s", gate.task, every=60, kwargs={"value": 1})
    await schedules.trigger("s")
    second = await schedules.trigger("s")
    await gate.holds(1)
    assert (await second.info()).state == "scheduled"
    gate.open()
    assert await second.result() == 1
    assert (await schedules.list())[0].next_run == before.next_run


async def test_a_mistaken_schedule_is_refused_with_the_cause(start):
    ticking(every=60)
    record, _ = recorder()
    schedules = (await start()).schedules
    for error, cause, ask in [
        (Conflict, "declared in code", schedules.remove("tick")),
        (Conflict, "declared in code", schedules.upsert("tick", record, every=1)),
        (NotFound, "Did you mean 'tick'", schedules.pause("tik")),
        (NotFound, "Did you mean 'record'", schedules.upsert("s", "recrod", every=1)),
        (TypeError, "@background", schedules.upsert("s", print, every=1)),
        (TypeError, "using", schedules.upsert("s", record.using(tag="t"), every=1)),
        (TypeError, "valeu", schedules.upsert("s", record, every=1, kwargs={"valeu": 1})),
        (ValueError, "cron= or every=", schedules.upsert("s", record)),
        (ValueError, "every=", schedules.upsert("s", record, cron="*/90 * * * *")),
    ]:
        with pytest.raises(error, match=cause):
            await ask
    assert [schedule.id for schedule in await schedules.list()] == ["tick"]
