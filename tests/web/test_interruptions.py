"""Disconnects, cancellations and broken streams."""

import asyncio
from contextlib import suppress

import pytest
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from tests.web.harness import Visit, serving, states


async def endless():
    yield "first"
    await asyncio.Event().wait()


@pytest.fixture
def stream(app, note):
    @app.post("/")
    async def route():
        note()
        return StreamingResponse(endless())

    return app


async def test_a_disconnect_releases_held_jobs(stream, install, supervisor):
    async with serving(site := install(stream)):
        visit = Visit(site)
        await visit.began.wait()
        assert [job.state for job in await supervisor.jobs()] == ["queued"]
        visit.gone.set()
        await visit.task
        assert await states(supervisor) == ["succeeded"]


@pytest.mark.parametrize("path", ["/", "/plain"])
@pytest.mark.parametrize("at", ["http.response.start", "http.response.body"])
async def test_a_send_that_raises_releases_held_jobs(stream, install, supervisor, note, path, at):
    @stream.post("/plain")
    async def plain():
        note()

    async def hang_up(message):
        if message["type"] == at:
            raise ConnectionResetError

    async with serving(site := install(stream)):
        with pytest.raises((ClientDisconnect, ConnectionResetError)):
            await Visit(site, path, spec="2.4", on_send=hang_up).task
        assert await states(supervisor) == ["succeeded"]


@pytest.mark.parametrize("detached", [0, 1])
async def test_a_disconnect_during_the_commit_loses_nothing(
    app, install, supervisor, note, detached
):
    @app.post("/")
    async def route():
        for _ in range(detached):
            note.using(detached=True)()
        note()
        return StreamingResponse(endless())

    async with serving(site := install(app)):
        visit = Visit(site)
        visit.gone.set()
        await visit.task
        assert visit.messages == []
        assert await states(supervisor) == ["succeeded"] * (1 + detached)


async def test_a_cancellation_at_any_await_drops_all_or_runs_all(app, install, supervisor, note):
    @app.post("/")
    async def route():
        note()
        await asyncio.sleep(0)
        note()
        return StreamingResponse(endless())

    async with serving(site := install(app)):
        counts = [0]
        for turns in range(12):
            visit = Visit(site)
            for _ in range(turns):
                await asyncio.sleep(0)
            visit.task.cancel()
            with suppress(asyncio.CancelledError):
                await visit.task
            found = await states(supervisor)
            assert set(found) <= {"succeeded"}
            assert len(found) - counts[-1] in (0, 2)
            counts.append(len(found))
    assert counts[2] == 0
    assert counts[-1] == counts[-2] + 2


async def test_a_stream_that_breaks_makes_held_jobs_dead(app, install, supervisor, note):
    async def broken():
        yield "first"
        raise ValueError("no more rows")

    @app.post("/")
    async def route():
        note()
        return StreamingResponse(broken())

    async with serving(site := install(app)):
        with pytest.raises(ValueError, match="no more rows"):
            await Visit(site).task
        assert await states(supervisor) == ["dead"]
        assert (await supervisor.jobs())[0].error == "ValueError: no more rows"
