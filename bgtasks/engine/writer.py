"""The one writer of a process: work gathers during a commit and goes in the next.

A commit that fails is put back whole. What follows depends on why it failed:

- The store is away. All is tried again after a growing pause, and callers who have waited for
  `TIMEOUT` are told.
- The store is full, so it refuses only new jobs. During the pause, *lean* commits without them go
  on recording outcomes and claiming, which is what makes room.
- One write is bad. Each write of that commit is then a suspect and goes alone, and the one that
  fails again straight after a success is given up.
"""

import asyncio
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from bgtasks.engine.housekeeping import survive
from bgtasks.engine.log import logger
from bgtasks.engine.pending import Pending
from bgtasks.engine.write import Write
from bgtasks.errors import StoreUnavailable
from bgtasks.stores.contract import TIMEOUT
from bgtasks.stores.rows import Commit, NewJob, Outcome, Reply, Report, Status

if TYPE_CHECKING:
    from bgtasks.engine.engine import Engine

_FIRST_PAUSE = 0.02
_LONGEST_PAUSE = 0.5
_CROWD = 8
"""How many callers of one commit show that the process is under load."""
_TURNS_TO_COME_BACK = 3
"""The turns of the loop that a server takes to read its clients' next requests and handle them."""


class Writer:
    """Any thread may hand it work."""

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._woken = asyncio.Event()
        self._wanted = False
        self._number = 0
        self._pending = Pending()
        self._in_flight: Sequence[Write] = ()
        self._holding: dict[str, NewJob] = {}
        """The jobs that the store holds for this process's requests."""
        self._last_failed = False
        self._lean = False
        self._crowded = False
        self._pause = _FIRST_PAUSE
        self.must_reconcile = False
        self.fault: Exception | None = None
        """Why the store takes no new jobs, while it does not."""
        self.progressed_at = time.monotonic()

    def submit(self, write: Write) -> Write:
        self._pending.writes.append(write)
        self.wake()
        return write

    def take_back(self, write: Write) -> bool:
        """Withdraw a write, unless a commit has taken it."""
        try:
            self._pending.writes.remove(write)
        except ValueError:
            return False
        return True

    def release(self, write: Write, ids: Sequence[str]) -> None:
        """Release held jobs, once their write is through."""
        if not write.done:
            write.then(partial(self.release, write, ids))
        elif not write.error:
            self._pending.releases.extend(ids)
            self.wake()

    def finish(self, outcome: Outcome) -> None:
        self._pending.outcomes.append(outcome)
        self.wake()

    def report(self, report: Report) -> bool:
        """Leave progress for the next commit, and say whether it is the only one waiting."""
        first = not self._pending.reports
        self._pending.reports[report.id] = report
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
        return [job for write in (*self._in_flight, *self._pending.writes) for job in write.jobs]

    def give_up(self, error: Exception) -> None:
        while self._pending.writes:
            self._settle(self._pending.writes.popleft(), error)

    async def run(self) -> None:
        while True:
            await self._woken.wait()
            self._woken.clear()
            self._wanted = False
            pause = await self._commit(lean=self._lean)
            if self._engine.dispatcher.wants_more:
                self.wake()
                continue
            # Even 0 lets the callers and jobs that a commit set going add to the next.
            await asyncio.sleep(pause)
            # A store that shares the GIL cannot commit while a crowd comes back, as a server can.
            # So one commit for their releases and their next jobs is cheaper than two.
            if self._crowded and not self._engine.store_is_remote:
                for _ in range(_TURNS_TO_COME_BACK):
                    await asyncio.sleep(0)

    async def _commit(self, *, lean: bool) -> float:
        """Make one commit, and say how long to pause before the next."""
        engine, began = self._engine, time.monotonic()
        self._number += 1
        commit = Commit(self._number, engine.clock.now(), held=self._holding)
        writes = self._in_flight = self._pending.fill(commit, lean=lean)
        self._crowded = len(writes) >= _CROWD
        if self._crowded:
            engine.collector.make_room()
        commit.durable = self._must_be_durable(commit)
        after_success = not self._last_failed
        try:
            await engine.dispatcher.prepare(commit)
            reply = await engine.store.commit(commit)
        except BaseException as error:
            self._put_back(commit, writes)
            if not isinstance(error, Exception) or self._loop.is_closed():
                raise
            self._failed(error, writes, began, after_success=after_success)
            return self._back_off(go_lean=bool(writes) and not lean)
        finally:
            self._in_flight = ()
        self._committed(commit, writes, reply, lean=lean)
        if self.must_reconcile:
            await survive(self._reconcile)
        return 0

    def _must_be_durable(self, commit: Commit) -> bool:
        if commit.hold or commit.insert or commit.steps or commit.drop:
            return True
        # If the death of a held job were lost, recovery would release that job.
        return bool(self._holding) and not all(outcome.run for outcome in commit.outcomes)

    def _committed(
        self, commit: Commit, writes: Sequence[Write], reply: Reply, *, lean: bool
    ) -> None:
        # An outcome that is sent again is rejected if it did arrive the first time.
        if reply.rejected and not self._last_failed:
            logger.warning(
                "The store rejected %d late outcome(s): those jobs had passed to another worker.",
                reply.rejected,
            )
        self._last_failed, self.progressed_at = False, time.monotonic()
        if not lean:
            if self.fault:
                logger.warning("The store %s is back.", self._engine.store.location)
            self.fault, self._pause = None, _FIRST_PAUSE
            if self._pending.writes:
                self.wake()
        if self._holding:
            for id in commit.release + [one.id for one in commit.outcomes if not one.run]:
                self._holding.pop(id, None)
        for job in commit.hold:
            self._holding[job.id] = job
        for write in writes:
            self._settle(write, None)
        self._engine.committed(commit, reply)

    def _settle(self, write: Write, error: Exception | None) -> None:
        self._engine.depth.settled += len(write.jobs)
        if error and write.held:
            # They may have been stored all the same.
            self._pending.drops.extend(job.id for job in write.jobs)
        write.settle(error, self._loop)

    def _put_back(self, commit: Commit, writes: Sequence[Write]) -> None:
        self._pending.put_back(commit, writes)
        # It may have been applied all the same, and have claimed jobs that we never heard of.
        self.must_reconcile = self._last_failed = True
        self._engine.dispatcher.unclaim()
        self.wake()

    def _failed(
        self, error: Exception, writes: Sequence[Write], began: float, *, after_success: bool
    ) -> None:
        location, outage = self._engine.store.location, isinstance(error, StoreUnavailable)
        failure = StoreUnavailable(f"The store {location} failed: {error}")
        if not outage and after_success and writes and writes[0].suspect:
            culprit = self._pending.writes.popleft()
            logger.error("The store %s will not take %s: %s", location, culprit, error)
            self._settle(culprit, failure)
            return
        if not self.fault:
            logger.error(
                "Cannot write to the store %s, and will keep trying: %s",
                *(location, error),
                exc_info=None if outage else error,
            )
        self.fault = error
        for write in writes:
            write.suspect |= not outage
        self._tell_overdue(failure, began)

    def _tell_overdue(self, failure: StoreUnavailable, began: float) -> None:
        # Never at a write's first failure: that can be a stale connection, or a blocked loop.
        limit = time.monotonic() - TIMEOUT
        # A write that nobody waits for has nobody to try again for it, so it stays.
        for write in self._pending.take_writes(lambda one: one.overdue(limit) and one.withdrawable):
            self._settle(write, failure)
        for write in list(self._pending.writes):
            if write.overdue(limit):
                write.tell_waiters(failure, self._loop)
            write.failing_since = write.failing_since or began

    def _back_off(self, *, go_lean: bool) -> float:
        pause, self._pause = self._pause, min(self._pause * 2, _LONGEST_PAUSE)
        if not go_lean:
            return pause
        self._lean = True
        self._loop.call_later(pause, self._end_lean)
        return 0

    def _end_lean(self) -> None:
        self._lean = False
        self.wake()

    async def _reconcile(self) -> None:
        """Hand back what the store thinks that we own, and we do not."""
        owned, pending = await self._engine.store.owned(), self._pending
        self.must_reconcile = False
        known = {*self._holding, *pending.drops, *self._engine.dispatcher.attempts}
        known.update(outcome.id for outcome in list(pending.outcomes))
        # A write that waits to be sent again may have arrived the first time.
        known.update(job.id for write in list(pending.writes) if write.held for job in write.jobs)
        for id, status, run, used in owned:
            if id in known:
                continue
            if status == Status.HELD:
                pending.releases.append(id)
                self.wake()
            else:
                self.finish(Outcome(id, run, Status.SCHEDULED, used))
