"""Decides what this process has room for, and starts what the store hands it."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from bgtasks.clock import CancelTimer
from bgtasks.engine.attempt import Attempt
from bgtasks.engine.verdicts import Stop
from bgtasks.stores.rows import Claim, Commit, Outcome, Reply, Status
from bgtasks.tasks.definition import Definition, registry

if TYPE_CHECKING:
    from bgtasks.engine.engine import Engine


_SMALLEST_SHARE = 25


class Dispatcher:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self.attempts: dict[str, Attempt] = {}
        self.serving = False
        self.wants_more = False
        """Whether the last claim may have got only a share of what there is room for."""
        self.idle = asyncio.Event()
        self.idle.set()
        self._has_lease = True
        self._claiming = False
        self._claim_is_void = False
        self._busy: dict[str, int] = defaultdict(int)
        self._suspects = 0
        self._resuming: dict[str, deque[tuple[Attempt, asyncio.Future[None]]]] = defaultdict(deque)
        self._tasks: Mapping[str, Definition] | None = None
        self._names: frozenset[str] = frozenset()
        self._any_unreplayable = False
        self._due: float | None = None
        self._cancel_timer: CancelTimer | None = None

    async def prepare(self, commit: Commit) -> None:
        """Add a claim for the free slots to a commit."""
        if self._tasks is not registry.by_name:
            await self.declare(replace=self._engine.settings.run_jobs)
        if not (self.serving and self._has_lease):
            return
        settings, busy = self._engine.settings, self._busy
        if settings.queues is None:
            other_slots = self._share(settings.concurrency, 0)
            slots = {queue: self._share(settings.concurrency, busy[queue]) for queue in busy}
        else:
            other_slots = 0
            slots = {
                queue: self._share(most, busy[queue]) for queue, most in settings.queues.items()
            }
        commit.claim = Claim(self._names, slots, other_slots, suspect=not self._suspects)
        # At most once must hold through a power loss, which could otherwise undo a claim.
        commit.durable |= self._any_unreplayable
        self._claiming, self._claim_is_void = True, False

    def _share(self, most: int, busy: int) -> int:
        """A server is asked for half the slots at a time, so that it works while the rest run."""
        if self._engine.store_is_remote and most >= 2 * _SMALLEST_SHARE:
            return min(most - busy, (most + 1) // 2)
        return most - busy

    async def declare(self, *, replace: bool) -> None:
        """Tell the store the tasks' limits. Only a process that runs jobs overrules another's."""
        tasks = registry.by_name
        limits = {name: task.limit for name, task in tasks.items() if replace or task.limit}
        if limits:
            await self._engine.store.declare(limits, self._engine.clock.now(), replace=replace)
        if replace or not self._engine.settings.run_jobs:
            self._tasks, self._names = tasks, frozenset(tasks)
            self._any_unreplayable = not all(task.options.replay for task in tasks.values())

    def unclaim(self) -> None:
        self._claiming = self.wants_more = False
        for queue in list(self._resuming):
            self._resume(queue)

    def start(self, reply: Reply) -> None:
        engine, attempts, tasks = self._engine, self.attempts, self._tasks
        usable, now = self.serving and not self._claim_is_void, engine.clock.now()
        for job in reply.claimed:
            if job.id in attempts:
                # The store lost our claim or our lease, but that attempt has not ended yet.
                attempts[job.id].job = job
            elif usable:
                assert tasks is not None
                attempt = attempts[job.id] = Attempt(engine, tasks[job.task], job, now)
                self._busy[job.queue] += 1
                self._suspects += attempt.is_suspect
            else:
                engine.writer.finish(Outcome(job.id, job.run, Status.SCHEDULED, job.used))
        if attempts:
            self.idle.clear()
        for id in reply.cancelling:
            if id in attempts:
                attempts[id].stop(Stop.CANCELLED)
        self.unclaim()
        self.wants_more = engine.store_is_remote and len(reply.claimed) >= _SMALLEST_SHARE
        if self.serving and reply.next_due != self._due:
            self.wake_at(reply.next_due)

    def finished(self, attempt: Attempt, outcome: Outcome) -> None:
        if self.attempts.pop(outcome.id, None) is None:
            return
        self._engine.writer.finish(outcome)
        if attempt.has_slot:
            self._free_slot(attempt)
        if not self.attempts:
            self.idle.set()

    def stop_all(self, reason: Stop) -> None:
        for attempt in list(self.attempts.values()):
            attempt.stop(reason)

    def cut_off(self) -> None:
        self._has_lease, self._claim_is_void = False, True
        self.stop_all(Stop.CUT_OFF)

    def reconnected(self) -> None:
        self._has_lease = True
        self._engine.writer.wake()

    def wake_at(self, due: float | None) -> None:
        if self._cancel_timer:
            self._cancel_timer()
        self._due = due
        self._cancel_timer = None if due is None else self._engine.clock.call_at(due, self._ring)

    def _ring(self) -> None:
        self._due = self._cancel_timer = None
        self._engine.writer.wake()

    @asynccontextmanager
    async def slot_lent(self, attempt: Attempt) -> AsyncIterator[None]:
        """Let other jobs have an attempt's slot while it waits for one of them."""
        attempt.waits += 1
        if attempt.has_slot:
            self._free_slot(attempt)
            self._engine.writer.wake()
        try:
            yield
        finally:
            attempt.waits -= 1
            if self._needs_slot(attempt) and not attempt.stopped:
                resumed = asyncio.get_running_loop().create_future()
                self._resuming[attempt.job.queue].append((attempt, resumed))
                self._resume(attempt.job.queue)
                await resumed

    def _needs_slot(self, attempt: Attempt) -> bool:
        # What an attempt spawned can outlive it, and even meet the next attempt of its job.
        is_live = self.attempts.get(attempt.job.id) is attempt
        return is_live and not (attempt.has_slot or attempt.waits)

    def _free_slot(self, attempt: Attempt) -> None:
        queue = attempt.job.queue
        attempt.has_slot = False
        self._suspects -= attempt.is_suspect
        self._busy[queue] -= 1
        if not self._busy[queue]:
            del self._busy[queue]
        if self._resuming:
            self._resume(queue)

    def _resume(self, queue: str) -> None:
        """Give free slots back to attempts that lent theirs, unless a claim counts on them."""
        settings, waiting = self._engine.settings, self._resuming[queue]
        most = settings.queues[queue] if settings.queues else settings.concurrency
        while waiting and not self._claiming and self._busy[queue] < most:
            attempt, resumed = waiting.popleft()
            if self._needs_slot(attempt):
                attempt.has_slot = True
                self._busy[queue] += 1
                self._suspects += attempt.is_suspect
            if not resumed.done():
                resumed.set_result(None)
        if not waiting:
            del self._resuming[queue]
