import asyncio
import itertools
import tracemalloc

import asyncpg
import pytest

from bgtasks import Abort, Conflict, Supervisor, background, batch, current_job
from bgtasks import migrate as migration
from bgtasks.migrate import migrate
from bgtasks.stores import store_for
from tests.support.stores import opened

OLD, NEW = "sqlite:///old.db", "sqlite:///new.db"


@pytest.fixture
def work(folder):
    @background(name="work")
    async def work(text: str = "") -> str:
        if text == "die":
            await current_job().step("first", len, "abc")
            raise Abort("no luck")
        return text

    return work


@pytest.fixture(params=["sqlite", "redis", "postgres"])
def target_url(request):
    if request.param == "sqlite":
        return NEW
    return request.getfixturevalue(f"{request.param}_server").fresh_url()


async def fill(url, work):
    """Jobs in every state that can be moved. Gives a dependant and a duplicate."""
    async with Supervisor(url) as supervisor:
        await supervisor.pause("slow")
        await supervisor.schedules.upsert("nightly", work, cron="0 3 1 1 *", kwargs={"text": "z"})
        await work("done")
        await work("die")
        await (await work.using(delay="1d", tag="t")()).cancel()
        await work.using(delay="1d", priority=5)()
        parent = await work.using(queue="slow", unique="key")("parent")
        duplicate = await work.using(queue="slow", unique="key")("duplicate")
        child = await work.using(after=parent)("child")
        await supervisor.wait_idle()
    return child.id, duplicate.id


def rounded(row):
    return [pytest.approx(one, abs=1e-4) if isinstance(one, float) else one for one in row]


async def contents(url):
    async with opened(url) as store:
        jobs = [[*rounded(job.row), *job[1:]] for job in await store.dump("", 10_000)]
        schedules = [(row.id, row.body) for row in await store.schedules()]
        return jobs, schedules, (await store.census()).paused


async def test_everything_moves_between_any_two_stores(work, shared_url, target_url):
    child, duplicate = await fill(shared_url, work)
    before = await contents(shared_url)
    moved = await migrate(shared_url, target_url)
    assert (moved.jobs, moved.schedules, moved.paused_queues) == (6, 1, 1)
    assert await contents(target_url) == before
    assert await contents(shared_url) == ([], [], [])
    assert (await migrate(shared_url, target_url)).jobs == 0
    async with Supervisor(target_url) as supervisor:
        await supervisor.resume("slow")
        assert await supervisor.job(child).result(60) == "child"
        assert await supervisor.job(duplicate).result(60) == "parent"


async def test_an_interruption_after_any_write_is_mended_by_another_run(work, monkeypatch):
    class Interruption(Exception):
        pass

    def interrupted(write):
        async def method(*arguments):
            answer = await write(*arguments)
            if next(writes) == allowed:
                raise Interruption
            return answer

        return method

    kind = type(store_for(OLD))
    monkeypatch.setattr(migration, "_MOST_WRITTEN", 2)
    for allowed in itertools.count():
        old, new = f"sqlite:///old{allowed}.db", f"sqlite:///new{allowed}.db"
        await fill(old, work)
        before, writes = await contents(old), itertools.count()
        with monkeypatch.context() as patch:
            for name in ("load", "delete", "pause", "swap_schedules"):
                patch.setattr(kind, name, interrupted(getattr(kind, name)))
            [first] = await asyncio.gather(migrate(old, new), return_exceptions=True)
        await migrate(old, new)
        assert (await contents(new), await contents(old)) == (before, ([], [], []))
        if not isinstance(first, Interruption):
            break
    assert allowed == 10


async def test_a_killed_migration_is_finished_by_another(work, processes):
    async with Supervisor(OLD, run_jobs=False), batch():
        ids = [work(str(number)).id for number in range(1200)]
    script = f"""
        import asyncio, sys, time
        from bgtasks.migrate import migrate

        def stall(phase, done, total):
            if phase == sys.argv[1]:
                print("stalled")
                time.sleep(600)

        asyncio.run(migrate({OLD!r}, {NEW!r}, stall))
    """
    for phase in ("Copying", "Clearing"):
        process = processes.start(processes.write("stall.py", script), phase)
        process.wait_for("stalled")
        process.kill()
    last = processes.run("-m", "bgtasks", "migrate", "--from", OLD, "--to", NEW)
    assert last.returncode == 0
    assert "1,000/1,000" in last.output
    assert "Moved 1,000 jobs" in last.output
    assert [job[0] for job in (await contents(NEW))[0]] == ids
    assert (await contents(OLD))[0] == []


