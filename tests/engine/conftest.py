"""Supervisors that close themselves, on a clock that tests move, and a check for leaks."""

import asyncio
import threading
import time
from contextlib import AsyncExitStack

import pytest

from bgtasks import Supervisor
from bgtasks.testing import ManualClock

# Pools that belong to the loop and end with it.
_NOT_OURS = ("asyncio_", "AnyIO worker")


@pytest.fixture(autouse=True)
async def no_leaks():
    threads, tasks = set(threading.enumerate()), asyncio.all_tasks()
    yield
    deadline = time.monotonic() + 5
    while True:
        leaked = [
            *(t for t in set(threading.enumerate()) - threads if not t.name.startswith(_NOT_OURS)),
            *(asyncio.all_tasks() - tasks - {asyncio.current_task()}),
        ]
        if not leaked:
            return
        assert time.monotonic() < deadline, f"Left running: {leaked}"
        await asyncio.sleep(0.002)


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
async def start(clock, no_leaks):
    """Opens a supervisor for the rest of the test."""
    async with AsyncExitStack() as stack:

        async def start(url="memory://", **settings):
            settings = {"clock": clock, "shutdown_timeout": 0, **settings}
            return await stack.enter_async_context(Supervisor(url, **settings))

        yield start


@pytest.fixture
async def supervisor(url, start):
    return await start(url)


@pytest.fixture
async def in_memory(start):
    """For tests in which the store plays no part."""
    return await start()
