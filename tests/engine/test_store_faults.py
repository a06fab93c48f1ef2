"""Stores that refuse, restart, fill up, lose replies or disagree about the time."""

import asyncio
import time
from contextlib import suppress

import pytest
import redis

from bgtasks import StoreUnavailable, Supervisor, background, batch, current_job
from bgtasks.clock import Clock
from bgtasks.engine import housekeeping, writer
from bgtasks.stores.lease import LEASE
from tests.engine.helpers import Gate, call_on, logged, reaches, recorder, state, until
from tests.support.proxy import Proxy
from tests.support.servers import PgBouncer, PostgresServer, RedisServer


@pytest.fixture(params=["redis", "postgres"])
def server_url(request):
    return request.getfixturevalue(f"{request.param}_server").fresh_url()


@pytest.fixture
def proxy(server_url):
    with Proxy(server_url) as proxy:
        yield proxy


@pytest.fixture(params=[RedisServer, PostgresServer])
def own_server(request):
    with request.param() as server:
        yield server


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(writer, "TIMEOUT", 0.1)


def refuse(supervisor, monkeypatch, error_for):
    """Make the store raise what `error_for` gives for a commit, if it gives anything."""
    store = supervisor.engine.store
    commit = store.commit

    async def fussy(work):
        if error := error_for(work):
            raise error
        return await commit(work)

    monkeypatch.setattr(store, "commit", fussy)


async def health_is_down(supervisor, expected=True):
    async def so():
        return ((await supervisor.health())["status"] == "down") == expected

    await until(so)


async def test_a_caller_cancelled_at_any_await_writes_all_or_nothing(supervisor):
    record, seen = recorder()

    async def call(n):
        async with batch():
            job = await record(n)
            await asyncio.sleep(0)
            record(n)
        await job.result()
        await supervisor.jobs()
        await supervisor.cancel(tag="none")

    for n in range(60):
        caller = asyncio.create_task(call(n))
        for _ in range(n):
            await asyncio.sleep(0 if n < 40 else 0.00001)
        caller.cancel()
        with suppress(asyncio.CancelledError):
            await caller
    await supervisor.wait_idle()
    assert [seen.count(n) for n in range(60)] == [0, 0] + [2] * 58


async def test_one_bad_job_fails_only_its_own_outbox(supervisor, monkeypatch, caplog):
    (record, seen), (bad, _) = recorder(), recorder("bad")
    refuse(
        supervisor,
        monkeypatch,
        lambda work: any(job.task == "bad" for job in work.insert) and ValueError("unfit"),
    )

    async def pair(task, value):
        async with batch():
            task(value), record(value)

    bad("nobody waits")
    errors = await asyncio.gather(
        pair(record, 1), pair(bad, 2), pair(record, 3), return_exceptions=True
    )
    await supervisor.wait_idle()
    assert [type(error) for error in errors] == [type(None), StoreUnavailable, type(None)]
    assert seen == [1, 1, 3, 3]
    assert len(logged(caplog, "will not take")) == 2


async def test_one_odd_failure_costs_no_job(in_memory, monkeypatch):
    record, _ = recorder()
    errors = [ValueError("just once")]
    refuse(in_memory, monkeypatch, lambda work: work.insert and errors and errors.pop())
    assert await record("kept").result() == "kept"


async def test_a_store_that_refuses_new_jobs_still_drains(url, start, monkeypatch, impatient):
    (record, seen), full = recorder(), [True]

    @background
    async def stepwise(n: int):
        seen.append(await current_job().step("only", lambda: n))

    @background
    async def parent():
        record.using(after=record.using(detached=True)("detached"))("after it")

    supervisor = await start(url, concurrency=1)
    await supervisor.pause()
    *_, last = await parent(), *[await stepwise(n) for n in range(3)]
    refuse(supervisor, monkeypatch, lambda work: full and work.insert and StoreUnavailable("full"))
    record("nobody waits")
    with pytest.raises(StoreUnavailable, match="full"):
        await record("withdrawn")
    await supervisor.resume()
    await last.result()
    assert (seen, (await supervisor.health())["status"]) == ([0, 1, 2], "down")
    assert await supervisor.delete(state="succeeded") == 3
    full.clear()
    await health_is_down(supervisor, False)
    await supervisor.wait_idle()
    assert seen[3:] == ["nobody waits", "detached", "after it"]


