"""One SQLite file under many processes, a full disk and endless readers."""

import asyncio
import resource
import sqlite3
from contextlib import closing

import psutil
import pytest

from bgtasks import Supervisor, background
from bgtasks.stores.sqlite import database


def test_eight_processes_share_ten_thousand_jobs(local):
    local.write(
        "crowd.py",
        """
        import asyncio, os
        import jobs

        async def caller(number):
            for call in range(125):
                await jobs.quick(f"{os.getpid()} {number} {call}")

        async def main():
            async with jobs.supervisor:
                await asyncio.gather(*map(caller, range(10)))
                await jobs.supervisor.wait_idle()

        asyncio.run(main())
        """,
    )
    crowd = [local.start("crowd.py") for _ in range(8)]
    assert [(process.wait(100), process.output) for process in crowd] == [(0, "")] * 8
    keys = local.keys("done")
    assert len(keys) == len(set(keys)) == 10_000


@pytest.mark.skipif(not psutil.LINUX, reason="Only Linux can limit another process.")
def test_a_full_disk_refuses_requests_with_jobs_and_then_recovers(local):
    server = local.serve("main:app")
    assert server.client.post("/quick:before").status_code == 200
    local.finished_jobs()
    process = psutil.Process(server.pid)
    usual = process.rlimit(resource.RLIMIT_FSIZE)
    process.rlimit(resource.RLIMIT_FSIZE, ((local.folder / "jobs.db-wal").stat().st_size, usual[1]))

    refused = server.client.post("/quick:refused", timeout=20)
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
    assert server.client.get("/openapi.json").status_code == 200

    process.rlimit(resource.RLIMIT_FSIZE, usual)
    assert server.client.post("/quick:after").status_code == 200
    local.finished_jobs()
    assert local.keys("done") == ["after", "before"]
    assert "Traceback" not in server.output


async def test_the_wal_stays_bounded_under_writes_and_health_polling(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_LARGEST_WAL", 2**20)

    @background
    async def swallow(text: str): ...

    async def poll():
        while True:
            await supervisor.health()

    largest = 0
    url = f"sqlite:///{tmp_path}/jobs.db?synchronous=normal"
    async with Supervisor(url, keep_count=0) as supervisor, asyncio.TaskGroup() as group:
        pollers = [group.create_task(poll()) for _ in range(2)]
        for _ in range(600):
            await swallow("x" * 50_000)
            largest = max(largest, (tmp_path / "jobs.db-wal").stat().st_size)
        for poller in pollers:
            poller.cancel()
    assert largest < 600 * 50_000


async def test_the_wal_shrinks_after_a_long_reader_leaves(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_LARGEST_WAL", 2**20)
    wal = tmp_path / "jobs.db-wal"

    @background
    async def swallow(text: str): ...

    async with Supervisor(f"sqlite:///{tmp_path}/jobs.db?synchronous=normal", run_jobs=False):
        with closing(sqlite3.connect(tmp_path / "jobs.db")) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT count(*) FROM jobs").fetchall()
            await swallow("x" * 5 * 2**20)
            assert wal.stat().st_size > 5 * 2**20
        sizes = []
        for _ in range(200):
            await swallow("")
            sizes.append(wal.stat().st_size)
    assert min(sizes) <= 2**20
