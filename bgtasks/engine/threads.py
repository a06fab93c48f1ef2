"""The supervisor's own threads, so that blocked jobs never starve the app's `def` routes.

They are daemons, unlike those of the standard pool, so a stuck job cannot keep the process from
exiting. Their number needs no limit of its own: the queues' slots bound it.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any

from bgtasks.integrations import django

_IDLE_SECONDS = 30


class Running:
    """A function that runs in a thread."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function
        self._context = copy_context()
        self._value: Any = None
        self._error: BaseException | None = None
        self._waiter: asyncio.Future[None] | None = None
        self.done = False

    def call(self) -> None:
        try:
            self._value = self._context.run(_call_and_tidy, self._function)
        except BaseException as error:
            self._error = error

    def announce(self) -> None:
        self.done = True
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def wait(self) -> asyncio.Future[None]:
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter

    def result(self) -> Any:
        if self._error is not None:
            raise self._error
        return self._value


def _call_and_tidy(function: Callable[[], Any]) -> Any:
    try:
        return function()
    finally:
        if django.is_set_up():
            django.close_connections()


class Threads:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._work: SimpleQueue[Running | None] = SimpleQueue()
        self._finished: deque[Running] = deque()
        self._lock = threading.Lock()
        self._idle = 0
        self._busy = 0
        self._when_quiet: Callable[[], None] | None = None

    def run(self, function: Callable[[], Any]) -> Running:
        running = Running(function)
        with self._lock:
            if self._idle:
                self._idle -= 1
            else:
                threading.Thread(target=self._serve, name="bgtasks-job", daemon=True).start()
            self._busy += 1
        self._work.put(running)
        return running

    def close(self, when_quiet: Callable[[], None]) -> None:
        """End the threads, and call back, from any thread, once none runs a job."""
        with self._lock:
            self._when_quiet = when_quiet
            for _ in range(self._idle + self._busy):
                self._work.put(None)
            if not self._busy:
                when_quiet()

    def _serve(self) -> None:
        while running := self._next():
            running.call()
            with self._lock:
                self._busy -= 1
                self._idle += 1
                if self._when_quiet and not self._busy:
                    self._when_quiet()
                # One wake-up of the loop serves all that finish before it comes.
                first = not self._finished
                self._finished.append(running)
            del running
            if first:
                with suppress(RuntimeError):  # The loop has closed.
                    self._loop.call_soon_threadsafe(self._announce)

    def _next(self) -> Running | None:
        while True:
            with suppress(Empty):
                return self._work.get(timeout=_IDLE_SECONDS)
            with self._lock:
                if self._idle:
                    self._idle -= 1
                    return None

    def _announce(self) -> None:
        with self._lock:
            finished, self._finished = self._finished, deque()
        for running in finished:
            running.announce()
