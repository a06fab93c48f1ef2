"""An engine's background loops from one opening to its closing, however that comes about."""

import asyncio
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import TYPE_CHECKING

import anyio

from bgtasks.engine import housekeeping, shutdown
from bgtasks.stores.contract import Presence

if TYPE_CHECKING:
    from bgtasks.engine.engine import Engine

_TASK_NAME = "bgtasks"
_CHORES = (
    (housekeeping.recover, housekeeping.INTERVAL),
    (housekeeping.take_stock, housekeeping.INTERVAL),
    (housekeeping.clear_gridlock, housekeeping.INTERVAL),
    (housekeeping.restore_collector, 4 * housekeeping.INTERVAL),
    (housekeeping.resynchronise, 10 * housekeeping.INTERVAL),
    (housekeeping.sweep, 10 * housekeeping.INTERVAL),
)


class Life:
    """A task of its own, so that a supervisor can be opened in one task and closed in another."""

    def __init__(self, engine: "Engine", presence: Presence) -> None:
        self._engine = engine
        self._presence = presence
        self._loop = engine.loop
        self._ending = asyncio.Event()
        self.task = self._loop.create_task(self._live(), name=_TASK_NAME, context=Context())

    async def end(self) -> None:
        """Drain, flush and let go of the store, even if the caller is cancelled meanwhile."""
        if not self.task.done():
            self._ending.set()
            with anyio.CancelScope(shield=True):
                await asyncio.shield(self.task)

    async def clear_away(self) -> None:
        """Clean up, from another loop, after one that was closed without cancelling its tasks."""
        # Left to the garbage collector, these coroutines would unwind in the next life's midst.
        for attempt in list(self._engine.dispatcher.attempts.values()):
            with suppress(RuntimeError):
                attempt.abandon()
        for task in asyncio.all_tasks(self._loop):
            if task.get_name() == _TASK_NAME and (coroutine := task.get_coro()):
                with suppress(BaseException):
                    coroutine.close()
        await self._let_go()

    async def _live(self) -> None:
        engine = self._engine
        try:
            async with anyio.create_task_group() as loops:
                start = partial(loops.start_soon, name=_TASK_NAME)
                start(engine.writer.run)
                start(engine.scheduler.run)
                for chore, interval in _CHORES:
                    start(housekeeping.repeat, partial(chore, engine), interval)
                await self._ending.wait()
                await engine.drain()
                loops.cancel_scope.cancel()
        finally:
            # Also when the loop cancels all its tasks, which is how it ends with no lifespan.
            if not self._loop.is_closed():
                try:
                    await shutdown.flush_and_leave(engine)
                finally:
                    await self._let_go()

    async def _let_go(self) -> None:
        engine = self._engine
        engine.stop_accepting()
        engine.dispatcher.wake_at(None)
        engine.watchdog.end()
        engine.collector.restore()
        engine.threads.close(when_quiet=self._presence.end)
        try:
            await engine.store.close()
        finally:
            engine.give_back()