def test_a_killed_workers_job_is_recovered_and_moved(bgtasks, enqueue, processes, monkeypatch):
    id = enqueue("gated")
    worker = processes.start("-m", "bgtasks", "worker", "--app", "main:app")
    worker.wait_for("The gated job runs.")
    command = ("migrate", "--from", "sqlite:///bgtasks.db", "--to", NEW, "--json")
    assert f"process {worker.pid}" in bgtasks(*command).err
    worker.kill()

    kind = type(store_for(OLD))
    recover, calls = kind.recover, itertools.count()

    async def wary_at_first(*arguments):
        return await recover(*arguments) if next(calls) > 1 else 0

    monkeypatch.setattr(kind, "recover", wary_at_first)
    assert bgtasks(*command).json["jobs"] == 1
    assert bgtasks("show", id, "--url", NEW, "--json").json["state"] == "queued"


@pytest.mark.parametrize(("url", "run_jobs"), [(OLD, True), (OLD, False), (NEW, True)])
async def test_a_store_in_use_is_refused(work, url, run_jobs):
    await fill(OLD, work)
    before = await contents(OLD)
    async with Supervisor(url, run_jobs=run_jobs):
        with pytest.raises(Conflict, match="1 worker"):
            await migrate(OLD, NEW)
    assert await contents(OLD) == before


async def test_one_store_under_two_names_is_refused(work, shared_url):
    await fill(shared_url, work)
    before = await contents(shared_url)
    other_name = shared_url.replace("127.0.0.1", "localhost").replace("/jobs.db", "/./jobs.db")
    assert other_name != shared_url
    with pytest.raises(Conflict, match="same store"):
        await migrate(shared_url, other_name)
    assert await contents(shared_url) == before


async def test_memory_is_refused(work):
    with pytest.raises(ValueError, match="ends with its process"):
        await migrate(OLD, "memory://")


async def test_a_different_schedule_with_the_same_id_is_refused(work):
    await fill(OLD, work)
    async with Supervisor(NEW, run_jobs=False) as supervisor:
        await supervisor.schedules.upsert("nightly", work, every="1d")
    before = await contents(OLD), await contents(NEW)
    with pytest.raises(Conflict, match="different schedule with the id 'nightly'"):
        await migrate(OLD, NEW)
    assert (await contents(OLD), await contents(NEW)) == before


async def test_a_job_that_arrives_meanwhile_is_not_deleted(work, processes):
    await fill(OLD, work)

    def enqueue_late(phase, done, total):
        if phase == "Clearing":
            processes.run("-m", "bgtasks", "enqueue", "--app", "main", "--url", OLD, "mail")

    with pytest.raises(Conflict, match="More work reached"):
        await migrate(OLD, NEW, enqueue_late)
    assert (await migrate(OLD, NEW)).jobs == 1
    assert len((await contents(NEW))[0]) == 7


async def test_large_payloads_are_moved_a_few_at_a_time(work):
    async with Supervisor(OLD, run_jobs=False):
        for _ in range(48):
            await work("x" * 2**20)
    tracemalloc.start()
    try:
        assert (await migrate(OLD, NEW)).jobs == 48
        assert tracemalloc.get_traced_memory()[1] < 24 * 2**20
    finally:
        tracemalloc.stop()


async def test_a_job_from_a_users_own_transaction_is_moved(work, postgres_server):
    url = postgres_server.fresh_url()
    connection = await asyncpg.connect(url.partition("?")[0])
    try:
        async with (
            connection.transaction(),
            Supervisor(url, run_jobs=False),
            batch(connection=connection),
        ):
            work("committed after the last worker had gone")
    finally:
        await connection.close()
    assert (await migrate(url, NEW)).jobs == 1
