"""The FastAPI app under load. `$BENCH_RUNNER` says who runs its jobs."""

import gc
import mmap
import os
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import BackgroundTasks, Depends, FastAPI

from benchmarks.contenders import contender

RUNNER, URL = os.environ["BENCH_RUNNER"], os.environ["BENCH_URL"]


def _shared_counter():
    """A count that the harness can read at any instant, in a file for each process."""
    with Path(os.environ["BENCH_COUNTS"], str(os.getpid())).open("w+b") as file:
        file.truncate(8)
        return memoryview(mmap.mmap(file.fileno(), 8)).cast("q")


count = _shared_counter()


def ran():
    count[0] += 1


async def noop(number: int, text: str) -> None:
    ran()


@asynccontextmanager
async def with_peer(app):
    # huey's consumer is a process of its own; the others' workers share the app's loop.
    async with contender(RUNNER)(URL, ran, work=RUNNER != "huey") as app.producer:
        yield


app = FastAPI(lifespan=with_peer if RUNNER in ("huey", "bullmq", "pgqueuer") else None)


@app.post("/nothing")
async def nothing():
    return {"ok": True}


if RUNNER == "starlette":

    @app.post("/job")
    async def with_starlette(tasks: BackgroundTasks):
        tasks.add_task(noop, 1, "text")
        return {"ok": True}

    @app.post("/def")
    def def_with_starlette(tasks: BackgroundTasks):
        tasks.add_task(ran)
        return {"ok": True}

elif RUNNER == "bgtasks":
    from bgtasks import BackgroundMiddleware, Supervisor, background

    keep = {"keep_count": None} if os.environ.get("BENCH_KEEP_ALL") else {}
    app.add_middleware(BackgroundMiddleware, supervisor=Supervisor(URL, **keep))
    task, def_task = background(noop, name="noop"), background(ran)

    @app.post("/job")
    async def with_bgtasks():
        task(1, "text")
        return {"ok": True}

    @app.post("/def")
    def def_with_bgtasks():
        def_task()
        return {"ok": True}

    @app.post("/route")
    @background
    async def background_route():
        ran()

elif RUNNER == "taskflow":
    from fastapi_taskflow import TaskManager

    manager = TaskManager(snapshot_db=URL.removeprefix("sqlite:///"), requeue_pending=True)
    manager.init_app(app)
    managed = manager.task(persist=True, requeue_on_interrupt=True)(noop)

    @app.post("/job")
    async def with_taskflow(tasks=Depends(manager.background_tasks)):
        tasks.add_task(managed, 1, "text")
        return {"ok": True}

else:

    @app.post("/job")
    async def with_a_peer():
        await app.producer.enqueue(1)
        return {"ok": True}


if threshold := os.environ.get("BENCH_GC_THRESHOLD"):
    gc.set_threshold(int(threshold))

if __name__ == "__main__":
    import asyncio

    async def consume():
        async with contender(RUNNER)(URL, ran, work=True):
            await asyncio.Event().wait()

    asyncio.run(consume())
