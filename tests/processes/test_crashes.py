"""Processes that are killed with no warning."""

import os
import signal
import time

import psutil

from tests.support.processes import wait_until


def test_500_acknowledged_jobs_survive_a_kill(local):
    server = local.serve("main:app")
    keys = sorted(map(str, range(500)))
    for key in keys:
        assert server.client.post(f"/gated:{key}").status_code == 200
    server.kill()
    interrupted = len(local.entries("began"))
    assert interrupted > 0

    local.serve("main:app")
    replays = local.wait_for("began", interrupted + 100)[interrupted:]
    assert {one.key for one in local.entries("began")[:interrupted]} <= {one.key for one in replays}
    assert replays[-1].time - local.entries("ready")[-1].time < 1
    local.open_gate()
    assert {(job.state, job.attempt) for job in local.finished_jobs()} == {("succeeded", 1)}
    assert local.keys("done") == keys


def test_a_kill_the_instant_after_the_response_releases_the_held_job(cluster):
    cluster.env["LEASE"] = "2"
    server = cluster.serve("main:app")
    assert server.client.post("/quick:held?commit_after=100").status_code == 200
    server.kill()
    assert cluster.keys("done") == []
    cluster.worker()
    assert [job.state for job in cluster.finished_jobs()] == ["succeeded"]


def test_a_survivor_takes_a_dead_workers_jobs_in_time(cluster):
    victim = cluster.worker("gated:replayed", "unreplayable:lost")
    cluster.wait_for("began", 2)
    survivor = cluster.worker()
    assert cluster.pids("began") == [victim.pid] * 2

    victim.kill()
    killed_at = time.time()
    replay = cluster.wait_for("began", 3)[-1]
    assert (replay.key, replay.pid) == ("replayed", survivor.pid)
    assert replay.time - killed_at < (1 if cluster.url.startswith("sqlite") else 10)
    cluster.open_gate()
    replayed, lost = cluster.finished_jobs()
    assert (replayed.state, replayed.attempt, replayed.crashes) == ("succeeded", 1, 1)
    assert lost.state == "dead"
    assert "replay=False" in lost.error
    assert cluster.keys("began") == ["lost", "replayed", "replayed"]


def test_a_restart_with_the_same_host_and_pid_recovers_jobs(local):
    as_pid_1 = (
        "import os, runpy; os.getpid = lambda: 1; runpy.run_path('jobs.py', None, '__main__')"
    )
    first = local.start("-c", as_pid_1, "gated:a")
    local.wait_for("began")
    first.kill()
    local.start("-c", as_pid_1)
    assert [entry.pid for entry in local.wait_for("began", 2)] == [1, 1]


def test_a_forked_child_does_not_keep_its_dead_parents_jobs(cluster):
    cluster.env["LEASE"] = "2"
    parent = cluster.worker("forks:a")
    [child] = cluster.wait_for("forked")
    parent.stop(signal.SIGKILL)
    cluster.open_gate()
    cluster.worker()
    assert [job.state for job in cluster.finished_jobs()] == ["succeeded"]
    assert psutil.Process(child.pid).status() != psutil.STATUS_ZOMBIE


def test_a_job_that_kills_its_process_dies_and_spares_its_neighbours(local):
    calls, deaths = ["bystander:a", "bomb:b", "bystander:c"], 0
    while deaths <= 5:
        worker = local.start("jobs.py", *(() if deaths else calls))
        wait_until(lambda one=worker: one.returncode or "is dead" in one.output)
        if worker.returncode is None:
            break
        deaths += 1
    jobs = local.finished_jobs()
    assert deaths == 5
    assert [job.state for job in jobs] == ["succeeded", "dead", "succeeded"]
    assert "died 5 times" in jobs[1].error


def test_four_uvicorn_workers_run_each_job_once_and_survive_a_kill(local):
    server = local.serve("main:app", "--workers", "4", "--timeout-worker-healthcheck", "60")
    assert len({entry.pid for entry in local.wait_for("ready", 4)}) == 4
    assert server.client.get("/bgtasks/health").json()["workers"] == 4
    keys = sorted(map(str, range(40)))
    for key in keys:
        server.client.post(f"/gated:{key}", headers={"connection": "close"})
    began = local.wait_for("began", 40)
    assert local.keys("began") == keys

    os.kill(began[0].pid, signal.SIGKILL)
    local.wait_for("began", 40 + local.pids("began")[:40].count(began[0].pid))
    local.open_gate()
    assert {job.state for job in local.finished_jobs()} == {"succeeded"}
    assert local.keys("done") == keys
