"""Code that was written for FastAPI's and Starlette's `BackgroundTasks`."""

from functools import partial

import pytest
from fastapi import BackgroundTasks, FastAPI, HTTPException, WebSocket
from fastapi.responses import Response, StreamingResponse
from fastapi.testclient import TestClient
from starlette.background import BackgroundTask

from bgtasks import BackgroundMiddleware, Supervisor, background
from bgtasks.integrations.fastapi import durable_tasks


@pytest.fixture(params=["async def", "def"])
def notify(request):
    async def on_loop(user: str): ...

    def in_thread(user: str): ...

    return background(on_loop if request.param == "async def" else in_thread)


def make_app(*dependencies, **settings):
    app = FastAPI(dependencies=dependencies)
    app.add_middleware(BackgroundMiddleware, supervisor=Supervisor(**settings))
    return app


def users(jobs):
    return [job.arguments["user"] for job in jobs.enqueued()]


def test_add_task_and_background_task_make_jobs_with_no_dependency(background_jobs, notify):
    app = make_app()

    @app.post("/fastapi")
    def added(tasks: BackgroundTasks):
        tasks.add_task(notify, "a")

    @app.post("/starlette")
    def attached():
        return Response(background=BackgroundTask(notify, user="b"))

    with TestClient(app) as client:
        client.post("/fastapi")
        client.post("/starlette")
    assert users(background_jobs) == ["a", "b"]


def test_the_dependency_stores_tasks_before_the_response_and_leaves_the_rest(
    background_jobs, notify
):
    app, events = make_app(durable_tasks), []

    @app.post("/")
    def route(tasks: BackgroundTasks):
        def body():
            events.append(users(background_jobs))
            tasks.add_task(notify, "late")
            yield b""

        tasks.add_task(events.append, "plain")
        tasks.add_task(notify, "a")
        tasks.add_task(notify.using(tag="t"), user="b")
        tasks.add_task(partial(notify, "c"))
        return StreamingResponse(body())

    TestClient(app).post("/")
    assert events == [["a", "b", "c"], "plain"]
    assert users(background_jobs) == ["a", "b", "c", "late"]


def test_with_the_dependency_jobs_that_cannot_be_stored_give_503(background_jobs, notify):
    app = make_app(durable_tasks, max_depth=1)

    @app.post("/")
    async def route(tasks: BackgroundTasks):
        tasks.add_task(notify, "a")

    with TestClient(app) as client:
        assert [client.post("/").status_code for _ in range(2)] == [200, 503]
    assert users(background_jobs) == ["a"]


@pytest.mark.parametrize("raises", [True, False])
def test_with_the_dependency_a_failed_request_makes_no_job(background_jobs, notify, raises):
    app = make_app(durable_tasks)

    @app.post("/")
    async def route(tasks: BackgroundTasks):
        tasks.add_task(notify, "a")
        if raises:
            raise HTTPException(409)
        return Response(status_code=409)

    assert TestClient(app).post("/").status_code == 409
    assert users(background_jobs) == []


def test_the_dependency_leaves_other_routes_as_they_are(background_jobs):
    def build(*dependencies):
        app = make_app(*dependencies)

        @app.get("/plain")
        def plain():
            return "plain"

        @app.post("/later")
        @background
        def later(): ...

        @app.websocket("/socket")
        async def socket(websocket: WebSocket):
            await websocket.accept()
            await websocket.send_text("open")
            await websocket.close()

        return app

    app = build(durable_tasks)
    assert app.openapi() == build().openapi()
    with TestClient(app) as client:
        assert client.get("/plain").json() == "plain"
        assert client.post("/later").status_code == 202
        with client.websocket_connect("/socket") as socket:
            assert socket.receive_text() == "open"
    assert len(background_jobs.enqueued()) == 1
