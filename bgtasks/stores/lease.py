"""A worker's presence on a server: a lease that a thread renews, whatever the app's loop does."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from bgtasks.errors import StoreError, StoreUnavailable
from bgtasks.stores.contract import TIMEOUT, Listener

LEASE = 7.0
"""Seconds on the server's clock from a renewal to the lease's end."""

_RENEW_EVERY = 1.0
_RETRY_EVERY = 0.2
_TIME_TO_STOP = 1.0
# A newcomer cannot tell whether an outage has just ended, so it gives the others time to renew.
# That must be brief, because a dead process's jobs may wait for it on top of the lease.
_NEWCOMERS_WAIT = 1.4


class Lease:
    """`renew` and `expire` run on the thread's own loop, so they need their own connection.

    The caller has just made the first renewal, which it began at `since` on the monotonic clock.
    `renew` raises a `StoreError` when it fails. `expire` comes last, and closes the connection.
    """

    def __init__(
        self,
        renew: Callable[[], Awaitable[object]],
        expire: Callable[[], Awaitable[object]],
        listener: Listener,
        since: float,
    ) -> None:
        self._renew = renew
        self._expire = expire
        self._listener = listener
        self._renewed_at = since
        self._wary_until = time.monotonic() + _NEWCOMERS_WAIT
        self._loop = asyncio.new_event_loop()
        self._keeper = self._loop.create_task(self._keep())
        self.thread = threading.Thread(target=self._run, name="bgtasks-lease", daemon=True)
        self.thread.start()

    @property
    def may_judge_others(self) -> bool:
        """False just after an outage, when every lease has run out through no worker's fault."""
        now = time.monotonic()
        return now >= self._wary_until and now - self._renewed_at < LEASE / 2

    def end(self) -> None:
        with suppress(RuntimeError):  # The loop is closed: the lease has ended already.
            self._loop.call_soon_threadsafe(self._keeper.cancel)

    async def end_and_wait(self) -> None:
        """Afterwards no renewal registers the worker again, and the process may exit."""
        self.end()
        give_up_at = time.monotonic() + TIMEOUT
        while self.thread.is_alive():
            if time.monotonic() > give_up_at:
                raise StoreUnavailable("The store did not answer in time as a lease ended.")
            await asyncio.sleep(0.002)

    def _run(self) -> None:
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._keeper)
        self._loop.run_until_complete(self._expire())
        self._loop.run_until_complete(self._loop.shutdown_default_executor())
        self._loop.close()

    async def _keep(self) -> None:
        holds, pause = True, _RENEW_EVERY
        while True:
            await asyncio.sleep(pause)
            began = time.monotonic()
            left = self._renewed_at + LEASE - _TIME_TO_STOP - began
            if holds and left <= 0:
                holds = False
                self._listener.cut_off()
            try:
                async with asyncio.timeout(left if holds else None):
                    await self._renew()
            except (StoreError, TimeoutError):
                pause = _RETRY_EVERY
                continue
            if began - self._renewed_at >= LEASE / 2:
                self._wary_until = time.monotonic() + LEASE / 2
            self._renewed_at, pause = began, _RENEW_EVERY
            if not holds:
                holds = True
                self._listener.reconnected()


async def judging_time(
    lease: Lease | None, server_time: Callable[[], Awaitable[float]]
) -> float | None:
    """The time by which a lease must have ended for this process to retire its worker, if it may.

    The request to retire carries it. One that a network held back through an outage would
    otherwise arrive to find every lease run out, and take live workers' jobs.
    """
    read = await server_time()
    return read if lease is None or lease.may_judge_others else None
