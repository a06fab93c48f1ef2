import asyncio
import inspect
import logging
import time

from bgtasks import background, batch

PATIENCE = 30


async def until(condition):
    """Wait for something that has no event, and return the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, "It never happened."
        await asyncio.sleep(0.005)


async def state(job):
    return (await job.info()).state


async def reaches(job, wanted):
    async def there():
        info = await job.info()
        return info if info.state == wanted else None

    return await until(there)


async def settle(supervisor, clock, seconds):
    """Move the clock, and run all that this makes due."""
    await supervisor.wait_idle()
    clock.advance(seconds)
    await supervisor.wait_idle()


async def call_on(supervisor, task, *args):
    async with batch(supervisor=supervisor):
        return task(*args)


def recorder(name="record", **options):
    """A task that notes each value that it runs with, and the list of them."""
    seen = []

    @background(name=name, **options)
    async def record(value=None):
        seen.append(value)
        return value

    return record, seen


class Gate:
    """A task whose jobs run until the gate is opened."""

    def __init__(self, name="gated", **options):
        self.entered, self.inside = [], []
        self._opened = asyncio.Event()
        self.open = self._opened.set

        @background(name=name, **options)
        async def gated(value=None):
            self.entered.append(value)
            self.inside.append(value)
            try:
                await self._opened.wait()
            finally:
                self.inside.remove(value)
            return value

        self.task = gated

    async def holds(self, count):
        await until(lambda: len(self.inside) == count)


def logged(caplog, text, level=logging.WARNING):
    return [
        record
        for record in caplog.records
        if record.name == "bgtasks" and record.levelno >= level and text in record.getMessage()
    ]
