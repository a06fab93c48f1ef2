"""Keeps a worker subscribed to a server's news. A missed message costs only time: workers poll."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from bgtasks.stores.ending import end

PING_EVERY = 5.0
"""A connection that a firewall has dropped looks just like a quiet one."""

_RETRY_EVERY = 0.2

Listen = Callable[[Callable[[], None]], Awaitable[None]]
"""Subscribes, calls its argument, and passes news on until it fails. If it returns, the server
has no news to give."""


class Wakeups:
    def __init__(self, failures: tuple[type[Exception], ...]) -> None:
        self._failures = failures
        self._task: asyncio.Task[None] | None = None

    async def start(self, listen: Listen, changed: Callable[[], None]) -> None:
        """Returns once the first subscription has worked or failed."""
        tried = asyncio.Event()

        def subscribed() -> None:
            if tried.is_set():
                changed()  # For whatever was announced while nobody listened.
            tried.set()

        async def keep_listening() -> None:
            while True:
                try:
                    with suppress(*self._failures):
                        return await listen(subscribed)
                finally:
                    tried.set()
                await asyncio.sleep(_RETRY_EVERY)

        await self.stop()
        self._task = asyncio.create_task(keep_listening(), name="bgtasks-wakeups")
        await tried.wait()

    async def stop(self) -> None:
        task, self._task = self._task, None
        await end(task)
