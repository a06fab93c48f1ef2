"""Ties the writer, the dispatcher and the chores to one store, from opening to closing."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from typing import Any, TypeVar

from bgtasks.clock import Clock
from bgtasks.engine import harness, housekeeping, joining, shutdown
from bgtasks.engine.changes import Changes
from bgtasks.engine.collector import Collector
from bgtasks.engine.depth import Depth
from bgtasks.engine.dispatcher import Dispatcher
from bgtasks.engine.gridlock import Gridlock
from bgtasks.engine.job import Call
from bgtasks.engine.life import Life
from bgtasks.engine.locate import open_engines
from bgtasks.engine.loop_thread import run_on
from bgtasks.engine.scheduler import Scheduler
from bgtasks.engine.settings import Settings, Wrapper
from bgtasks.engine.tallies import Tallies
from bgtasks.engine.threads import Threads
from bgtasks.engine.tracing import Tracing
from bgtasks.engine.watchdog import Watchdog
from bgtasks.engine.write import Write
from bgtasks.engine.writer import Writer
from bgtasks.integrations import django
from bgtasks.records import State
from bgtasks.stores.contract import Store
from bgtasks.stores.rows import Commit, Count, NewJob, Reply, Step

T = TypeVar("T")


class Engine:
    """It can be opened again once closed, on any loop; its parts are made anew each time."""

    loop: asyncio.AbstractEventLoop
    dispatcher: Dispatcher

    def __init__(self, store: Store, settings: Settings, clock: Clock) -> None:
        self.store = store
        self.settings = settings
        self.clock = clock
        self.collector = Collector()
        self.app: Any = None
        self.state: Mapping[str, Any] = {}
        self.is_open = False
        self.is_starting = False
        """Whether it is open and will run jobs, but has not been told to `serve` yet."""
        self.store_is_remote = False
        self.on_demand = False
        """Whether a request opened it, so that no lifespan or `with` block will close it."""
        self.tracing: Tracing | None = None
        self.wrappers: list[Wrapper] = []
        self.harness: harness.Harness | None = None
        self.next_due: float | None = None
        """When a waiting job could next start, as of the latest commit."""
        self._own_parts: tuple[Store, Clock] | None = None
        self._life: Life | None = None

    async def open(self, *, create: bool = True, on_demand: bool = False) -> None:
        """Open the store and accept calls. No job starts before `serve`."""
        former_store, stranded = self.store, await self._end_former_life()
        self.on_demand, self.harness = on_demand, harness.active
        if self.harness:
            self.harness.equip(self)
        self.loop = asyncio.get_running_loop()
        self.writer = Writer(self)
        self.dispatcher = Dispatcher(self)
        self.scheduler = Scheduler(self)
        self.depth = Depth(self.settings.max_depth)
        self.changes = Changes()
        self.gridlock = Gridlock(self)
        self.tallies = Tallies(self)
        self.threads = Threads()
        self.watchdog = Watchdog(self)
        self.cores = asyncio.Semaphore(os.cpu_count() or 1)
        self.refresh_wrappers()
        async with AsyncExitStack() as on_failure:
            on_failure.callback(self.give_back)
            await self.store.open(create=create)
            on_failure.push_async_callback(self.store.close)
            presence = await joining.join(self)
            on_failure.pop_all()
        self._life = Life(self, presence)
        self.is_open, self.is_starting = True, self.settings.run_jobs
        open_engines.append(self)
        if stranded and self.store is former_store:
            self.writer.submit(Write(stranded))

    def borrow(self, store: Store, clock: Clock) -> None:
        """Use another store and clock from the next opening until the closing."""
        self._own_parts = self._own_parts or (self.store, self.clock)
        self.store, self.clock = store, clock

    def give_back(self) -> None:
        if self._own_parts:
            (self.store, self.clock), self._own_parts = self._own_parts, None

    @property
    def has_borrowed(self) -> bool:
        return self._own_parts is not None

    async def serve(self) -> None:
        """Start running jobs and schedules, unless the settings say to only enqueue."""
        self.is_starting = False
        if self.harness or not self.settings.run_jobs:
            return
        self.refresh_wrappers()
        self.scheduler.awake_since = self.clock.now()
        await housekeeping.survive(self.scheduler.fire)
        self.dispatcher.serving = True
        self.watchdog.start()
        self.scheduler.wake()
        self.writer.wake()

    async def drain(self) -> None:
        """Stop running jobs, but go on accepting calls."""
        await shutdown.drain(self, self.settings.shutdown_timeout)

    async def close(self) -> None:
        if self._life:
            await self._life.end()

    async def wait_closed(self) -> None:
        if self._life:
            await asyncio.wait([self._life.task])

    @property
    def loop_is_closing(self) -> bool:
        """Whether every task is being cancelled, as at the end of `asyncio.run`."""
        return self._life is not None and self._life.task.cancelling() > 0

    def check_open(self) -> None:
        if not self.is_open:
            raise RuntimeError(
                "The supervisor is not open. Use it while the app runs, or inside "
                "`async with supervisor:`."
            )

    def on_own_loop(self) -> bool:
        with suppress(RuntimeError):
            return asyncio.get_running_loop() is self.loop
        return False

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Run a coroutine on the engine's loop, from that loop or any other."""
        if not self.is_open:
            work.close()
            self.check_open()
        if self.on_own_loop():
            return await work
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.loop))

    def block_on(self, work: Coroutine[Any, Any, T]) -> T:
        """`run` for a thread that has no loop."""
        return asyncio.run_coroutine_threadsafe(self.run(work), self.loop).result()

    def send(self, calls: Sequence[Call], *, held: bool = False, step: Step | None = None) -> Write:
        """Start storing calls, together. Raises if the store is at `max_depth`."""
        write = Write([call.job for call in calls], held, step)
        try:
            self.check_open()
            self.depth.admit(len(calls))
            for call in calls:
                call.write = write
            self.writer.submit(write)
            # Another thread may have closed it meanwhile, and made its last commit without this.
            if not self.is_open and self.writer.take_back(write):
                self.check_open()
        except RuntimeError as error:
            for call in calls:
                call.write, call.dropped = None, str(error)
            raise
        return write

    async def change(
        self, operation: Callable[[Sequence[str], float], Awaitable[int]], ids: Sequence[str]
    ) -> int:
        """Cancel, retry or delete jobs, and let this process act on it at once."""
        changed = await operation(ids, self.clock.now())
        self.changes.announce(ids)
        self.writer.wake()
        return changed

    def committed(self, commit: Commit, reply: Reply) -> None:
        self.depth.claimed += len(reply.claimed)
        self.next_due = reply.next_due
        self.dispatcher.start(reply)
        if self.changes.watched:
            for changed in (commit.outcomes, commit.reports, reply.claimed):
                self.changes.announce([one.id for one in changed])
        if self.scheduler.awaited and any(
            one.id in self.scheduler.awaited for one in commit.outcomes
        ):
            self.scheduler.wake()

    def refresh_wrappers(self) -> None:
        self.tracing = self.tracing or Tracing.if_configured()
        wrappers: list[Wrapper] = [self.tracing.span] if self.tracing else []
        if django.is_set_up():
            wrappers.append(django.own_orm_thread)
        self.wrappers = wrappers + self.settings.wrappers

    async def align_clock(self) -> None:
        asked_at = self.clock.now()
        store_time = await self.store.time()
        self.store_is_remote = store_time is not None
        if store_time is not None:
            self.clock.align(store_time, asked_at)

    async def measure_depth(self) -> list[Count]:
        mark = self.depth.mark()
        counts = (await self.store.census()).counts
        waiting = (State.SCHEDULED, State.QUEUED)
        self.depth.correct(sum(one.jobs for one in counts if one.status.state in waiting), mark)
        return counts

    def stop_accepting(self) -> None:
        self.is_open = False
        if self in open_engines:
            open_engines.remove(self)

    async def _end_former_life(self) -> list[NewJob]:
        """Make way for a new opening. Returns the jobs that a closed loop never got to store."""
        life = self._life
        if life is None or life.task.done():
            return []
        if self.loop.is_closed():
            self._life, stranded = None, self.writer.unsent
            await life.clear_away()
            return stranded
        if not self.on_demand:
            raise RuntimeError("This supervisor is open already. Open it in one place only.")
        await run_on(self.loop, life.end())
        return []
