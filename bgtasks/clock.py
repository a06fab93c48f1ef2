"""The time that jobs are scheduled by. Tests replace it with a clock that they move by hand."""

import asyncio
import time
from collections.abc import Callable

CancelTimer = Callable[[], object]

_TOLERATED_DRIFT = 0.05


class Clock:
    """The wall clock, corrected to the store's where the store is another machine."""

    def __init__(self) -> None:
        self._offset = 0.0

    def now(self) -> float:
        return time.time() + self._offset

    def call_at(self, when: float, callback: Callable[[], object]) -> CancelTimer:
        """Call back on the running loop at about `when`, possibly a little early."""
        return asyncio.get_running_loop().call_later(when - self.now(), callback).cancel

    def align(self, store_time: float, asked_at: float) -> None:
        """Follow the store, which read `store_time` between `asked_at` and now.

        A reading inside that interval proves nothing, so a slow reply never moves the clock.
        """
        answered_at = self.now()
        if store_time > answered_at + _TOLERATED_DRIFT:
            self._offset += store_time - answered_at
        elif store_time < asked_at - _TOLERATED_DRIFT:
            self._offset += store_time - asked_at
