import asyncio
import json
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

from bgtasks import Supervisor
from tests.support.processes import Processes, wait_until


class Entry(NamedTuple):
    event: str
    key: str
    pid: int
    time: float


class Cluster(Processes):
    """Processes that run `jobs.py` and `main.py` on one store."""

    def __init__(self, folder, url):
        super().__init__(folder, {"BGTASKS_URL": url})
        self.url = url
        for name in ("jobs.py", "main.py"):
            shutil.copy(Path(__file__).with_name(name), folder)
        (folder / "journal").touch()

    def worker(self, *calls):
        return self.workers(1, *calls)[0]

    def workers(self, count, *calls):
        started = [self.start("jobs.py", *calls) for _ in range(count)]
        for worker in started:
            worker.wait_until(lambda pid=worker.pid: pid in self.pids("ready"))
        return started

    def entries(self, event):
        *lines, _unfinished = (self.folder / "journal").read_text().split("\n")
        return [entry for line in lines if (entry := Entry(*json.loads(line))).event == event]

    def keys(self, event):
        return sorted(entry.key for entry in self.entries(event))

    def pids(self, event):
        return [entry.pid for entry in self.entries(event)]

    def wait_for(self, event, count=1):
        wait_until(lambda: len(self.entries(event)) >= count, explain=lambda: self.keys(event))
        return self.entries(event)

    def open_gate(self):
        (self.folder / "gate").touch()

    def ask(self, question):
        """Await `question(supervisor)` as an onlooker, who runs no job."""

        async def look():
            async with Supervisor(self.url, run_jobs=False) as supervisor:
                return await question(supervisor)

        return asyncio.run(look())

    def jobs(self):
        return self.ask(lambda supervisor: supervisor.jobs(limit=100_000))[::-1]

    def finished_jobs(self):
        def finished():
            jobs = self.jobs()
            return all(job.state.finished for job in jobs) and jobs

        return wait_until(finished, explain=self.jobs)


@pytest.fixture
def local(tmp_path):
    with Cluster(tmp_path, f"sqlite:///{tmp_path / 'jobs.db'}") as cluster:
        yield cluster


@pytest.fixture
def cluster(tmp_path, shared_url):
    with Cluster(tmp_path, shared_url) as cluster:
        yield cluster
