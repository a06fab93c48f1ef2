"""A clock that moves only when it is told to."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from bgtasks.clock import CancelTimer, Clock

_Timer = tuple[float, asyncio.AbstractEventLoop, Callable[[], object]]


class ManualClock(Clock):
    """For `Supervisor(clock=...)`. Any thread may move it."""

    def __init__(self, now: float = 1_800_000_000.0) -> None:
        self._now = now
        self._timers: dict[object, _Timer] = {}

    def now(self) -> float:
        return self._now

    def call_at(self, when: float, callback: Callable[[], object]) -> CancelTimer:
        loop, key = asyncio.get_running_loop(), object()
        self._timers[key] = when, loop, callback
        # Checked afterwards, so that a move made by another thread just now is not missed.
        if when <= self._now and self._take(key):
            return loop.call_soon(callback).cancel
        return lambda: self._take(key)

    def align(self, store_time: float, asked_at: float) -> None:
        """It follows no store."""

    def advance(self, seconds: float) -> None:
        self.move_to(self._now + seconds)

    def move_to(self, now: float) -> None:
        self._now = now
        for key, (when, loop, callback) in self._timers.copy().items():
            if when <= now and self._take(key):
                with suppress(RuntimeError):  # The loop has closed.
                    loop.call_soon_threadsafe(callback)

    def _take(self, key: object) -> bool:
        """Remove a timer. Of several threads that try, only one is told that it did."""
        return self._timers.pop(key, None) is not None
