"""The recipe for each framework, under a real server."""

import psycopg
import pytest


@pytest.fixture
def database_url(processes, postgres_server):
    processes.env["DATABASE_URL"] = postgres_server.fresh_url().partition("?")[0]
    return processes.env["DATABASE_URL"]


@pytest.mark.parametrize("framework", ["fastapi", "starlette", "litestar", "quart", "django"])
def test_jobs_share_their_requests_fate_and_see_the_app(processes, framework):
    if framework == "django":
        assert processes.run("-m", "on_django").returncode == 0
    server = processes.serve(f"on_{framework}:app", "--lifespan", "on")
    close = {"Connection": "close"}
    assert server.client.post("/signup?name=nobody", headers=close).status_code == 500
    assert server.client.post("/signup?name=Ada").is_success
    server.wait_for("Welcome to shop, Ada.")
    server.stop()
    assert "Application shutdown complete" in server.output
    assert "Dropped 1 job(s)" in server.output
    assert server.output.count("Welcome to") == 1


def test_django_jobs_leave_no_connection_to_go_stale(processes, database_url):
    assert processes.run("-m", "on_django").returncode == 0
    server = processes.serve("on_django:app")
    with psycopg.connect(database_url, autocommit=True) as database:
        connections = "SELECT pid FROM pg_stat_activity WHERE application_name = 'shop'"
        for name in ("Ada", "Bob"):
            server.client.post(f"/signup?name={name}")
            server.wait_for(f"Welcome to shop, {name}.")
            server.wait_until(lambda: not database.execute(connections).fetchall())


def test_django_jobs_survive_a_connection_that_broke_in_an_earlier_one(processes, database_url):
    script = processes.write(
        "broken.py",
        """
        from asgiref.sync import sync_to_async
        from on_django import connection
        from bgtasks import background
        from bgtasks.testing import BackgroundJobs

        def query(sql: str):
            with connection.cursor() as cursor:
                cursor.execute(sql)

        @background(attempts=1)
        async def on_loop(sql: str):
            await sync_to_async(query)(sql)

        with BackgroundJobs() as jobs:
            for task in (on_loop, background(query, attempts=1)):
                for sql in ("SELECT pg_terminate_backend(pg_backend_pid())", "SELECT 1"):
                    task(sql)
                    jobs.drain(raise_errors=False)
            print(*(job.state for job in jobs.all()))
        """,
    )
    run = processes.run(script)
    assert run.output.endswith("dead succeeded dead succeeded\n"), run.output


def test_an_app_without_django_pays_nothing_for_it(processes):
    script = """if True:
        import sys
        from bgtasks import Supervisor

        with Supervisor("memory://") as supervisor:
            print(supervisor.engine.wrappers, {"django", "asgiref", "fastapi"} & set(sys.modules))
    """
    assert processes.run("-c", script).output == "[] set()\n"
