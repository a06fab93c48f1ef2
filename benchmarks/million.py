"""Trials on a store that holds a million jobs."""

import asyncio
import statistics
import time

import httpx
import psutil
from starlette.applications import Starlette

from benchmarks.features import fill
from benchmarks.trial import Countdown
from bgtasks import BackgroundMiddleware, Supervisor, background

JOBS = 20_000
MILLION = 1_000_000
PAGES = [
    "/",
    "/jobs",
    "/jobs?state=queued",
    "/jobs?state=succeeded&task=noop",
    "/jobs?state=dead",
    "/jobs?tag=absent",
    "/job/{id}",
    "/?span=day",
    "/api/overview",
    "/schedules",
    "/workers",
    "/api/jobs",
    "/api/jobs?state=succeeded&queue=default",
    "/api/schedules",
    "/metrics",
]


def _task(ran):
    @background(name="noop")
    async def noop(number: int, text: str) -> None:
        ran()

    return noop


async def add(url, jobs):
    noop = _task(None)
    async with Supervisor(url, run_jobs=False):
        await fill(jobs, lambda number: noop(number, "text"))


async def work(url):
    """Jobs a second over the next 20,000, and then the process's memory in megabytes."""
    _task(countdown := Countdown(JOBS))
    async with Supervisor(url, keep_count=None):
        return await countdown.rate(), psutil.Process().memory_info().rss / 1e6


async def finish(url):
    _task(lambda: None)
    async with Supervisor(url, keep_count=None) as supervisor:
        await supervisor.wait_idle()


async def pages(url):
    """Median milliseconds for health, and for the slowest page, list or scrape."""
    _task(None)
    async with Supervisor(url, run_jobs=False) as supervisor:
        [job] = await supervisor.jobs(limit=1)
        app = BackgroundMiddleware(Starlette(), supervisor=supervisor, admin_token="benchmark")
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(app),
            base_url="http://127.0.0.1/bgtasks",
            headers={"Authorization": "Bearer benchmark"},
        ) as client:

            async def milliseconds(path):
                times = []
                for _ in range(7):
                    began = time.perf_counter()
                    (await client.get(path.format(id=job.id))).raise_for_status()
                    times.append((time.perf_counter() - began) * 1000)
                    await asyncio.sleep(0.01)
                return statistics.median(times)

            return await milliseconds("/health"), max([await milliseconds(page) for page in PAGES])
