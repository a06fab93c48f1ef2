"""Whether there is work left to do, and the wait until there is none."""

import asyncio

import anyio

from bgtasks.engine.engine import Engine
from bgtasks.records import State
from bgtasks.stores.rows import Status
from bgtasks.tasks.definition import registry


async def wait_idle(engine: Engine) -> None:
    while not await is_idle(engine):
        if not engine.dispatcher.attempts:
            await asyncio.sleep(0.01)
        # In a backlog, the attempts run out between any two commits.
        while engine.dispatcher.attempts and engine.is_open:
            with anyio.move_on_after(0.5):
                await engine.dispatcher.idle.wait()
            await engine.writer.flush()
        engine.check_open()


async def is_idle(engine: Engine) -> bool:
    """Whether no job runs, and none is queued that could."""
    await engine.scheduler.fire()
    ticks = engine.scheduler.made
    await engine.writer.flush()
    if engine.dispatcher.attempts:
        return False
    census = await engine.store.census()
    served = [worker.queues for worker in census.workers if worker.runs_jobs]
    for count in census.counts:
        if count.status in (Status.RUNNING, Status.HELD):
            return False
        if count.status.state is not State.QUEUED or count.queue in census.paused:
            continue
        has_worker = any(queues is None or count.queue in queues for queues in served)
        if not engine.settings.run_jobs or (has_worker and count.task in registry.by_name):
            return False
    await engine.scheduler.fire()
    return engine.scheduler.made == ticks
