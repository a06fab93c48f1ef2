"""The two kinds of test. Each operation is one coroutine, which reaches loops through a caller."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from bgtasks.engine.loop_thread import run_on

T = TypeVar("T")


class Caller(NamedTuple):
    loop: asyncio.AbstractEventLoop | None
    """The loop of a caller that awaits. With none, the caller blocks."""

    async def run_on(self, loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
        if self.loop:
            return await run_on(loop, work)
        if loop.is_running():
            return asyncio.run_coroutine_threadsafe(work, loop).result()
        # An async fixture's loop stands still between tests.
        return loop.run_until_complete(work)


BLOCKING = Caller(None)


def awaiting() -> Caller:
    return Caller(asyncio.get_running_loop())


def finish(operation: Coroutine[Any, Any, T]) -> T:
    """Run an operation that was given `BLOCKING`, and so never suspends."""
    try:
        operation.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("An operation for a blocking caller has awaited something.")


def running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None
