"""503 when the store cannot take a request's jobs, and 413 when they are too large."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from fastapi import Depends, Request
from fastapi.responses import PlainTextResponse, StreamingResponse

from bgtasks import Supervisor, background
from tests.web.harness import Visit, serving, states


@pytest.fixture
def ledger(app):
    """How each request's transaction ended."""
    ledger = []

    async def transaction():
        try:
            yield
        except BaseException:
            ledger.append("rollback")
            raise
        ledger.append("commit")

    app.router.dependencies.append(Depends(transaction))
    return ledger


@pytest.mark.parametrize("beside", ["nothing", "a handler", "BaseHTTPMiddleware"])
@pytest.mark.parametrize("shape", ["plain", "stream", "detached"])
async def test_a_full_store_gives_503_and_rolls_back(app, install, note, ledger, shape, beside):
    supervisor = Supervisor("memory://", max_depth=1, run_jobs=False)
    if beside == "a handler":
        app.add_exception_handler(Exception, lambda *_: PlainTextResponse("oops", 500))
    elif beside == "BaseHTTPMiddleware":
        app.middleware("http")(lambda request, call_next: call_next(request))

    @app.post("/")
    async def route():
        note.using(detached=shape == "detached")()
        return StreamingResponse(iter(["body"])) if shape == "stream" else "body"

    site = install(app, supervisor=supervisor)
    async with serving(site, raise_app_exceptions=True) as client:
        assert (await client.post("/")).status_code == 200
        refused = await client.post("/")
        assert len(await supervisor.jobs()) == 1
    assert refused.status_code == 503
    assert refused.headers["retry-after"] == "5"
    assert "could not be stored" in refused.json()["detail"]
    assert ledger == ["commit", "rollback"]


@pytest.mark.parametrize("install", ["added"], indirect=True)
async def test_another_programs_write_lock_refuses_only_requests_with_jobs(
    app, install, note, ran, ledger, tmp_path
):
    supervisor = Supervisor(f"sqlite:///{tmp_path}/jobs.db")

    @app.post("/")
    async def route(text: str = ""):
        if text:
            note(text)

    async with serving(install(app, supervisor=supervisor)) as client:
        with closing(sqlite3.connect(tmp_path / "jobs.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            waiting = asyncio.create_task(client.post("/?text=refused"))
            assert (await client.post("/")).status_code == 200
            async with asyncio.timeout(20):
                assert (await waiting).status_code == 503
            assert (await client.get("/bgtasks/health")).status_code == 503
        assert (await client.post("/?text=stored")).status_code == 200
        assert await states(supervisor) == ["succeeded"]
        assert (await client.get("/bgtasks/health")).status_code == 200
    assert ran == ["stored"]
    assert ledger == ["commit", "rollback", "commit"]


async def test_a_request_that_outlasts_the_supervisor_gets_503(app, install, note, ledger):
    called, closed = asyncio.Event(), asyncio.Event()

    @app.post("/")
    async def route():
        note()
        called.set()
        await closed.wait()

    async with serving(site := install(app)):
        visit = Visit(site)
        await called.wait()
    closed.set()
    with pytest.raises(RuntimeError, match="not open"):
        await visit.task
    assert [message.get("status") for message in visit.messages] == [503, None]
    assert ledger == ["rollback"]


@pytest.mark.parametrize("path", ["/call", "/route", "/chunked"])
async def test_a_job_past_max_payload_gives_413(app, install, note, ledger, path):
    supervisor = Supervisor("memory://", max_payload=2000)

    @app.post("/call")
    async def call(request: Request):
        note("small")
        note((await request.body()).decode())

    @app.post("/route")
    @app.post("/chunked")
    @background
    async def route(request: Request): ...

    async def chunks():
        for _ in range(30):
            yield b"x" * 100

    site = install(app, supervisor=supervisor)
    async with serving(site, raise_app_exceptions=True) as client:
        response = await client.post(path, content=chunks() if "chunked" in path else "x" * 3000)
        assert await states(supervisor) == []
    assert response.status_code == 413
    assert ledger == ["rollback"]
