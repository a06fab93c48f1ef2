"""The middleware among other middleware, in mounted apps, and with no lifespan."""

import asyncio

import pytest
from fastapi import Depends, FastAPI, Response
from starlette.testclient import TestClient

from bgtasks import BackgroundMiddleware, Supervisor, background
from tests.web.harness import Visit, client_of, serving, states


async def pass_through(request, call_next):
    return await call_next(request)


@pytest.fixture(params=["inside", "outside"])
def beside_base_middleware(request, app, supervisor):
    if request.param == "inside":
        app.middleware("http")(pass_through)
    app.add_middleware(BackgroundMiddleware, supervisor=supervisor)
    if request.param == "outside":
        app.middleware("http")(pass_through)
    return app


def answer_with_status(app, note):
    @app.post("/{status}")
    async def route(status: int):
        note(str(status))
        return Response(status_code=status)


async def test_base_middleware_does_not_wait_for_jobs(beside_base_middleware, supervisor):
    app, finish = beside_base_middleware, asyncio.Event()

    @background
    async def slow():
        await finish.wait()

    @app.post("/")
    async def route():
        slow()

    async with serving(app):
        await Visit(app).task
        await Visit(app).task
        finish.set()
        assert await states(supervisor) == ["succeeded"] * 2


async def test_base_middleware_keeps_each_fate(beside_base_middleware, supervisor, note, ran):
    app = beside_base_middleware

    async def transaction(fail: bool = False):
        yield
        await asyncio.sleep(0.02)
        if fail:
            raise OSError("commit failed")
        ran.append("commit")

    app.router.dependencies.append(Depends(transaction))
    answer_with_status(app, note)
    async with serving(app) as client:
        await client.post("/200")
        await supervisor.wait_idle()
        assert ran == ["commit", "200"]
        await client.post("/400")
        await client.post("/200?fail=1")
        assert await states(supervisor) == ["succeeded", "dead"]


@pytest.mark.parametrize("named", [True, False])
async def test_parent_and_mounted_app_run_each_job_once(app, install, supervisor, note, ran, named):
    child = FastAPI()
    answer_with_status(child, note)
    app.mount("/child", install(child, supervisor=supervisor if named else None))
    async with serving(install(app)) as client:
        await client.post("/child/200")
        await client.post("/child/400")
        assert await states(supervisor) == ["succeeded"]
        assert (await client.get("/child/bgtasks/health")).json()["workers"] == 1
    assert ran == ["200"]


async def test_a_mounted_app_can_have_its_own_supervisor(app, install, supervisor, note):
    child = FastAPI()
    answer_with_status(child, note)
    async with Supervisor("memory://") as own:
        app.mount("/child", install(child, supervisor=own))
        async with serving(install(app)) as client:
            await client.post("/child/200")
            assert (await states(own), await states(supervisor)) == (["succeeded"], [])


async def test_a_retried_scope_gets_a_new_outbox(app, install, supervisor, note):
    answer_with_status(app, note)
    site = install(app)

    async def twice(scope, receive, send):
        await site(scope, receive, send)
        await site(scope, receive, send)

    async with serving(site):
        await Visit(twice, "/400").task
        assert await states(supervisor) == []


async def test_an_app_that_never_responds_drops_its_jobs(supervisor, note, caplog):
    async def silent(scope, receive, send):
        if scope["type"] == "http":
            note()

    async with serving(site := BackgroundMiddleware(silent, supervisor=supervisor)):
        await Visit(site).task
        assert await states(supervisor) == []
    assert "sent no response" in caplog.text


async def test_early_hints_do_not_begin_the_response(supervisor, note):
    async def hinting(scope, receive, send):
        if scope["type"] == "http":
            note()
            await send({"type": "http.response.early_hint", "links": []})
            await Response(status_code=404)(scope, receive, send)

    async with serving(site := BackgroundMiddleware(hinting, supervisor=supervisor)):
        await Visit(site).task
        assert await states(supervisor) == []


@pytest.mark.parametrize("mounted", [False, True])
def test_with_no_lifespan_the_first_request_starts_it(app, install, supervisor, note, ran, mounted):
    answer_with_status(app, note)
    site = install(app)
    if mounted:
        site, child = FastAPI(), site
        site.mount("", child)

    async def visit():
        async with client_of(site) as client:
            await asyncio.gather(*(client.post(path) for path in ("/200", "/400", "/201")))
        await supervisor.wait_idle()

    asyncio.run(visit())
    asyncio.run(visit())
    assert sorted(ran) == ["200", "200", "201", "201"]


def test_a_test_client_without_with_runs_jobs(app, install, supervisor, note, ran):
    answer_with_status(app, note)
    client = TestClient(install(app))
    client.post("/200")
    client.post("/201")
    asyncio.run(supervisor.wait_idle())
    assert ran == ["200", "201"]
    with client:
        assert client.get("/bgtasks/health").json()["workers"] == 1
