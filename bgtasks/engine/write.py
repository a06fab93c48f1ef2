"""Jobs on their way to the store, and those who wait for them to arrive."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from bgtasks.stores.rows import NewJob, Step


class Write:
    """Jobs, or a step with its jobs, on their way to the store together."""

    def __init__(
        self, jobs: Sequence[NewJob], held: bool = False, step: Step | None = None
    ) -> None:
        self.jobs = jobs
        self.held = held
        self.step = step
        self.done = False
        self.error: Exception | None = None
        self.failing_since: float | None = None
        self.suspect = False
        """Whether it was in a commit that failed for some other reason than an outage."""
        self._sequels: tuple[Callable[[], None], ...] = ()
        self._waiters: list[tuple[asyncio.Future[None], bool]] = []

    def __str__(self) -> str:
        if self.step:
            return f"the step {self.step.name!r} of job {self.step.id}"
        return f"{len(self.jobs)} job(s) of {', '.join(sorted({job.task for job in self.jobs}))}"

    @property
    def withdrawable(self) -> bool:
        """Whether someone waits who, told of a failure, will take the jobs for not stored."""
        return any(withdraw and not waiter.done() for waiter, withdraw in self._waiters)

    def overdue(self, limit: float) -> bool:
        """A step never is: its work is done, so its job waits for the store however long."""
        return not self.step and self.failing_since is not None and self.failing_since <= limit

    def then(self, sequel: Callable[[], None]) -> None:
        """Call back when it is done: in a race between threads, perhaps twice."""
        self._sequels += (sequel,)
        if self.done:
            sequel()

    def stored(self, *, withdraw: bool = True) -> asyncio.Future[None]:
        """A future for the commit, on the caller's loop. Cancelling it cancels nothing else.

        If the store stays away it fails, and with `withdraw` the write is given up too.
        """
        waiter = asyncio.get_running_loop().create_future()
        if not self.done:
            self._waiters.append((waiter, withdraw))
        if self.done:  # Perhaps only just, in another thread.
            _resolve(waiter, self.error)
        return waiter

    def settle(self, error: Exception | None, loop: asyncio.AbstractEventLoop) -> None:
        self.error, self.done = error, True
        self.tell_waiters(error, loop)
        for sequel in self._sequels:
            sequel()

    def tell_waiters(self, error: Exception | None, loop: asyncio.AbstractEventLoop) -> None:
        while self._waiters:
            waiter, _ = self._waiters.pop()
            if waiter.get_loop() is loop:
                _resolve(waiter, error)
            else:
                with suppress(RuntimeError):  # Its loop has closed.
                    waiter.get_loop().call_soon_threadsafe(_resolve, waiter, error)


def _resolve(waiter: asyncio.Future[None], error: Exception | None) -> None:
    if not waiter.done():
        waiter.set_exception(error) if error else waiter.set_result(None)
