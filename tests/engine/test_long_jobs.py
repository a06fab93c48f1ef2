"""Progress, steps, cancellation, and jobs that wait for jobs."""

import asyncio
import threading
from datetime import date

import pytest

from bgtasks import JobFailed, background, current_job
from bgtasks.records import Progress
from tests.engine.helpers import Gate, call_on, reaches, recorder, state, until


async def test_watch_follows_progress_from_another_supervisor(shared_url, start):
    seen = asyncio.Queue()

    @background
    async def report() -> str:
        for done in 1, 2:
            current_job().progress(done, 2, "rows")
            while await seen.get() != Progress(done, 2, "rows"):
                pass
        return "done"

    worker, web = await start(shared_url), await start(shared_url, run_jobs=False)
    async for info in web.job((await call_on(worker, report)).id).watch():
        seen.put_nowait(info.progress)
    assert (info.state, info.result, info.progress.done) == ("succeeded", "done", 2)


@pytest.mark.parametrize("timeout", [0, 0.01])
async def test_a_wait_that_times_out_leaves_the_job_alone(supervisor, timeout):
    gate = Gate()
    job = gate.task("value")
    with pytest.raises(TimeoutError, match=job.id):
        await job.result(timeout)
    gate.open()
    assert await job.result() == "value"


@pytest.mark.parametrize("kind", ["async", "def"])
async def test_a_later_attempt_skips_the_steps_that_are_done(supervisor, kind):
    record, seen = recorder()
    runs = []

    def charge(day: int) -> date:
        runs.append("charge")
        record("receipt")
        return date(2030, 1, day)

    def ship() -> None:
        runs.append("ship")
        record(f"label {current_job().attempt}")
        assert current_job().attempt == 2

    def in_thread() -> date:
        day = current_job().step_sync("charge", charge, 5)
        current_job().step_sync("ship", ship)
        return day

    async def on_loop() -> date:
        day = await current_job().step("charge", charge, 5)
        await current_job().step("ship", ship)
        return day

    job = background(backoff=0)(in_thread if kind == "def" else on_loop)()
    assert await job.result() == date(2030, 1, 5)
    await supervisor.wait_idle()
    assert (runs, seen) == (["charge", "ship", "ship"], ["receipt", "label 2"])


async def test_a_step_name_is_used_once_in_an_attempt(in_memory):
    @background(attempts=1)
    async def twice():
        for _ in range(2):
            await current_job().step("same", asyncio.sleep, 0)

    with pytest.raises(JobFailed, match="'same' has already run"):
        await twice().result()


async def test_another_supervisor_cancels_running_jobs(shared_url, start):
    gate, began, (record, seen) = Gate(), threading.Event(), recorder()

    @background
    def polls():
        record("dropped with the attempt")
        began.set()
        while not current_job().stopping:
            threading.Event().wait(0.002)

    worker, other = await start(shared_url), await start(shared_url, run_jobs=False)
    jobs = [await call_on(worker, task) for task in (gate.task, polls)]
    await until(lambda: gate.inside and began.is_set())
    for job in jobs:
        assert await other.job(job.id).cancel()
        with pytest.raises(JobFailed, match="cancelled"):
            await job.result()
        assert not await job.cancel()
    assert (gate.inside, seen, len(await other.jobs())) == ([], [], 2)


async def test_a_cancelled_job_can_be_retried(supervisor):
    gate = Gate()
    job = gate.task("value")
    await gate.holds(1)
    await job.cancel()
    await reaches(job, "cancelled")
    gate.open()
    await job.retry()
    assert (await job.result(), (await job.info()).attempt) == ("value", 1)


async def test_jobs_wait_for_jobs_in_a_single_slot(url, start):
    @background
    async def fibonacci(n: int) -> int:
        if n < 2:
            return n
        return sum(await asyncio.gather(fibonacci(n - 1).result(), fibonacci(n - 2).result()))

    @background
    def in_thread() -> int:
        return asyncio.run(fibonacci(5).result())

    await start(url, concurrency=1)
    assert await in_thread().result() == 5


async def test_a_wait_behind_the_jobs_own_limit_is_refused(supervisor):
    @background(concurrency=1, per="user")
    async def sync(user: str, then: str | None = None) -> str:
        return await sync(then).result() if then else user

    assert await sync("ada", then="bob").result() == "bob"
    with pytest.raises(JobFailed, match=r"would wait for ever.*concurrency=1") as failure:
        await sync("ada", then="ada").result()
    assert failure.value.info.attempt == 1


@pytest.mark.parametrize("through_another_task", [False, True])
async def test_of_waiters_that_fill_a_limit_only_one_is_refused(supervisor, through_another_task):
    all_in = asyncio.Barrier(3)

    @background(concurrency=3, attempts=1)
    async def crawl(deeper: bool) -> int:
        if not deeper:
            return 1
        await all_in.wait()
        return 1 + await (relay() if through_another_task else crawl(False)).result()

    @background
    async def relay() -> int:
        return await crawl(False).result()

    @background
    async def bystander() -> int:
        return await crawl(False).result()

    jobs = [await crawl(True) for _ in range(3)] + [await bystander()]
    *results, beside = await asyncio.gather(*(job.result() for job in jobs), return_exceptions=True)
    assert (results.count(2), beside) == (2, 1)
    dead = await supervisor.jobs(state="dead")
    assert any("would wait for ever" in job.error and "concurrency=3" in job.error for job in dead)


async def test_waiters_are_left_alone_while_a_place_may_come_free(supervisor):
    gate = Gate()

    @background(concurrency=2)
    async def work(role: str) -> str:
        if role == "waits outside the limit":
            await gate.task().result()
        return await work("child").result() if role == "waits behind the limit" else role

    outside = await work("waits outside the limit")
    await gate.holds(1)
    behind = await work("waits behind the limit")

    async def has_child():
        return len(await supervisor.jobs(task=work.name)) == 3

    await until(has_child)
    await supervisor.engine.gridlock.clear()
    gate.open()
    assert (await outside.result(), await behind.result()) == ("waits outside the limit", "child")


async def test_a_job_takes_its_slot_back_before_it_goes_on(url, start):
    gate, (record, _), resumed = Gate(), recorder(), []

    @background
    async def parent():
        child = record.using(detached=True)()
        gate.task.using(detached=True)()
        await child.result()
        resumed.append(list(gate.inside))

    await start(url, concurrency=1)
    job = parent()
    await gate.holds(1)
    gate.open()
    await job.result()
    assert resumed == [[]]


async def test_a_wait_that_outlives_its_attempt_takes_no_slot(start):
    gate, (record, _), strays = Gate(queue="other"), recorder(), []

    @background(backoff=0)
    async def parent():
        if not strays:
            strays.append(asyncio.create_task(gate.task.using(detached=True)().result()))
            await gate.holds(1)
            raise KeyError
        gate.open()
        await strays[0]

    await start(concurrency=1)
    await parent().result(10)
    assert await record("a slot is free").result(10) == "a slot is free"


async def test_wait_idle_inside_a_job_is_refused(in_memory):
    @background(attempts=1)
    async def wait():
        await in_memory.wait_idle()

    job = wait()
    await in_memory.wait_idle()
    assert await state(job) == "dead"
    assert "would wait for that job" in (await job.info()).error
