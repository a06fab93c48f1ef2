"""Trials of bgtasks against itself: what each feature costs, and what a blocked backlog does."""

import asyncio
import logging
import sys
import time

from pydantic import BaseModel

from benchmarks.trial import Countdown, command, percentile
from bgtasks import Supervisor, background, batch, current_job

BLOCKED = 100_000


async def fill(count, call):
    for start in range(0, count, 1000):
        async with batch():
            for number in range(start, min(count, start + 1000)):
                call(number)


def _tasks(kind, ran):
    """What to call for each job of this kind."""

    @background
    async def plain(number: int, text: str) -> None:
        ran()

    @background
    def threaded(number: int, text: str) -> None:
        ran()

    async def nothing() -> None:
        pass

    @background
    async def stepped(number: int, text: str) -> None:
        await current_job().step("only", nothing)
        ran()

    @background(backoff=0)
    async def failing_once(number: int, text: str) -> None:
        if current_job().attempt == 1:
            raise ConnectionError("A storm.")
        ran()

    if kind == "keys":

        @background(concurrency=1, per="key")
        async def keyed(key: int) -> None:
            ran()

        return plain, keyed
    return plain, {
        "def": lambda number: threaded(number, "text"),
        "steps": lambda number: stepped(number, "text"),
        "retries": lambda number: failing_once(number, "text"),
        "unique": lambda number: plain.using(unique=number)(number, "text"),
        "queues": lambda number: plain.using(queue=f"queue-{number % 100}")(number, "text"),
    }.get(kind, lambda number: plain(number, "text"))


async def _add_bystanders(kind, supervisor, plain):
    """Store the jobs that stand beside those that are timed, and never run."""
    if kind in ("behind a key", "beside features"):

        @background(concurrency=1, per="key")
        async def limited(key: int) -> None:
            await asyncio.Event().wait()

        await fill(BLOCKED if kind == "behind a key" else 2, lambda _: limited(0))
    if kind == "in a paused queue":
        await supervisor.pause("paused")
        await fill(BLOCKED, lambda number: plain.using(queue="paused")(number, "text"))
    elif kind == "in the future":
        await fill(BLOCKED, lambda number: plain.using(delay="1d")(number, "text"))
    elif kind == "beside features":
        later = await plain.using(delay="1d", unique="key")(0, "text")
        await plain.using(after=later)(0, "text")
        arguments = {"number": 0, "text": ""}
        await supervisor.schedules.upsert("daily", plain, every="1d", kwargs=arguments)


async def drain_on_cue(url, kind):
    """For each line of input, store a backlog of this kind and print its jobs a second."""
    jobs = {"steps": 2000, "retries": 1000}.get(kind, 10_000)
    logging.getLogger("bgtasks").setLevel(logging.ERROR)
    plain, call = _tasks(kind, lambda: countdown())
    # With more slots, 100 queues would claim the whole backlog before the timing began.
    slots = 5 if kind == "queues" else 100
    async with Supervisor(
        url, concurrency=slots, shutdown_timeout=0, keep_count=None
    ) as supervisor:
        if kind == "no tallies":
            supervisor.engine.tallies.count = lambda attempt, outcome: None
        await _add_bystanders(kind, supervisor, plain)
        print(0, flush=True)
        while await asyncio.to_thread(sys.stdin.readline):
            countdown = Countdown(jobs)
            async with batch():
                for number in range(jobs):
                    call(number)
            print(await countdown.rate(), flush=True)


class Line(BaseModel):
    sku: str
    quantity: int
    price: float


class Order(BaseModel):
    id: int
    lines: list[Line]


async def round_trip(url, size):
    """Jobs a second, called and run, whose argument is a model of about this many bytes."""
    lines = [
        Line(sku=f"SKU-{n:08}", quantity=n % 9, price=n / 4) for n in range(max(1, size // 52))
    ]
    order, jobs = Order(id=1, lines=lines), max(16, min(10_000, 10_000_000 // size))
    countdown = Countdown(jobs)

    @background
    async def process(order: Order) -> None:
        countdown()

    async def call(numbers):
        for _ in numbers:
            await process(order)

    async with Supervisor(url):
        began, numbers = time.perf_counter(), iter(range(jobs))
        await asyncio.gather(*(call(numbers) for _ in range(64)))
        await countdown.rate()
        return jobs / (time.perf_counter() - began)


async def idle_share(url):
    """The percentage of a core that an idle process uses, with a thousand schedules."""

    @background
    async def nightly() -> None:
        pass

    async with Supervisor(url) as supervisor:
        for number in range(1000):
            await supervisor.schedules.upsert(f"s{number}", nightly, cron=f"{number % 60} 3 1 7 *")
        await asyncio.sleep(1)
        used, began = time.process_time(), time.perf_counter()
        await asyncio.sleep(5)
        return (time.process_time() - used) / (time.perf_counter() - began) * 100


@background
async def stamp(called_at: float) -> None:
    print(time.time() - called_at, flush=True)


async def stamping_worker(url):
    async with Supervisor(url):
        print("ready", flush=True)
        await asyncio.sleep(60)


async def wake_up(url):
    """The 99th percentile, in milliseconds, from a call here to its start in an idle worker."""
    worker = await asyncio.create_subprocess_exec(
        *command("features.stamping_worker", url),
        stdout=asyncio.subprocess.PIPE,
    )
    delays = []
    try:
        await worker.stdout.readline()
        async with Supervisor(url, run_jobs=False):
            for number in range(200):
                await asyncio.sleep(0.01 + number % 13 / 1000)
                await stamp(time.time())
                delays.append(float(await worker.stdout.readline()))
    finally:
        worker.kill()
        await worker.wait()
    return percentile(delays, 0.99) * 1000
