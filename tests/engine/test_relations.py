"""Jobs that merge with, replace or wait for other jobs."""

import asyncio

import httpx
import pytest

from bgtasks import (
    Abort,
    BackgroundMiddleware,
    Conflict,
    JobFailed,
    Supervisor,
    background,
    batch,
)
from tests.engine.helpers import Gate, call_on, reaches, recorder, settle, state


def fragile(**options):
    """A task that dies until its list is emptied."""
    broken = [True]

    @background(name="fragile", **options)
    async def run():
        if broken:
            raise Abort("broken")

    return run, broken


async def test_many_callers_of_one_key_make_one_job(shared_url, start):
    gate = Gate(unique="key")
    both = [await start(shared_url), await start(shared_url)]
    jobs = await asyncio.gather(*(call_on(both[n % 2], gate.task, n) for n in range(50)))
    gate.open()
    assert {await job.result() for job in jobs} == set(gate.entered)
    assert len(gate.entered) == len(await both[0].jobs()) == 1


async def test_unique_true_goes_by_the_arguments_and_the_task(supervisor):
    (one, seen), (other, seen_by_other) = recorder(unique=True), recorder("other", unique=True)
    async with batch():
        one("a"), one(value="a"), one("b"), other("a")
    await supervisor.wait_idle()
    assert (seen, seen_by_other) == (["a", "b"], ["a"])


async def test_a_key_is_free_after_death_cancellation_and_success(supervisor):
    task, broken = fragile(unique=True)
    dead = task()
    await reaches(dead, "dead")
    holder = await task.using(delay=60)()
    with pytest.raises(Conflict, match="unique key"):
        await dead.retry()
    assert await holder.cancel()
    broken.clear()
    await task().result()
    await task().result()
    assert len(await supervisor.jobs()) == 4


async def test_unique_for_allows_one_job_in_each_window(supervisor, clock):
    record, seen = recorder(unique="key", unique_for=60)
    for n in range(4):
        record(n)
        await settle(supervisor, clock, 31)
    assert seen == [0, 2]


async def test_debounce_runs_the_last_call_after_a_quiet_time(supervisor, clock):
    record, seen = recorder(unique="key", debounce=10)
    for n in range(3):
        job = record(n)
        await settle(supervisor, clock, 6)
    assert seen == []
    await settle(supervisor, clock, 5)
    assert (seen, await job.result()) == ([2], 2)


async def test_debounce_queues_one_successor_behind_a_running_job(supervisor, clock):
    gate = Gate(unique="key", debounce=1)
    await gate.task(0)
    clock.advance(2)
    await gate.holds(1)
    await gate.task(1), await gate.task(2)
    clock.advance(2)
    gate.open()
    await supervisor.wait_idle()
    assert gate.entered == [0, 2]


async def test_after_waits_for_every_parent(supervisor):
    gate, (record, seen) = Gate(), recorder()
    quick = record("quick")
    child = record.using(after=[quick, gate.task().id])("child")
    await quick.result()
    assert await state(child) == "scheduled"
    gate.open()
    await child.result()
    assert seen == ["quick", "child"]


async def test_after_a_dead_job_waits_for_its_retry(supervisor):
    (task, broken), (record, _) = fragile(), recorder()
    parent = task()
    child = record.using(after=parent)("child")
    await supervisor.wait_idle()
    assert (await state(parent), await state(child)) == ("dead", "scheduled")
    broken.clear()
    await parent.retry()
    assert await child.result() == "child"


async def test_after_a_cancelled_or_missing_job_never_runs(supervisor):
    record, seen = recorder()
    parent = record.using(delay=60)()
    child = await record.using(after=parent)()
    await parent.cancel()
    assert await state(child) == "cancelled"
    with pytest.raises(JobFailed, match=r"is dead.*does not exist"):
        await record.using(after="0" * 24)().result()
    assert seen == []


async def test_a_detached_job_cannot_follow_one_that_may_be_dropped(in_memory):
    record, _ = recorder()
    async with batch():
        with pytest.raises(ValueError, match="Detach both"):
            record.using(after=record(), detached=True)()


async def test_a_unique_job_never_waits_for_itself(url):
    record, seen = recorder(unique="key")
    jobs = []

    async def app(scope, receive, send):
        jobs.append(record("held"))
        await send({"type": "http.response.start", "status": 200})
        jobs.append(await record.using(after=jobs[0])("stored at once"))
        await send({"type": "http.response.body"})

    async with Supervisor(url) as supervisor:
        transport = httpx.ASGITransport(BackgroundMiddleware(app, supervisor=supervisor))
        async with httpx.AsyncClient(transport=transport) as client:
            await client.get("http://app/")
        await supervisor.wait_idle()
        assert [await state(job) for job in jobs] == ["succeeded"] * 2
    assert len(seen) == 1
