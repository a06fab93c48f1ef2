"""Jobs on their way to the store, and those who wait for them to arrive."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from bgtasks.stores.rows import NewJob, Step


class Write:
    """Jobs, or a step with its jobs, on their way to the store together."""

    __slots__ = ("done", "error", "failed_at", "held", "jobs", "sequels", "step", "waiters")

    def __init__(
        self, jobs: Sequence[NewJob], held: bool = False, step: Step | None = None
    ) -> None:
        self.jobs = jobs
        self.held = held
        self.step = step
        self.done = False
        self.error: Exception | None = None
        self.failed_at: float | None = None
        self.waiters: list[tuple[asyncio.Future[None], bool]] = []
        self.sequels: tuple[Callable[[], None], ...] = ()

    def then(self, sequel: Callable[[], None]) -> None:
        """Call back when it is done: in a race between threads, perhaps twice."""
        self.sequels += (sequel,)
        if self.done:
            sequel()

    def stored(self, *, withdraw: bool = True) -> asyncio.Future[None]:
        """A future for the commit, on the caller's loop. Cancelling it cancels nothing else.

        If the store stays away it fails, and with `withdraw` the write is given up too.
        """
        waiter = asyncio.get_running_loop().create_future()
        self.waiters.append((waiter, withdraw))
        if self.done:
            _resolve(waiter, self.error)
        return waiter

    def tell_waiters(self, error: Exception | None, loop: asyncio.AbstractEventLoop) -> None:
        while self.waiters:
            waiter, _ = self.waiters.pop()
            if waiter.get_loop() is loop:
                _resolve(waiter, error)
            else:
                with suppress(RuntimeError):  # Its loop has closed.
                    waiter.get_loop().call_soon_threadsafe(_resolve, waiter, error)


def _resolve(waiter: asyncio.Future[None], error: Exception | None) -> None:
    if not waiter.done():
        waiter.set_exception(error) if error else waiter.set_result(None)
