"""Where a task is called decides when its job is stored and started."""

import asyncio

import pytest

from bgtasks import (
    Conflict,
    JobFailed,
    NotFound,
    PayloadTooLarge,
    StoreUnavailable,
    Supervisor,
    background,
    batch,
)
from tests.engine.helpers import call_on, logged, recorder, state, until


async def test_an_awaited_call_is_stored_and_gives_its_job(shared_url, start):
    record, _ = recorder()
    await start(shared_url, run_jobs=False)
    job = record("a")
    assert await job is job
    reader = await start(shared_url, run_jobs=False)
    info = await reader.job(f" {job.id.upper()} ").info()
    assert (info.task, info.state, info.attempt) == ("record", "queued", 0)
    assert info.arguments == {"value": "a"}


async def test_a_result_has_its_annotated_type(supervisor):
    @background
    def pair(n: int) -> tuple[int, set[str]]:
        return n, {"x"}

    job = pair(1)
    assert await job.result() == await supervisor.job(job.id).result() == (1, {"x"})
    info = await job.info()
    assert (info.state, info.attempt, info.error, info.failures) == ("succeeded", 1, None, ())
    assert info.created_at <= info.started_at <= info.finished_at


@pytest.mark.parametrize("id", ["0" * 24, "", "a\0b"])
async def test_an_unknown_id_is_not_found(supervisor, id):
    job = supervisor.job(id)
    for ask in job.info, job.result, job.cancel, job.retry:
        with pytest.raises(NotFound):
            await ask()


async def test_a_jobs_calls_are_stored_only_with_its_success(supervisor, caplog):
    record, seen = recorder()

    @background(attempts=1)
    async def parent(fail: bool):
        await record(f"child of {fail}")
        await record.using(detached=True)(f"detached from {fail}")
        assert f"child of {fail}" not in [j.arguments.get("value") for j in await supervisor.jobs()]
        assert not fail

    failing, passing = parent(True), parent(False)
    await supervisor.wait_idle()
    assert (await state(failing), await state(passing)) == ("dead", "succeeded")
    assert sorted(seen) == ["child of False", "detached from False", "detached from True"]
    assert len(logged(caplog, "detached=True")) == 1


async def test_a_batch_is_stored_as_it_ends(supervisor):
    record, seen = recorder()
    async with batch():
        jobs = [await record(n) for n in range(3)]
        assert await supervisor.jobs() == []
        assert await state(jobs[0]) == "queued"
    assert len(await supervisor.jobs()) == 3
    await supervisor.wait_idle()
    assert seen == [0, 1, 2]


async def test_a_batch_that_raises_drops_its_jobs(supervisor):
    record, seen = recorder()
    with pytest.raises(KeyError), batch():
        dropped = record("dropped")
        record.using(detached=True)("detached")
        raise KeyError
    await supervisor.wait_idle()
    assert seen == ["detached"]
    with pytest.raises(JobFailed, match="batch raised KeyError"):
        await dropped.result()
    with pytest.raises(Conflict, match="never stored"):
        await dropped.retry()


async def test_an_inner_batch_shares_the_fate_of_the_outer(in_memory):
    record, seen = recorder()
    with pytest.raises(KeyError):
        async with batch():
            with batch():
                record("lost with the outer")
            raise KeyError
    async with batch():
        record("kept")
        with pytest.raises(KeyError), batch():
            record("lost alone")
            raise KeyError
    await in_memory.wait_idle()
    assert seen == ["kept"]


async def test_waiting_inside_a_batch_detaches_the_job_and_its_parents(supervisor):
    record, seen = recorder()
    async with batch():
        record("stays")
        assert await record.using(after=record("parent"))("child").result() == "child"
        assert seen == ["parent", "child"]


async def test_cancelling_inside_a_batch_cancels_dependants_too(in_memory):
    record, seen = recorder()
    async with batch():
        parent = record("parent")
        grandchild = record.using(after=record.using(after=parent)("child"))("grandchild")
        record("other")
        assert await parent.cancel()
    await in_memory.wait_idle()
    assert (seen, await state(grandchild)) == (["other"], "cancelled")


