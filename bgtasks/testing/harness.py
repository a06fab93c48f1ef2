"""Keeps every supervisor of one test on a memory store and a shared manual clock.

A supervisor stays on the loop where its app opened it. One that is needed while no app has it
open is parked: opened on a loop of the harness's own, until an app opens it again.
"""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from bgtasks.engine import harness
from bgtasks.engine.attempt import Attempt
from bgtasks.engine.engine import Engine
from bgtasks.engine.locate import open_engines
from bgtasks.engine.loop_thread import LoopThread
from bgtasks.stores import store_for
from bgtasks.stores.rows import JobRow
from bgtasks.supervisor import Supervisor
from bgtasks.testing.callers import BLOCKING, Caller, finish, running_loop
from bgtasks.testing.clock import ManualClock
from bgtasks.testing.store import KeepingStore
from bgtasks.testing.turns import take_turn


class Failure(NamedTuple):
    attempt: Attempt
    error: BaseException


class MemoryHarness:
    def __init__(self, clock: ManualClock, timeout: float | None) -> None:
        self.clock = clock
        self.timeout = timeout
        self.failures: list[Failure] = []
        self._began = clock.now()
        self._stores: dict[Engine, KeepingStore] = {}
        self._default = Supervisor("memory://").engine
        """For the calls that come before any app has started."""
        self._parking = LoopThread()
        self._parking_lock = threading.Lock()
        self._on_real_stores: set[Engine] = set()

    def equip(self, engine: Engine) -> None:
        if engine not in self._stores:
            self._stores[engine] = KeepingStore()
        engine.borrow(self._stores[engine], self.clock)

    def spare_engine(self) -> Engine:
        return self._opened(next(reversed(self._stores), self._default))

    def failed(self, attempt: Attempt, error: BaseException) -> None:
        self.failures.append(Failure(attempt, error))

    @asynccontextmanager
    async def waiting_for(self, id: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self.timeout) as patience:
                yield
        except TimeoutError:
            if not patience.expired():
                raise
            raise RuntimeError(
                f"Waited {self.timeout:g} s for job {id}, but in this test jobs run only when "
                "asked. Call background_jobs.drain() or advance() first."
            ) from None

    async def begin(self, caller: Caller) -> None:
        """Take charge, also of the apps that a longer-lived fixture has already started."""
        harness.active = self
        for engine in _live(open_engines):
            if not engine.has_borrowed:
                self._on_real_stores.add(engine)
            await caller.run_on(engine.loop, engine.close())
            if not engine.on_demand:
                await caller.run_on(engine.loop, engine.open())

    async def end(self, caller: Caller) -> None:
        harness.active = None
        try:
            for engine in _live(list(self._stores)):
                await caller.run_on(engine.loop, self._hand_back(engine))
        finally:
            self._parking.end()

    def rows(self) -> list[JobRow]:
        """Every job, oldest first. It blocks, even in an async test."""
        rows = []
        for engine, store in list(self._stores.items()):
            self._opened(engine)
            if engine.loop is running_loop() or not engine.loop.is_running():
                unsent = engine.writer.unsent
            else:
                unsent = []
                finish(BLOCKING.run_on(engine.loop, engine.writer.flush()))
            rows += self._parking.submit(store.rows(unsent, self.clock.now())).result()
        return sorted(rows, key=lambda row: row.id)

    async def run_until(self, end: float, caller: Caller, *, stop_at_failure: bool) -> None:
        """Run what is due, then move to each time that more falls due, as far as `end`."""
        engines = [self._opened(engine) for engine in list(self._stores) or [self._default]]
        # An async test's resources live on its loop, so jobs with no app of their own run there.
        visitors = [one for one in engines if caller.loop and one.loop is self._parking.loop]
        try:
            for engine in visitors:
                await engine.open(on_demand=True)
            while True:
                due = await self._settle(engines, caller)
                if self.clock.now() >= end or (stop_at_failure and self.failures):
                    return
                self.clock.move_to(min([end, *due]))
        finally:
            for engine in visitors:
                await caller.run_on(self._parking.loop, engine.open(on_demand=True))

    async def _settle(self, engines: list[Engine], caller: Caller) -> list[float]:
        """Give the engines turns until none has work, and say when each will next have some."""
        while True:
            turns = []
            for engine in engines:
                # Beside an app, the default supervisor would make every tick a second time.
                since = None if engine is self._default and len(engines) > 1 else self._began
                turn = take_turn(engine, since, self.timeout)
                turns.append(await caller.run_on(engine.loop, turn))
            # One supervisor's job may have given work to another.
            if len(engines) == 1 or not any(turn.ran_jobs for turn in turns):
                return [turn.next_due for turn in turns if turn.next_due is not None]

    def _opened(self, engine: Engine) -> Engine:
        with self._parking_lock:
            if not _live([engine]):
                self._parking.submit(engine.open(on_demand=True)).result()
        return engine

    async def _hand_back(self, engine: Engine) -> None:
        """Close an engine; and if its app outlives the test, let it run jobs as usual again."""
        await engine.close()
        if engine.on_demand:
            return
        if engine not in self._on_real_stores:
            # The test started this app, so its real store has never been touched.
            engine.borrow(store_for("memory://"), engine.clock)
        await engine.open()
        await engine.serve()


def _live(engines: list[Engine]) -> list[Engine]:
    return [engine for engine in engines if engine.is_open and not engine.loop.is_closed()]