async def test_a_full_redis_makes_room_by_running_and_pruning_its_jobs(start, impatient):
    record, seen = recorder(keep_count=0)
    with RedisServer() as server, redis.Redis(port=server.port, host="127.0.0.1") as admin:
        async with Supervisor(server.url) as supervisor:
            await supervisor.pause()
            async with batch():
                for _ in range(40):
                    record("x" * 100_000)
            admin.config_set("maxmemory", admin.info("memory")["used_memory"] // 2)
            record("waits for room")
            await health_is_down(supervisor)
            await supervisor.resume()
            await until(lambda: "waits for room" in seen)
    assert len(seen) == 41


async def test_an_outage_while_steps_are_read_uses_no_attempt(in_memory, monkeypatch):
    store, outages = in_memory.engine.store, [StoreUnavailable("away")]
    read = store.steps

    async def unsteady(id):
        if outages:
            raise outages.pop()
        return await read(id)

    @background(attempts=2, backoff=0)
    async def second_time():
        first = await current_job().step("first", lambda: current_job().attempt)
        return {2: first}[current_job().attempt]

    monkeypatch.setattr(store, "steps", unsteady)
    assert (await second_time().result(), outages) == (1, [])


async def test_closing_says_which_jobs_could_not_be_stored(monkeypatch, impatient):
    record, _ = recorder()
    with pytest.raises(StoreUnavailable, match=r"1 job\(s\) of record not stored"):
        async with Supervisor("memory://") as supervisor:
            refuse(supervisor, monkeypatch, lambda work: StoreUnavailable("away"))
            record()


async def test_a_lost_reply_makes_no_second_job_and_loses_no_claim(proxy, start, monkeypatch):
    monkeypatch.setattr(housekeeping, "INTERVAL", 3600)  # No chore may come to the rescue.
    record, seen = recorder()
    supervisor = await start(proxy.url)
    await record("first").result()
    proxy.swallow_next_reply(containing=b"needle")
    job = await record("needle")
    assert proxy.swallowed.is_set()
    await supervisor.wait_idle()
    info = await job.info()
    assert (seen, info.attempt, info.crashes) == (["first", "needle"], 1, 0)
    assert len(await supervisor.jobs()) == 2


async def test_work_resumes_after_two_restarts(own_server, impatient, caplog):
    gate, (record, seen) = Gate(), recorder()
    async with Supervisor(own_server.url) as supervisor:
        running = gate.task("kept")
        await gate.holds(1)
        await asyncio.to_thread(own_server.stop)
        await health_is_down(supervisor)
        gate.open()
        record("nobody waits")
        with pytest.raises(StoreUnavailable):
            await record("withdrawn")
        await asyncio.to_thread(own_server.start)
        await asyncio.to_thread(own_server.restart)
        assert await running.result() == "kept"
        await health_is_down(supervisor, False)
        async with Supervisor(own_server.url, run_jobs=False) as script:
            await (await call_on(script, record, "from afar")).result()
    assert (gate.entered, seen) == (["kept"], ["nobody waits", "from afar"])
    assert 1 <= len(logged(caplog, "Cannot write")) <= 2


async def test_a_cut_off_worker_stops_before_another_takes_its_job(server_url, proxy, caplog):
    events, (record, _) = [], recorder(queue="near")

    @background
    async def exclusive():
        events.append("start")
        try:
            await asyncio.sleep(100 if len(events) == 1 else 0)
        finally:
            events.append("stop")

    async with Supervisor(proxy.url) as cut_off:
        id = exclusive().id
        await until(lambda: events)
        async with Supervisor(server_url, queues=["default"]) as heir:
            proxy.black_hole()
            info = await reaches(heir.job(id), "succeeded")
            assert events == ["start", "stop"] * 2
            assert (info.attempt, info.crashes) == (1, 1)
            proxy.heal()
            await health_is_down(cut_off, False)
            assert await (await call_on(cut_off, record, "back")).result() == "back"
            assert await heir.job(id).info() == info


@pytest.mark.parametrize("skew", [-3600, 3600])
async def test_a_skewed_clock_follows_the_servers(server_url, start, skew):
    class Skewed(Clock):
        def now(self):
            return super().now() + skew

    record, seen = recorder()
    right = await start(server_url, clock=Clock(), run_jobs=False)
    await start(server_url, clock=Skewed())
    later = await call_on(right, record.using(delay=600), "later")
    info = await reaches(await call_on(right, record.using(delay=0.05), "soon"), "succeeded")
    assert abs(info.finished_at.timestamp() - time.time()) < LEASE
    assert (seen, await state(later)) == (["soon"], "scheduled")


async def test_everything_works_through_pgbouncer(postgres_server):
    (record, seen), (ticker, ticks), gate = recorder(), recorder("ticker"), Gate()
    with PgBouncer(postgres_server) as bouncer:
        url = bouncer.fresh_url()
        async with Supervisor(url), Supervisor(url, run_jobs=False) as web:
            await asyncio.gather(*(call_on(web, record, n) for n in range(50)))
            await web.wait_idle()
            running = await call_on(web, gate.task)
            await gate.holds(1)
            await running.cancel()
            await reaches(running, "cancelled")
            await web.schedules.upsert("s", ticker, every=0.05)
            await until(lambda: ticks)
    assert sorted(seen) == list(range(50))
