import re
import socket
from signal import SIGINT, SIGTERM

import httpx
import pytest

WORKER = ("-m", "bgtasks", "worker", "--app", "main:app")
PROBES = ("--health-host", "127.0.0.1", "--health-port")


def job(bgtasks, id):
    return bgtasks("show", id, "--json").json


def probe_url(worker):
    found = worker.wait_until(lambda: re.search(r"probes on (\S+)\.\n", worker.output))
    return f"http://{found[1]}"


def get(url):
    return httpx.get(url, trust_env=False, timeout=60)


def test_jobs_get_the_apps_state_though_it_runs_none_itself(bgtasks, enqueue, processes):
    id = enqueue("greet", "name=Ada")
    worker = processes.run(*WORKER, "--burst")
    assert worker.returncode == 0
    assert "Jobs are kept in" in worker.output
    assert "The shop has shut down." in worker.output
    assert job(bgtasks, id)["result"] == "Hello, Ada"


def test_only_the_named_queues_are_served(bgtasks, enqueue):
    mail, greeting = enqueue("mail"), enqueue("greet", "name=Ada")
    assert bgtasks(*WORKER[2:], "--queues", " mail = 2, other,", "--burst").code == 0
    assert [job(bgtasks, id)["state"] for id in (mail, greeting)] == ["succeeded", "queued"]


@pytest.mark.parametrize(
    ("number", "limit"), [(SIGTERM, ("--concurrency", 1)), (SIGINT, ("--queues", "default=1"))]
)
def test_a_signal_drains_the_running_jobs(bgtasks, enqueue, processes, folder, number, limit):
    ids = enqueue("gated"), enqueue("gated")
    worker = processes.start(*WORKER, *limit)
    worker.wait_for("The gated job runs.")
    worker.signal(number)
    worker.wait_for("Stopping.")
    assert bgtasks("status", "--json").json["running"] == 1
    (folder / "gate").touch()
    assert worker.wait() == 0
    assert "The shop has shut down." in worker.output
    assert [job(bgtasks, id)["state"] for id in ids] == ["succeeded", "queued"]


def test_a_job_that_will_not_end_does_not_keep_the_worker(bgtasks, enqueue, processes):
    id = enqueue("stubborn")
    worker = processes.start(*WORKER, env={"GRACE": "0"})
    worker.wait_for("The stubborn job runs.")
    assert worker.stop() == 0
    assert (job(bgtasks, id)["state"], job(bgtasks, id)["attempt"]) == ("queued", 0)


def test_probes_get_health(processes):
    worker = processes.start(*WORKER, *PROBES, 0)
    url = probe_url(worker)
    worker.wait_for("is serving")
    socket.create_connection(("127.0.0.1", httpx.URL(url).port)).close()
    assert get(f"{url}/bgtasks/health").json()["workers"] == 1
    assert get(f"{url}/bgtasks/api/jobs").status_code == 404
    assert worker.stop() == 0
    assert "Traceback" not in worker.output


def test_a_worker_that_is_starting_is_down_and_can_be_stopped(processes):
    worker = processes.start(*WORKER, *PROBES, 0, env={"STARTUP": "hangs"})
    worker.wait_for("Startup hangs.")
    assert get(probe_url(worker)).status_code == 503
    assert worker.stop() == 0


def test_a_failed_startup_ends_the_worker_with_its_cause(bgtasks, enqueue, monkeypatch):
    id = enqueue("mail")
    monkeypatch.setenv("STARTUP", "fails")
    result = bgtasks(*WORKER[2:])
    assert result.code == 1
    assert re.search(r"startup failed. ConnectionError: No database .*main.py, line", result.err)
    assert "hunter2" not in result.err
    assert job(bgtasks, id)["state"] == "queued"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--url", "sqlite:///absent/jobs.db"], "does not exist"),
        (["--queues", "mail=many"], "A limit is a number"),
        (["--queues", "mail=0"], "must be from 1"),
        (["--queues", ","], "names no queue"),
        (["--concurrency", "0"], "must be from 1"),
        (["--log-level", "loud"], "must be one of"),
    ],
)
def test_wrong_options_are_explained(bgtasks, options, cause):
    result = bgtasks(*WORKER[2:], *options)
    assert result.code == 1
    assert cause in result.err


def test_a_taken_port_stops_the_worker_before_it_starts(bgtasks, folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = bgtasks(*WORKER[2:], *PROBES, taken.getsockname()[1])
    assert "Choose another --health-port" in result.err
    assert not list(folder.glob("*.db"))
