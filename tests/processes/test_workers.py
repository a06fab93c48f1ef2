"""What must hold among several live processes, on every store that they can share."""

import itertools
import signal

import pytest

from tests.support.processes import wait_until


def test_another_process_runs_a_job_only_after_the_requests_commit(cluster):
    worker = cluster.worker()
    server = cluster.serve("main:app", env={"WEB_ONLY": "1"})
    server.client.post("/quick:a?commit_after=0.2")
    [done], [committed] = cluster.wait_for("done"), cluster.entries("committed")
    assert done.pid == worker.pid
    assert done.time > committed.time


def test_a_limit_holds_across_four_workers_and_a_death_frees_it(cluster):
    cluster.env["LEASE"] = "2"
    workers = cluster.workers(4, *(f"limited:{key}" for key in range(3)))
    first = cluster.wait_for("began", 2)
    assert cluster.ask(lambda supervisor: supervisor.health())["running"] == 2
    assert len(cluster.entries("began")) == 2

    next(worker for worker in workers if worker.pid == first[0].pid).kill()
    freed = [entry.pid for entry in first].count(first[0].pid)
    cluster.wait_for("began", 2 + freed)
    assert cluster.ask(lambda supervisor: supervisor.health())["running"] == 2
    cluster.open_gate()
    assert [job.state for job in cluster.finished_jobs()] == ["succeeded"] * 12


def test_fifty_calls_from_five_processes_make_one_unique_job(cluster):
    cluster.workers(5, *["unique:a"] * 10)
    assert len(cluster.jobs()) == 1
    cluster.open_gate()
    cluster.finished_jobs()
    assert cluster.keys("began") == ["a"]
    cluster.worker("unique:a")
    assert len(cluster.finished_jobs()) == 2


def test_four_workers_make_one_job_for_each_tick_and_survive_a_kill(cluster):
    cluster.env.update(TICKS="1", LEASE="2")
    workers = cluster.workers(4)
    before = len(wait_until(cluster.jobs))
    wait_until(lambda: len(cluster.jobs()) >= before + 4)
    workers[0].kill()
    wait_until(lambda: len(cluster.jobs()) >= before + 10)
    ticks = sorted(job.result for job in cluster.jobs() if job.result)
    assert len(ticks) >= before + 8
    assert min(later - earlier for earlier, later in itertools.pairwise(ticks)) > 0.19


def test_a_job_waits_for_a_worker_that_knows_its_task(cluster):
    cluster.open_gate()
    cluster.write(
        "enqueue.py",
        """
        import jobs
        with jobs.Supervisor(run_jobs=False):
            jobs.novel("new")
            jobs.quick("old")
        """,
    )
    cluster.worker()
    assert cluster.run("enqueue.py", env={"NEW_RELEASE": "1"}).returncode == 0
    assert [entry.key for entry in cluster.wait_for("done")] == ["old"]
    assert (cluster.jobs()[0].state, cluster.jobs()[0].attempt) == ("queued", 0)
    new = cluster.start("jobs.py", env={"NEW_RELEASE": "1"})
    assert cluster.finished_jobs()[0].result == new.pid


def test_a_blocked_loop_and_a_delay_of_ten_leases_run_nothing_twice(cluster):
    # SQLite has no leases, so there this only sets the delay.
    cluster.env["LEASE"] = "0.15" if cluster.url.startswith("sqlite") else "1"
    blocked = cluster.start("jobs.py", "stuck:thread", "delayed:late", "blocks_loop:loop")
    cluster.wait_for("began", 2)
    cluster.worker()
    assert [entry.key for entry in cluster.wait_for("done")] == ["late"]
    cluster.open_gate()
    assert [job.result for job in cluster.finished_jobs()] == [blocked.pid, None, blocked.pid]
    assert cluster.keys("done") == ["late", "loop", "thread"]
    assert "blocks_loop has blocked the event loop" in blocked.output


@pytest.mark.parametrize("shared_url", ["redis", "postgres"], indirect=True)
def test_a_frozen_workers_late_outcome_is_rejected(cluster):
    cluster.env["LEASE"] = "2"
    frozen = cluster.start("jobs.py", "blocks_loop:a")
    cluster.wait_for("began")
    frozen.signal(signal.SIGSTOP)
    cluster.open_gate()
    other = cluster.worker()
    [finished] = cluster.finished_jobs()
    assert finished.result == other.pid

    frozen.signal(signal.SIGCONT)
    frozen.wait_for("rejected 1 late outcome")
    assert cluster.jobs() == [finished]
