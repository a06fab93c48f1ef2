"""Names the task that blocks the event loop, which only another thread can see."""

import asyncio
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

from bgtasks.engine.log import logger

if TYPE_CHECKING:
    from bgtasks.engine.attempt import Attempt
    from bgtasks.engine.engine import Engine

_BEAT = 0.2
_BLOCKED_BEATS = 2


class Watchdog(threading.Thread):
    def __init__(self, engine: "Engine") -> None:
        super().__init__(name="bgtasks-watchdog", daemon=True)
        self._loop = engine.loop
        self._dispatcher = engine.dispatcher
        self._ended = threading.Event()
        self._warned: set[str] = set()

    def end(self) -> None:
        self._ended.set()

    def run(self) -> None:
        answered = threading.Event()
        answered.set()
        suspect, beats = None, 0
        while not self._ended.wait(_BEAT) and not self._loop.is_closed():
            running = self._running_attempt()
            if answered.is_set() or running is not suspect:
                suspect, beats = running, 0
            elif suspect and (beats := beats + 1) == _BLOCKED_BEATS:
                self._warn(suspect)
            if running and answered.is_set():
                answered.clear()
                with suppress(RuntimeError):  # The loop has closed.
                    self._loop.call_soon_threadsafe(answered.set)

    def _running_attempt(self) -> "Attempt | None":
        runner = asyncio.current_task(self._loop)
        attempts = list(self._dispatcher.attempts.values()) if runner else []
        return next((attempt for attempt in attempts if attempt.runner is runner), None)

    def _warn(self, attempt: "Attempt") -> None:
        if attempt.task.name not in self._warned:
            self._warned.add(attempt.task.name)
            logger.warning(
                "Job %s of %s has blocked the event loop for over %.1f s, and every request with "
                "it. Make the task a plain `def`, or give it executor='process'.",
                *(attempt.job.id, attempt.task.name, _BEAT * _BLOCKED_BEATS),
            )
