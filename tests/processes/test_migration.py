"""`bgtasks migrate` to and from the servers, killed part-way and run again."""

import asyncio

import pytest

from bgtasks import Conflict, Supervisor, background, batch
from bgtasks.migrate import migrate
from tests.support.processes import Processes
from tests.support.stores import opened

JOBS, BATCH = 30, 10

STALLING_CLI = f"""
    import contextlib, sys, time
    import bgtasks.cli, bgtasks.migrate

    def stall(phase, done, total):
        if phase == stall_in:
            print("stalled")
            time.sleep(600)

    stall_in = sys.argv.pop()
    bgtasks.migrate._MOST_WRITTEN = {BATCH}
    sys.modules["bgtasks.cli.migrate"].progress_bar = lambda: contextlib.nullcontext(stall)
    bgtasks.cli.main()
"""


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as processes:
        yield processes


@pytest.fixture
def work():
    @background(name="work")
    async def work(number: int) -> None: ...

    return work


async def fill(url, work):
    """A chain of jobs, so that an edge crosses from each batch to the one before."""
    async with Supervisor(url, run_jobs=False) as supervisor:
        await supervisor.pause("slow")
        await supervisor.schedules.upsert("yearly", work, cron="0 3 1 1 *", kwargs={"number": 0})
        async with batch():
            job = work(0)
            for number in range(1, JOBS):
                job = work.using(after=job)(number)


async def contents(url):
    async with opened(url) as store:
        dumps = await store.dump("", 2 * JOBS)
        jobs = [(one.row.id, one.row.status, one.row.payload, *one[1:]) for one in dumps]
        return jobs, [row.body for row in await store.schedules()], (await store.census()).paused


async def stalled(processes, source, target, phase):
    script = processes.folder / "stall.py"
    if not script.exists():
        processes.write(script.name, STALLING_CLI)
    process = processes.start(script, "migrate", "--from", source, "--to", target, phase)
    await asyncio.to_thread(process.wait_for, "stalled")
    return process


async def test_a_killed_migration_is_finished_by_another(
    processes, work, redis_server, postgres_server
):
    async def kill_and_repeat(source, target, phase):
        before = await contents(source)
        (await stalled(processes, source, target, phase)).kill()
        left, arrived = (JOBS, BATCH) if phase == "Copying" else (JOBS - BATCH, JOBS)
        assert (await contents(source))[0] == before[0][:left]
        assert (await contents(target))[0] == before[0][:arrived]

        again = processes.start("-m", "bgtasks", "migrate", "--from", source, "--to", target)
        assert await asyncio.to_thread(again.wait) == 0, again.output
        assert f"Moved {left} jobs" in again.output
        assert (await contents(source), await contents(target)) == (([], [], []), before)

    cases = [
        (source.fresh_url(), target.fresh_url(), phase)
        for source, target in [(redis_server, postgres_server), (postgres_server, redis_server)]
        for phase in ("Copying", "Clearing")
    ]
    for source, _, _ in cases:
        await fill(source, work)
    # Side by side, because each second run must wait for the first one's lease to end.
    async with asyncio.TaskGroup() as group:
        for case in cases:
            group.create_task(kill_and_repeat(*case))


async def test_a_migration_into_a_store_that_is_being_emptied_is_refused(
    processes, work, redis_server, postgres_server
):
    """Each would delete the jobs that it had seen safe in the other's source."""
    one, other = redis_server.fresh_url(), postgres_server.fresh_url()
    await fill(one, work)
    await stalled(processes, one, other, "Copying")
    before = await contents(other)
    with pytest.raises(Conflict, match="1 worker"):
        await migrate(other, one)
    assert await contents(other) == before
