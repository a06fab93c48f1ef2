"""The supervisor's life around the app's startup and shutdown."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from fastapi import FastAPI

from bgtasks import BackgroundMiddleware, StoreError, Supervisor, background, current_job
from tests.web.harness import Lifespan, serving, states


async def failed_startup(site, error):
    """Servers heed the message and test clients the exception, so there must be both."""
    lifespan = Lifespan(site)
    message = await lifespan.ask("startup")
    with pytest.raises(error):
        await lifespan.task
    assert message["type"] == "lifespan.startup.failed"
    assert lifespan.sent.empty()
    return message["message"]


async def test_jobs_run_between_the_apps_startup_and_shutdown(install, ran):
    began = asyncio.Event()

    @background
    async def use_pool():
        began.set()
        await asyncio.sleep(0.05)
        ran.append((current_job().state["pool"], current_job().app is app))

    @asynccontextmanager
    async def lifespan(app):
        await use_pool()
        await asyncio.sleep(0.05)
        ran.append("started")
        yield {"pool": "open"}
        ran.append("stopped")

    app = FastAPI(lifespan=lifespan)
    async with serving(install(app)):
        await began.wait()
    assert ran == ["started", ("open", True), "stopped"]


async def test_a_call_in_shutdown_code_runs_after_the_restart(install, supervisor, note, ran):
    @asynccontextmanager
    async def lifespan(app):
        yield
        note()

    site = install(FastAPI(lifespan=lifespan))
    async with serving(site):
        pass
    assert ran == []
    async with serving(site):
        assert await states(supervisor) == ["succeeded"]


async def test_a_failing_startup_closes_the_store_and_runs_nothing(install, supervisor, note, ran):
    @asynccontextmanager
    async def lifespan(app):
        await note()
        raise OSError("no database")
        yield

    assert "no database" in await failed_startup(install(FastAPI(lifespan=lifespan)), OSError)
    assert ran == []
    async with supervisor:
        assert await states(supervisor) == ["succeeded"]


async def test_a_store_that_cannot_open_stops_the_startup(app, install, tmp_path):
    site = install(app, supervisor=Supervisor(f"sqlite:///{tmp_path}/missing/jobs.db"))
    assert "missing does not exist" in await failed_startup(site, StoreError)


async def test_a_url_in_place_of_a_supervisor_stops_the_startup(app, install):
    site = install(app, supervisor="memory://")
    assert "Supervisor(url)" in await failed_startup(site, TypeError)


@pytest.mark.parametrize(
    ("option", "advice"),
    [
        ("url", "write supervisor=Supervisor(url=...)"),
        ("concurrency", "write supervisor=Supervisor(concurrency=...)"),
        ("admin_tokn", "Did you mean 'admin_token'?"),
        ("colour", "It takes supervisor, prefix, admin_token, authorize."),
    ],
)
async def test_an_unknown_option_stops_the_startup(app, install, option, advice):
    assert advice in await failed_startup(install(app, **{option: "x"}), TypeError)


async def test_a_failing_shutdown_is_reported_and_closes_the_store(install, supervisor):
    @asynccontextmanager
    async def lifespan(app):
        yield
        raise OSError("cannot close")

    with pytest.raises(OSError, match="cannot close"):
        async with serving(install(FastAPI(lifespan=lifespan))):
            pass
    with pytest.raises(RuntimeError, match="not open"):
        await supervisor.jobs()


async def raises(scope, receive, send):
    raise ValueError("only HTTP")


async def returns(scope, receive, send):
    pass


async def knows_only_startup(scope, receive, send):
    await receive()
    await send({"type": "lifespan.startup.complete"})


@pytest.mark.parametrize("app", [raises, returns, knows_only_startup])
async def test_we_answer_for_an_app_without_a_whole_lifespan(app, supervisor, note):
    lifespan = Lifespan(BackgroundMiddleware(app, supervisor=supervisor))
    assert await lifespan.ask("startup") == {"type": "lifespan.startup.complete"}
    assert await note().result(30) == "job"
    assert await lifespan.ask("shutdown") == {"type": "lifespan.shutdown.complete"}
    await lifespan.task


async def test_a_supervisor_that_was_open_stays_open(app, install, supervisor, note):
    async with supervisor:
        async with serving(install(app)):
            pass
        assert await note().result() == "job"
