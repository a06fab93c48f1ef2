"""The same concurrency as ours. Finished jobs are kept, as they are by both defaults."""

from contextlib import asynccontextmanager

from bullmq import Queue, Worker

from benchmarks.contenders import Producer


@asynccontextmanager
async def open(url, ran, *, work):
    server, _, name = url.partition("?prefix=")
    queue = Queue(name, {"connection": server})

    async def noop(job, token):
        ran()

    def data(number):
        return {"number": number, "text": "text"}

    worker = Worker(name, noop, {"connection": server, "concurrency": 100}) if work else None
    yield Producer(
        lambda number: queue.add("noop", data(number)),
        lambda count: queue.addBulk([{"name": "noop", "data": data(n)} for n in range(count)]),
    )
    if worker:
        await worker.close(force=True)
    await queue.close()
