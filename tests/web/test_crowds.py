"""Many requests at once share commits, and cost the garbage collector little."""

import asyncio
import gc
import weakref
from contextvars import copy_context

import pytest
from starlette.responses import Response

from bgtasks import BackgroundMiddleware, batch
from bgtasks.engine.outbox import current_outbox
from tests.engine.helpers import until
from tests.web.harness import Visit

CROWD = 32


@pytest.fixture
def site(supervisor, note):
    async def app(scope, receive, send):
        note()
        await Response()(scope, receive, send)

    return BackgroundMiddleware(app, supervisor=supervisor)


@pytest.fixture
def usual():
    thresholds = gc.get_threshold()
    yield thresholds
    gc.set_threshold(*thresholds)


async def visit(site, clients, times=1):
    async def client():
        for _ in range(times):
            await Visit(site).task

    await asyncio.gather(*(client() for _ in range(clients)))


async def test_a_crowds_releases_share_a_commit_with_its_next_jobs(supervisor, site, monkeypatch):
    store, commits = supervisor.engine.store, []
    commit = store.commit

    async def record(work):
        commits.append((len(work.hold), len(work.release)))
        return await commit(work)

    async with supervisor:
        await supervisor.wait_idle()
        monkeypatch.setattr(store, "commit", record)
        await visit(site, CROWD, times=4)
    assert commits.count((CROWD, CROWD)) == 3


async def test_the_collector_has_room_only_while_there_is_a_crowd(supervisor, site, usual):
    async with supervisor:
        await visit(site, 1, times=CROWD)
        assert gc.get_threshold() == usual
        await visit(site, CROWD)
        assert gc.get_threshold() == (20_001, *usual[1:])
        await until(lambda: gc.get_threshold() == usual)
        await visit(site, CROWD)
    assert gc.get_threshold() == usual


@pytest.mark.parametrize("own", [0, 701, 20_000, 50_000])
@pytest.mark.parametrize("set_during_a_crowd", [False, True])
async def test_a_threshold_of_the_users_is_kept(supervisor, site, usual, own, set_during_a_crowd):
    async with supervisor:
        if set_during_a_crowd:
            await visit(site, CROWD)
        gc.set_threshold(own)
        await visit(site, CROWD)
        assert gc.get_threshold()[0] == own
    assert gc.get_threshold()[0] == own


async def test_a_servers_keep_alive_timer_inherits_no_outbox(supervisor):
    seen = []

    async def app(scope, receive, send):
        await Response()(scope, receive, send)
        seen.append(current_outbox.get().engine)

    async def look(message):
        if message["type"] == "http.response.body":
            seen.append(current_outbox.get())

    async with supervisor:
        await Visit(BackgroundMiddleware(app, supervisor=supervisor), on_send=look).task
    assert seen == [None, supervisor.engine]


async def test_a_context_that_outlives_its_request_keeps_no_payload(supervisor, note):
    contexts, writes = [], []

    async def app(scope, receive, send):
        job = note()
        await Response()(scope, receive, send)
        contexts.append(copy_context())
        writes.append(weakref.ref(job._call.write))

    async with supervisor:
        await Visit(BackgroundMiddleware(app, supervisor=supervisor)).task
        await supervisor.wait_idle()
        assert contexts[0][current_outbox].engine is supervisor.engine
        assert writes[0]() is None


async def test_a_batch_around_the_response_is_still_one_batch(supervisor, note, ran):
    async def app(scope, receive, send):
        async with batch():
            await Response()(scope, receive, send)
            note()
            raise KeyError

    async with supervisor:
        with pytest.raises(KeyError):
            await Visit(BackgroundMiddleware(app, supervisor=supervisor)).task
        await supervisor.wait_idle()
    assert ran == []
