"""The PostgreSQL store when its server, or the way to it, fails."""

import asyncio
import threading
from unittest.mock import AsyncMock

import asyncpg
import pytest

from bgtasks.errors import StoreUnavailable
from bgtasks.stores.contract import TIMEOUT
from bgtasks.stores.rows import Commit, Outcome, Status
from tests.stores.driver import NOW, job
from tests.support.proxy import Proxy
from tests.support.servers import PostgresServer


@pytest.fixture
def url(postgres_server):
    return postgres_server.fresh_url()


async def happens(event):
    return await asyncio.to_thread(event.wait, 30)


async def recovered(judge):
    while not (jobs := await judge.store.recover(NOW, 3)):
        await asyncio.sleep(0.05)
    return jobs


async def test_jobs_and_wake_ups_outlast_two_restarts(join):
    with PostgresServer() as server:
        listener, writer = await join(server.url), await join(server.url, runs_jobs=False)
        await writer.commit(insert=[job("a")], durable=True)
        assert await happens(listener.bell.rung)
        for stop in (server.kill, server.stop):
            await asyncio.to_thread(stop)
            with pytest.raises(StoreUnavailable):
                await writer.insert(job("lost"))
            listener.bell.rung.clear()
            await asyncio.to_thread(server.start)
            assert await happens(listener.bell.rung)
        listener.bell.rung.clear()
        await writer.insert(job("b"))
        assert await happens(listener.bell.rung)
        assert await listener.claim() == ["a", "b"]


async def test_a_lost_reply_is_made_good_and_a_late_commit_refused(url, join):
    with Proxy(url) as proxy:
        worker = await join(proxy.url)
        proxy.swallow_next_reply(containing=b"the-job")
        with pytest.raises(StoreUnavailable):
            await worker.run(job("the-job"))
        await worker.insert(job("the-job"))
        assert await worker.store.owned() == [("the-job", "running", 1, 0)]
        with pytest.raises(StoreUnavailable, match="overtaken"):
            await worker.store.commit(Commit(1, NOW, insert=[job("late")]))
        assert await worker.statuses() == {"the-job": "running"}


async def test_a_worker_that_is_cut_off_loses_its_jobs_and_comes_back(url, join):
    judge = await join(url)
    with Proxy(url) as proxy:
        worker = await join(proxy.url)
        cut_off, reconnected = threading.Event(), threading.Event()
        worker.bell.cut_off, worker.bell.reconnected = cut_off.set, reconnected.set
        await worker.run(job("a"))
        proxy.black_hole()
        with pytest.raises(StoreUnavailable, match="did not answer"):
            await worker.commit()
        assert await recovered(judge) == 1
        assert cut_off.is_set()
        proxy.heal()
        assert await happens(reconnected)
        assert len((await judge.store.census()).workers) == 2
        late = await worker.commit(outcomes=[Outcome("a", 1, Status.SUCCEEDED, 1)])
        assert late.rejected == 1


async def test_a_late_request_to_recover_spares_leases_that_ended_since(url, join, monkeypatch):
    judge, worker = await join(url), await join(url)
    await worker.run(job("a"))
    sent_at = await judge.store.time()
    worker.presences[0].end()
    await asyncio.to_thread(worker.presences[0].thread.join)
    dsn, _, schema = url.partition("?schema=")
    db = await asyncpg.connect(dsn)
    await db.execute(f"UPDATE {schema}.workers SET expires_at = now()")
    await db.close()
    with monkeypatch.context() as patch:
        patch.setattr("bgtasks.stores.postgres.store.judging_time", AsyncMock(return_value=sent_at))
        assert await judge.store.recover(NOW, 3) == 0
    assert await recovered(judge) == 1


async def test_a_commit_registers_a_retired_worker_again(url, join):
    worker = await join(url)
    await worker.store.leave(NOW, lingering=False)
    assert (await worker.store.census()).workers == []
    await worker.hold(job("a"))
    assert (await worker.store.census()).workers == [worker.worker]


async def test_long_work_is_not_taken_for_an_outage(url, join):
    worker = await join(url)
    dsn, _, schema = url.partition("?schema=")
    db = await asyncpg.connect(dsn)
    await db.execute(f"""
        CREATE FUNCTION {schema}.dawdle() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_sleep({TIMEOUT * 1.3}); RETURN NULL; END';
        CREATE TRIGGER dawdle AFTER INSERT ON {schema}.jobs EXECUTE FUNCTION {schema}.dawdle();
    """)
    await db.close()
    await worker.insert(job("a"))
    assert await worker.statuses() == {"a": "ready"}
