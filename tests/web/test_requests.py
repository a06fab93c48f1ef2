"""A request's jobs are stored before its response, share its fate, and start after it."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest
from fastapi import BackgroundTasks, Depends, HTTPException, Response, WebSocket
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.testclient import TestClient

from bgtasks import JobInfo, Supervisor, background, batch
from tests.web.harness import Visit, serving, states


async def test_jobs_are_committed_when_the_response_begins(app, install, note, ran, tmp_path):
    supervisor, seen = Supervisor(f"sqlite:///{tmp_path}/jobs.db"), []

    @app.post("/")
    async def route():
        note("one")
        await note("two")
        note.using(detached=True, delay=60)("three")

    async def count_jobs(message):
        with closing(sqlite3.connect(tmp_path / "jobs.db")) as other:
            seen.append((other.execute("SELECT count(*) FROM jobs").fetchone()[0], len(ran)))

    async with serving(site := install(app, supervisor=supervisor)):
        await Visit(site, on_send=count_jobs).task
        await supervisor.wait_idle()
    assert seen == [(3, 0), (3, 0)]
    assert ran == ["one", "two"]


async def test_a_def_route_and_its_thread_use_the_outbox(app, install, supervisor, note, ran):
    @app.post("/{status}")
    def route(status: int):
        note(str(status))
        return Response(status_code=status)

    async with serving(install(app)) as client:
        for status in (200, 302, 399, 400, 404, 500, 503):
            assert (await client.post(f"/{status}")).status_code == status
        await supervisor.wait_idle()
    assert ran == ["200", "302", "399"]


@pytest.mark.parametrize(("error", "status"), [(HTTPException(409), 409), (KeyError(), 500)])
async def test_a_failure_drops_all_but_detached_jobs(
    app, install, supervisor, note, ran, caplog, error, status
):
    @app.post("/")
    async def route():
        note("dropped")
        note.using(detached=True)("kept")
        raise error

    async with serving(install(app)) as client:
        assert (await client.post("/")).status_code == status
        assert await states(supervisor) == ["succeeded"]
    assert ran == ["kept"]
    [warning] = caplog.messages
    assert "note" in warning
    assert "detached=True" in warning


async def test_a_commit_that_fails_before_the_response_drops_jobs(app, install, supervisor, note):
    async def transaction():
        yield
        raise OSError("commit failed")

    @app.post("/", dependencies=[Depends(transaction, scope="function")])
    async def route():
        note()

    async with serving(install(app)) as client:
        assert (await client.post("/")).status_code == 500
        assert await states(supervisor) == []


async def test_jobs_are_held_until_dependencies_have_committed(app, install, note, ran, url):
    supervisor, may_commit = Supervisor(url, concurrency=1), asyncio.Event()

    async def transaction():
        yield
        await may_commit.wait()
        ran.append("commit")

    @app.post("/", dependencies=[Depends(transaction)])
    async def route():
        note("held")

    async with serving(site := install(app, supervisor=supervisor)):
        visit = Visit(site)
        await visit.answered.wait()
        assert await note("takes the only slot").result() == "takes the only slot"
        assert [job.state for job in await supervisor.jobs()] == ["succeeded", "queued"]
        assert (await supervisor.health())["status"] != "down"
        may_commit.set()
        await visit.task
        await supervisor.wait_idle()
    assert ran == ["takes the only slot", "commit", "held"]


@pytest.mark.parametrize("error", [OSError("commit failed"), HTTPException(409, "commit failed")])
async def test_a_failed_commit_makes_held_jobs_dead(app, install, supervisor, ran, error):
    @background
    async def mourn(info: JobInfo):
        ran.append("mourned")

    @background(on_dead=mourn)
    async def welcome():
        ran.append("welcomed")

    async def transaction():
        yield
        raise error

    @app.post("/", dependencies=[Depends(transaction)])
    async def route():
        return welcome().id

    async with serving(install(app)) as client:
        job = supervisor.job((await client.post("/")).json())
        assert await states(supervisor) == ["dead", "succeeded"]
        assert "commit failed" in (await job.info()).failures[0].traceback
        await job.retry()
        await job.result()
    assert ran == ["mourned", "welcomed"]


async def test_calls_after_the_response_began_start_at_once(app, install, supervisor, note, ran):
    async def leave():
        yield
        await note("exit").result()

    async def chunks():
        yield await note("stream").result()

    async def afterwards():
        await note("add_task").result()

    @app.post("/", dependencies=[Depends(leave)])
    async def route(tasks: BackgroundTasks):
        note("held")
        tasks.add_task(afterwards)
        return StreamingResponse(chunks())

    async with serving(install(app)) as client:
        assert (await client.post("/")).text == "stream"
        await supervisor.wait_idle()
    assert ran == ["stream", "add_task", "exit", "held"]


async def test_a_task_that_outlives_its_request_stores_at_once(app, install, note):
    ended, spawned = asyncio.Event(), []

    async def later():
        await ended.wait()
        return await note("late").result()

    @app.post("/")
    async def route():
        spawned.append(asyncio.create_task(later()))
        raise HTTPException(400)

    async with serving(install(app)) as client:
        await client.post("/")
        ended.set()
        assert await spawned[0] == "late"


async def test_waiting_for_a_job_detaches_only_that_job(app, install, supervisor, note):
    @app.post("/")
    async def route():
        note("dropped")
        return JSONResponse(await note("awaited").result(), 400)

    async with serving(install(app)) as client:
        assert (await client.post("/")).json() == "awaited"
        assert await states(supervisor) == ["succeeded"]


async def test_a_stream_can_wait_for_a_held_job(app, install, note):
    @app.post("/")
    async def route():
        job = note("held")
        return StreamingResponse(info.state async for info in job.watch())

    async with serving(install(app)) as client:
        assert (await client.post("/")).text.endswith("succeeded")


async def test_a_batch_joins_the_request(app, install, supervisor, note, ran):
    @app.post("/{status}")
    async def route(status: int):
        async with batch():
            note(str(status))
        with pytest.raises(KeyError), batch():
            note("abandoned")
            raise KeyError
        return Response(status_code=status)

    async with serving(install(app)) as client:
        await client.post("/200")
        await client.post("/400")
        await supervisor.wait_idle()
    assert ran == ["200"]


async def test_concurrent_requests_keep_their_jobs_apart(app, install, supervisor, note, ran):
    everyone = asyncio.Barrier(40)

    @app.post("/{number}")
    async def route(number: int):
        note(str(number))
        await everyone.wait()
        return Response(status_code=400 if number % 2 else 200)

    async with serving(install(app)) as client:
        await asyncio.gather(*(client.post(f"/{number}") for number in range(40)))
        await supervisor.wait_idle()
    assert sorted(map(int, ran)) == list(range(0, 40, 2))


def test_a_websocket_stores_at_once_and_keeps_jobs_when_it_fails(app, install, note):
    @app.websocket("/")
    async def route(socket: WebSocket):
        await socket.accept()
        await socket.send_text(await note("live").result())
        await note.using(delay=60)("later")
        raise KeyError

    with TestClient(install(app)) as client:
        with pytest.raises(KeyError), client.websocket_connect("/") as socket:
            assert socket.receive_text() == "live"
            socket.receive_text()
        assert client.get("/bgtasks/health").json()["scheduled"] == 1


async def test_a_hundred_blocked_def_jobs_leave_def_routes_free(app, install, supervisor):
    all_in, release = threading.Barrier(101), threading.Event()

    @background
    def block():
        all_in.wait(60)
        release.wait(60)

    @app.get("/")
    def route():
        return "free"

    async with serving(install(app)) as client:
        for _ in range(100):
            block()
        try:
            await asyncio.to_thread(all_in.wait, 60)
            assert (await client.get("/")).json() == "free"
            assert (await client.get("/bgtasks/health")).json()["running"] == 100
        finally:
            release.set()
        assert await states(supervisor) == ["succeeded"] * 100
