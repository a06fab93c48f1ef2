"""SQLite at `synchronous=FULL`, with no results kept. One worker thread is its fastest setting."""

import asyncio
import threading
from contextlib import asynccontextmanager

from huey import SqliteHuey

from benchmarks.contenders import Producer


@asynccontextmanager
async def open(url, ran, *, work):
    huey = SqliteHuey(
        filename=url.removeprefix("sqlite:///"), fsync=True, results=False, timeout=60
    )

    @huey.task(name="noop")
    def noop(number, text):
        ran()

    async def enqueue(number):
        noop(number, "text")

    if work:
        # Its idle worker polls; this is ten times as often as its default, with no backing off.
        consumer = huey.create_consumer(workers=1, periodic=False, initial_delay=0.01, backoff=1)
        [(worker, _)] = consumer.worker_threads
        stopping = threading.Event()

        def consume():
            worker.initialize()
            while not stopping.is_set():
                worker.loop()

        consuming = asyncio.create_task(asyncio.to_thread(consume))
    try:
        yield Producer(enqueue, blocking=lambda number: noop(number, "text"))
    finally:
        if work:
            stopping.set()
            await consuming
