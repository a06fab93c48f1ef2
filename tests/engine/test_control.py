"""Finding jobs, changing them in bulk, pausing queues, and health."""

import pytest

from bgtasks import Abort, Conflict, background, batch, selection
from tests.engine.helpers import Gate, call_on, recorder, state


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    monkeypatch.setattr(selection, "_PAGE", 2)


async def test_jobs_are_found_by_each_filter_newest_first(supervisor):
    (mail, _), (sync, _) = recorder("app.mail"), recorder("app.sync", queue="slow", delay=60)
    a, b, c = mail.using(tag="user 1")(), sync.using(tag="user 1")(), mail()
    await supervisor.wait_idle()
    for filters, expected in [
        ({}, [c, b, a]),
        ({"limit": 2}, [c, b]),
        ({"before": b.id}, [a]),
        ({"before": f" {b.id.upper()} "}, [a]),
        ({"tag": "user 1"}, [b, a]),
        ({"task": mail}, [c, a]),
        ({"task": "Sync"}, [b]),
        ({"queue": "slow"}, [b]),
        ({"state": " Succeeded", "tag": "user 1"}, [a]),
        ({"state": "failed"}, []),
    ]:
        assert [job.id for job in await supervisor.jobs(**filters)] == [job.id for job in expected]


async def test_a_mistaken_request_changes_nothing(in_memory):
    job = recorder(delay=60)[0]()
    with pytest.raises(ValueError, match="Say which jobs"):
        await in_memory.delete(tag=None)
    with pytest.raises(TypeError, match="Did you mean 'state'"):
        await in_memory.cancel(stat="queued")
    with pytest.raises(ValueError, match="Cannot retry scheduled"):
        await in_memory.retry(state="scheduled")
    with pytest.raises(TypeError, match=r"job\.id"):
        in_memory.job(job)
    with pytest.raises(Conflict, match="is scheduled"):
        await job.retry()
    assert await state(job) == "scheduled"


async def test_bulk_retry_takes_dead_jobs_and_leaves_cancelled_ones(supervisor):
    broken = [True]

    @background
    async def flaky():
        if broken:
            raise Abort("broken")

    for _ in range(5):
        flaky()
    await flaky.using(delay=60)().cancel()
    await supervisor.wait_idle()
    broken.clear()
    assert await supervisor.retry() == 5
    await supervisor.wait_idle()
    assert [job.state for job in await supervisor.jobs()] == ["cancelled", *["succeeded"] * 5]


async def test_a_chain_is_cancelled_and_retried_whole(supervisor):
    record, seen = recorder()
    job = record.using(delay=60)(0)
    for n in range(1, 5):
        job = record.using(after=job)(n)
    assert await supervisor.cancel(task=record) == 5
    assert await supervisor.retry(state="cancelled") == 5
    await supervisor.wait_idle()
    assert seen == [0, 1, 2, 3, 4]


async def test_delete_spares_running_jobs_and_cancel_stops_them(url, start):
    gate = Gate()
    supervisor = await start(url, concurrency=1)
    async with batch():
        running, *_ = [gate.task.using(tag="chat")() for _ in range(4)]
    await gate.holds(1)
    assert await supervisor.delete(tag="chat") == 3
    assert await supervisor.cancel(tag="chat") == 1
    await supervisor.wait_idle()
    assert [(job.id, job.state) for job in await supervisor.jobs()] == [(running.id, "cancelled")]


async def test_a_pause_holds_for_every_supervisor(shared_url, start):
    record, seen = recorder(queue="mail")
    worker, other = await start(shared_url), await start(shared_url, run_jobs=False)
    await other.pause("mail")
    job = await call_on(worker, record, "held back")
    await call_on(worker, record.using(queue="default"), "runs")
    await worker.wait_idle()
    assert seen == ["runs"]
    await other.resume("mail")
    assert await job.result() == "held back"


async def test_health_counts_jobs_by_queue(url, start, clock):
    gate = Gate()
    supervisor = await start(url, concurrency=1)
    await supervisor.pause("mail")
    async with batch():
        orphan = gate.task.using(after="missing", queue="other")()
        gate.task(), gate.task(), gate.task.using(queue="mail")(), gate.task.using(delay=60)()
    await gate.holds(1)
    async for _ in orphan.watch():
        pass
    clock.advance(2)
    nothing = {"depth": 0, "running": 0, "scheduled": 0, "dead": 0, "paused": False}
    health = await supervisor.health()
    # The tests' servers are not set up to survive a power loss, and health says so.
    assert health.pop("status") == ("degraded" if health.pop("reasons", None) else "ok")
    assert health == {
        "depth": 2,
        "running": 1,
        "scheduled": 1,
        "dead": 1,
        "unknown": 0,
        "oldest_queued_seconds": 2,
        "workers": 1,
        "queues": {
            "default": {**nothing, "depth": 1, "running": 1, "scheduled": 1},
            "mail": {**nothing, "depth": 1, "paused": True},
            "other": {**nothing, "dead": 1},
        },
    }


async def test_wait_idle_waits_for_other_workers_and_for_jobs_of_jobs(shared_url, start):
    seen = []

    @background
    async def count_down(n: int):
        seen.append(n)
        if n:
            count_down(n - 1)

    await start(shared_url)
    script = await start(shared_url, run_jobs=False)
    await call_on(script, count_down, 5)
    await script.wait_idle()
    assert seen == [5, 4, 3, 2, 1, 0]
