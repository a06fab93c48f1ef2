"""A user's test suite, run by a pytest of its own against one module-level app."""

import pytest

from tests.support.servers import HOST, free_port

APP = """
    import asyncio
    from contextlib import asynccontextmanager

    from fastapi import FastAPI
    from bgtasks import BackgroundMiddleware, Supervisor, background, current_job

    @asynccontextmanager
    async def lifespan(app):
        yield {"mailer": "ready"}

    supervisor = Supervisor(max_payload=1000, run_jobs=False)
    app = FastAPI(lifespan=lifespan)
    app.add_middleware(BackgroundMiddleware, supervisor=supervisor)
    sent, loops = [], []

    @background(unique=True)
    async def welcome(email: str):
        sent.append((email, current_job().state.get("mailer")))
        loops.append(asyncio.get_running_loop())

    @app.post("/signup")
    async def signup(email: str):
        loops.append(asyncio.get_running_loop())
        welcome(email)
"""

SUITE = """
    import asyncio

    import httpx
    import pytest
    from fastapi.testclient import TestClient
    from main import app, loops, sent, signup, supervisor, welcome

    @pytest.fixture(autouse=True, params=["first", "again"])
    def forget():
        sent.clear()
        loops.clear()

    @pytest.fixture
    def client():
        with TestClient(app) as client:
            yield client

    def sign_up(client, jobs):
        jobs.assert_not_enqueued()
        client.post("/signup?email=a")
        client.post("/signup?email=a")
        assert client.post("/signup?email=" + "a" * 1000).status_code == 413
        assert len(jobs.all()) == 1 and not sent

    def test_a_client_that_is_set_up_first(client, background_jobs):
        sign_up(client, background_jobs)
        background_jobs.drain()
        assert sent == [("a", "ready")] and len(set(loops)) == 1

    def test_draining_after_the_app_has_stopped(background_jobs):
        with TestClient(app) as client:
            sign_up(client, background_jobs)
        background_jobs.drain()
        assert sent == [("a", "ready")]

    def test_a_client_without_with(background_jobs):
        sign_up(TestClient(app), background_jobs)
        background_jobs.drain()
        assert sent == [("a", None)]

    def test_a_handler_called_directly(background_jobs):
        asyncio.run(signup("a"))
        background_jobs.drain()
        assert sent == [("a", None)]

    @pytest.mark.PLUGIN
    async def test_a_handler_awaited_directly(background_jobs):
        await signup("a")
        background_jobs.assert_enqueued(welcome, "a")
        await background_jobs.drain_async()
        assert sent == [("a", None)] and len(set(loops)) == 1

    @pytest.mark.PLUGIN
    async def test_asgi_transport(background_jobs):
        transport = httpx.ASGITransport(app)
        async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
            await client.post("/signup?email=a")
            await client.post("/signup?email=a")
        assert len(background_jobs.all()) == len(await supervisor.jobs()) == 1
        await background_jobs.drain_async()
        assert sent == [("a", None)] and len(set(loops)) == 1

    @pytest.mark.PLUGIN
    async def test_a_sync_client_in_an_async_test(client, background_jobs):
        sign_up(client, background_jobs)
        await background_jobs.drain_async()
        assert sent == [("a", "ready")] and len(set(loops)) == 1

    class TestAClientThatOutlivesItsTests:
        @pytest.fixture(scope="class")
        @staticmethod
        def shared():
            with TestClient(app) as client:
                yield client

        def test_it_starts_empty(self, shared, background_jobs):
            sign_up(shared, background_jobs)
            background_jobs.drain()
            assert sent == [("a", "ready")]

        def test_it_works_without_the_fixture(self, shared):
            assert shared.post("/signup?email=b").status_code == 200
"""

ASYNCIO = ["-p", "no:anyio", "-o", "asyncio_default_fixture_loop_scope=function"]
SESSION_LOOP = ["-o", "asyncio_default_test_loop_scope=session"]


@pytest.mark.parametrize(
    ("plugin", "options", "url"),
    [
        ("asyncio", ASYNCIO, "sqlite:///jobs.db"),
        ("asyncio", [*ASYNCIO, *SESSION_LOOP], f"redis://{HOST}:{{port}}"),
        ("anyio", ["-p", "no:asyncio", "-k", "not trio"], f"postgresql://{HOST}:{{port}}/app"),
    ],
    ids=["asyncio", "session-loop", "anyio"],
)
def test_a_suite_passes_and_never_touches_its_store(processes, plugin, options, url):
    processes.write("main.py", APP)
    processes.write("test_app.py", SUITE.replace("PLUGIN", plugin))
    env = {"BGTASKS_URL": url.format(port=free_port())}
    run = processes.run("-m", "pytest", "-q", "-W", "error", *options, env=env)
    assert run.returncode == 0, run.output
    assert "18 passed" in run.output
    assert not list(processes.folder.glob("*.db*"))


@pytest.mark.parametrize("plugin", ["asyncio", "anyio"])
def test_an_app_that_an_async_fixture_keeps_running_between_tests(processes, plugin):
    processes.write("main.py", APP)
    processes.write(
        "test_app.py",
        """
        import pytest
        from main import loops, sent, signup, supervisor

        @pytest.fixture(scope="module")
        def anyio_backend():
            return "asyncio"

        @pytest.fixture(scope="module")
        async def running(anyio_backend):
            async with supervisor:
                yield

        @pytest.mark.PLUGIN
        @pytest.mark.parametrize("email", "abc")
        async def test_signup(running, background_jobs, email):
            await signup(email)
            assert len(background_jobs.all()) == 1
            await background_jobs.drain_async()
            assert sent.pop() == (email, None) and len(set(loops)) == 1
        """.replace("PLUGIN", plugin),
    )
    one_loop = [*ASYNCIO, *SESSION_LOOP, "-o", "asyncio_default_fixture_loop_scope=session"]
    options = {"asyncio": [*one_loop, "--asyncio-mode=auto"], "anyio": ["-p", "no:asyncio"]}
    run = processes.run("-m", "pytest", "-q", "-W", "error", *options[plugin])
    assert "3 passed in" in run.output and run.returncode == 0, run.output
    assert not list(processes.folder.glob("*.db*"))


def test_other_projects_do_not_import_bgtasks(processes):
    processes.write(
        "test_other.py",
        """
        import sys

        def test_other():
            assert "pytest_bgtasks" in sys.modules and "bgtasks" not in sys.modules
        """,
    )
    run = processes.run("-m", "pytest", "-q")
    assert run.returncode == 0, run.output


def test_the_marker_is_never_ignored(processes):
    processes.write("main.py", APP)
    processes.write(
        "test_marked.py",
        """
        from datetime import UTC, datetime

        import pytest
        from main import welcome

        @pytest.mark.background_jobs(timeout=5)
        def test_without_the_fixture():
            welcome("a")

        @pytest.mark.background_jobs(datetime(2030, 1, 7, tzinfo=UTC))
        def test_without_a_keyword(background_jobs): ...

        @pytest.mark.background_jobs(now="2030-01-07")
        def test_with_text(background_jobs): ...
        """,
    )
    output = processes.run("-m", "pytest", "-q", "--tb=line").output
    assert "1 passed, 2 errors" in output, output
    assert "takes keywords: now=" in output
    assert "now must be a datetime, such as" in output