async def test_threads_may_call_and_batch(supervisor):
    record, seen = recorder()

    def call(first):
        for n in range(first, first + 20):
            record(n)
        with batch():
            job = record(first + 20)
        return asyncio.run(job.result())

    results = await asyncio.gather(*(asyncio.to_thread(call, n) for n in (0, 21, 42)))
    await supervisor.wait_idle()
    assert (results, sorted(seen)) == ([20, 41, 62], list(range(63)))


def test_a_script_needs_no_loop_and_closing_flushes(shared_url):
    record, seen = recorder()
    with Supervisor(shared_url, run_jobs=False):
        for n in range(2500):
            record(n)
    assert seen == []
    with Supervisor(shared_url) as worker:
        asyncio.run(worker.wait_idle())
    assert sorted(seen) == list(range(2500))


def test_a_supervisor_opens_again_on_a_new_loop(url):
    record, _ = recorder()
    supervisor = Supervisor(url)

    async def use(value):
        async with supervisor:
            return await record(value).result()

    assert [asyncio.run(use(n)) for n in range(2)] == [0, 1]


async def test_a_call_needs_exactly_one_supervisor(start):
    record, _ = recorder()
    with pytest.raises(RuntimeError, match=r"no supervisor is open.*BackgroundMiddleware"):
        record()
    first, second = await start(), await start()
    with pytest.raises(RuntimeError, match=r"2 supervisors.*batch\(supervisor="):
        record()

    @background
    async def parent():
        record()

    await call_on(second, parent)
    await second.wait_idle()
    assert (len(await first.jobs()), len(await second.jobs())) == (0, 2)


async def test_a_supervisor_says_when_it_is_closed_or_open_already(in_memory):
    closed = Supervisor("memory://")
    for ask in closed.jobs, closed.health, closed.wait_idle, closed.pause, closed.schedules.list:
        with pytest.raises(RuntimeError, match="not open"):
            await ask()
    with pytest.raises(RuntimeError, match="open already"):
        await in_memory.__aenter__()


async def test_what_a_job_leaves_running_still_stores_its_calls(in_memory):
    record, seen = recorder()
    finished, spawned = asyncio.Event(), []

    async def later():
        await finished.wait()
        return await record("late").result()

    @background
    async def spawn():
        spawned.append(asyncio.create_task(later()))

    await spawn().result()
    finished.set()
    assert await spawned[0] == "late" == seen[0]


async def test_max_payload_refuses_the_call(start):
    record, _ = recorder()
    supervisor = await start(max_payload=100)
    with pytest.raises(PayloadTooLarge):
        record("x" * 100)
    assert await supervisor.jobs() == []


async def test_max_depth_refuses_calls_until_there_is_room(url, start):
    record, seen = recorder()
    supervisor = await start(url, max_depth=3)
    await supervisor.pause()
    await record(0), await record(1)
    with pytest.raises(StoreUnavailable, match="max_depth"), batch():
        record("both"), record("or neither")
    await record(2)
    with pytest.raises(StoreUnavailable, match="max_depth"):
        record("refused")
    await supervisor.resume()
    await supervisor.wait_idle()
    await record(3)
    await until(lambda: seen == [0, 1, 2, 3])


async def test_handles_of_one_job_are_equal():
    @background
    async def nothing() -> None: ...

    async with Supervisor("memory://") as supervisor:
        first, second = await nothing(), await nothing()
        assert {first, supervisor.job(first.id), second} == {first, second}
        assert first != second


async def test_a_call_that_races_the_closing_is_refused_not_lost(monkeypatch):
    @background
    async def nothing() -> None: ...

    async with Supervisor("memory://") as supervisor:
        engine = supervisor.engine
        # As if another thread closed it between the check and the hand-over.
        monkeypatch.setattr(engine.depth, "admit", lambda jobs: engine.stop_accepting())
        with pytest.raises(RuntimeError, match="not open"):
            nothing()
        assert engine.writer.unsent == []
