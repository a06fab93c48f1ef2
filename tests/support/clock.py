import asyncio

from bgtasks.clock import Clock


class ManualClock(Clock):
    def __init__(self, now=1_800_000_000.0):
        self._now = now
        self._timers = {}

    def now(self):
        return self._now

    def call_at(self, when, callback):
        loop, key = asyncio.get_running_loop(), object()
        if when <= self._now:
            return loop.call_soon(callback).cancel
        self._timers[key] = when, loop, callback
        return lambda: self._timers.pop(key, None)

    def align(self, store_time, asked_at):
        """It follows no store."""

    def advance(self, seconds):
        self._now += seconds
        for key, (when, loop, callback) in list(self._timers.items()):
            if when <= self._now and self._timers.pop(key, None):
                loop.call_soon_threadsafe(callback)
