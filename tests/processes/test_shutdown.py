"""A server that is told to stop does so in time, whatever its jobs do."""

import signal
import time

import pytest

from tests.support.processes import wait_until

_SHUTDOWN_TIMEOUT = 0.5
_UNSTOPPABLE = ("gated", "stubborn", "stuck")


def start_unstoppable_jobs(cluster, server):
    ids = [server.client.post(f"/{task}:{task}").json() for task in _UNSTOPPABLE]
    cluster.wait_for("began", 3)
    return ids


def assert_replayed_for_free(cluster):
    cluster.wait_for("began", 6)
    cluster.open_gate()
    jobs = cluster.finished_jobs()
    assert [(job.state, job.attempt, job.crashes) for job in jobs] == [("succeeded", 1, 0)] * 3


@pytest.mark.parametrize(
    ("shared_url", "number", "loop"),
    [
        ("sqlite", signal.SIGTERM, "uvloop"),
        ("sqlite", signal.SIGINT, "asyncio"),
        ("redis", signal.SIGINT, "uvloop"),
        ("postgres", signal.SIGTERM, "asyncio"),
    ],
    indirect=["shared_url"],
)
def test_a_signal_ends_the_server_in_time_and_names_the_jobs(cluster, number, loop):
    cluster.env["LEASE"] = "2"
    server = cluster.serve("main:app", "--loop", loop)
    ids = start_unstoppable_jobs(cluster, server)
    server.signal(number)
    # Timed from here, because uvicorn's own pauses come before.
    server.wait_for("Waiting for application shutdown")
    began = time.monotonic()
    server.wait_for("Application shutdown complete")
    assert time.monotonic() - began < _SHUTDOWN_TIMEOUT + 1
    server.wait(10)
    assert all(id in server.output for id in ids)
    assert "ERROR" not in server.output
    cluster.worker()
    assert_replayed_for_free(cluster)


def test_a_reload_replays_the_jobs(local):
    server = local.serve("main:app", "--reload")
    start_unstoppable_jobs(local, server)

    def edit_is_noticed():
        with (local.folder / "main.py").open("a") as source:
            source.write("\n")
        time.sleep(0.5)  # The watcher waits for edits to pause.
        return "Reloading" in server.output

    wait_until(edit_is_noticed)
    assert_replayed_for_free(local)
    assert len(set(local.pids("began"))) >= 2


def test_a_shutdown_makes_an_unreplayable_job_dead(local):
    worker = local.worker("unreplayable:a")
    local.wait_for("began")
    assert worker.stop() == 0
    [job] = local.jobs()
    assert job.state == "dead"
    assert "a shutdown" in job.error


def test_a_second_sigint_skips_the_lifespan_and_loses_nothing(local):
    server = local.serve("main:app")
    start_unstoppable_jobs(local, server)
    server.client.post("/quick:held?commit_after=100")
    server.signal(signal.SIGINT)
    server.wait_for("CTRL+C to force quit")
    server.signal(signal.SIGINT)
    server.wait(10)
    local.open_gate()
    local.worker()
    assert [(job.state, job.attempt) for job in local.finished_jobs()] == [("succeeded", 1)] * 4


@pytest.mark.parametrize(
    ("breakage", "cause"),
    [
        ("jobs.record = None", "'NoneType' object is not callable"),
        ("open('jobs.db', 'w').write('a shopping list')", "is not a bgtasks store"),
    ],
)
def test_a_failed_startup_stops_the_server_with_the_cause(local, breakage, cause):
    local.write("broken.py", f"from main import app, jobs\n{breakage}\n")
    server = local.run("-m", "uvicorn", "broken:app", "--host", "127.0.0.1", "--port", "0")
    assert server.returncode != 0
    assert cause in server.output
