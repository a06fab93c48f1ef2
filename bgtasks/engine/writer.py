"""The one writer of a process: work gathers during a commit and goes in the next."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from bgtasks.engine.log import logger
from bgtasks.engine.write import Write
from bgtasks.errors import StoreUnavailable
from bgtasks.stores.contract import TIMEOUT
from bgtasks.stores.rows import Commit, NewJob, Outcome, Reply, Report, Status

if TYPE_CHECKING:
    from bgtasks.engine.engine import Engine

T = TypeVar("T")

_JOBS_PER_COMMIT = 2000
_BYTES_PER_COMMIT = 16 * 2**20
_LONGEST_PAUSE = 0.5


class Writer:
    """Any thread may hand it work."""

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._woken = asyncio.Event()
        self._wanted = False
        self._number = 0
        self._writes: deque[Write] = deque()
        self._releases: deque[str] = deque()
        self._drops: deque[str] = deque()
        self._outcomes: deque[Outcome] = deque()
        self._reports: dict[str, Report] = {}
        self._holding: set[str] = set()
        self._one_at_a_time = 0
        self._resending = False
        self._in_flight: Sequence[Write] = ()
        self.must_reconcile = False
        self.fault: Exception | None = None
        """Why the latest commit failed, if it did."""
        self.progressed_at = time.monotonic()

    def submit(self, write: Write) -> Write:
        self._writes.append(write)
        self.wake()
        return write

    def release(self, write: Write, ids: Sequence[str]) -> None:
        """Release held jobs, once their write is through."""
        if not write.done:
            write.then(lambda: self.release(write, ids))
        elif not write.error:
            self._releases.extend(ids)
            self.wake()

    def finish(self, outcome: Outcome) -> None:
        self._outcomes.append(outcome)
        self.wake()

    def report(self, report: Report) -> bool:
        """Leave progress for the next commit, and say whether it is the only one waiting."""
        first = not self._reports
        self._reports[report.id] = report
        return first

    def wake(self) -> None:
        if self._wanted:
            return
        self._wanted = True
        if threading.get_ident() == self._thread:
            self._woken.set()
        else:
            with suppress(RuntimeError):  # The loop has closed; so has the supervisor.
                self._loop.call_soon_threadsafe(self._woken.set)

    async def flush(self) -> None:
        """Wait until all that was handed over so far is stored."""
        await self.submit(Write(())).stored()

    @property
    def unsent(self) -> list[NewJob]:
        return [job for write in (*self._in_flight, *self._writes) for job in write.jobs]

    def give_up(self, error: Exception) -> None:
        while self._writes:
            self._settle(self._writes.popleft(), error)

    async def run(self) -> None:
        pause = 0.02
        while True:
            await self._woken.wait()
            self._woken.clear()
            self._wanted = False
            if await self._commit():
                pause = 0.02
                # Let the callers and jobs that this commit set going add to the next one.
                await asyncio.sleep(0)
            else:
                await asyncio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)

    async def _commit(self) -> bool:
        engine, began = self._engine, time.monotonic()
        self._number += 1
        commit = Commit(self._number, engine.clock.now())
        writes = self._in_flight = self._gather(commit)
        try:
            await engine.dispatcher.prepare(commit)
            reply = await engine.store.commit(commit)
        except BaseException as error:
            self._put_back(commit, writes)
            if not isinstance(error, Exception):
                raise
            self._failed(error, writes, began)
            return False
        finally:
            self._in_flight = ()
        self._committed(commit, writes, reply)
        if self.must_reconcile:
            await self._reconcile()
        return True

    def _gather(self, commit: Commit) -> list[Write]:
        writes: list[Write] = []
        jobs = size = 0
        while self._writes:
            if writes and (
                self._one_at_a_time or jobs >= _JOBS_PER_COMMIT or size >= _BYTES_PER_COMMIT
            ):
                self.wake()
                break
            writes.append(write := self._writes.popleft())
            if write.step:
                commit.steps.append(write.step)
            else:
                (commit.hold if write.held else commit.insert).extend(write.jobs)
            for job in write.jobs:
                jobs += 1
                size += len(job.payload)
        commit.durable = bool(jobs or commit.steps)
        commit.release = _drain(self._releases)
        commit.drop = _drain(self._drops)
        commit.outcomes = _drain(self._outcomes)
        commit.reports = [self._reports.pop(id) for id in list(self._reports)]
        # If the death of a held job were lost, recovery would release that job.
        if commit.drop or (self._holding and not all(outcome.run for outcome in commit.outcomes)):
            commit.durable = True
        return writes

    def _committed(self, commit: Commit, writes: Sequence[Write], reply: Reply) -> None:
        if self.fault:
            logger.warning("The store %s is back.", self._engine.store.location)
        elif reply.rejected and not self._resending:
            logger.warning(
                "The store rejected %d late outcome(s): those jobs had passed to another worker.",
                reply.rejected,
            )
        self.fault, self._resending, self.progressed_at = None, False, time.monotonic()
        self._one_at_a_time = max(0, self._one_at_a_time - 1)
        if self._holding:
            self._holding.difference_update(commit.release, [one.id for one in commit.outcomes])
        if commit.hold:
            self._holding.update([job.id for job in commit.hold])
        for write in writes:
            self._settle(write, None)
        self._engine.committed(commit, reply)

    def _put_back(self, commit: Commit, writes: Sequence[Write]) -> None:
        self._writes.extendleft(reversed(writes))
        self._releases.extend(commit.release)
        self._drops.extend(commit.drop)
        self._outcomes.extend(commit.outcomes)
        for report in commit.reports:
            self._reports.setdefault(report.id, report)
        # It may have been applied all the same, and have claimed jobs that we never heard of.
        self.must_reconcile = self._resending = True
        self._engine.dispatcher.unclaim()
        self.wake()

    def _failed(self, error: Exception, writes: Sequence[Write], began: float) -> None:
        outage = isinstance(error, StoreUnavailable)
        if not self.fault:
            logger.error(
                "Cannot write to the store %s, and will keep trying: %s",
                self._engine.store.location,
                error,
                exc_info=None if outage else error,
            )
        self.fault = error
        if not outage and len(writes) > 1:
            # Perhaps one bad job is the cause. It must fail only its own outbox.
            self._one_at_a_time = len(writes)
            return
        failure = StoreUnavailable(f"The store {self._engine.store.location} failed: {error}")
        kept = []
        for write in _drain(self._writes):
            alone = not outage and write in writes
            # Never on the first failure: that can be a stale connection, or a blocked loop.
            overdue = write.failed_at is not None and time.monotonic() - write.failed_at >= TIMEOUT
            write.failed_at = write.failed_at or began
            wanted = [withdraw for waiter, withdraw in write.waiters if not waiter.done()]
            if any(wanted) and (alone or (overdue and not write.step)):
                self._settle(write, failure)
                continue
            if overdue and not write.step:
                write.tell_waiters(failure, self._loop)
            # A write that nobody waits for has nobody to try again for it, so it stays; but if
            # it may be the cause, it goes behind the others.
            self._writes.append(write) if alone else kept.append(write)
        self._writes.extendleft(reversed(kept))

    def _settle(self, write: Write, error: Exception | None) -> None:
        write.error, write.done = error, True
        self._engine.depth.settled += len(write.jobs)
        if error and write.held:
            self._drops.extend(job.id for job in write.jobs)
        write.tell_waiters(error, self._loop)
        for sequel in write.sequels:
            sequel()

    async def _reconcile(self) -> None:
        """Hand back what the store thinks that we own, and we do not."""
        try:
            owned = await self._engine.store.owned()
        except StoreUnavailable:
            return
        self.must_reconcile = False
        known = {*self._holding, *self._drops, *self._engine.dispatcher.attempts}
        known.update(
            [outcome.id for outcome in list(self._outcomes)], [job.id for job in self.unsent]
        )
        for id, status, run, used in owned:
            if id in known:
                continue
            if status == Status.HELD:
                self._releases.append(id)
                self.wake()
            else:
                self.finish(Outcome(id, run, Status.SCHEDULED, used))


def _drain(queue: deque[T]) -> list[T]:
    """Empty a queue that other threads may be adding to."""
    return [queue.popleft() for _ in range(len(queue))] if queue else []
