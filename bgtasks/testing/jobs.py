"""What a test can ask of its jobs."""

import time
from datetime import datetime
from typing import Any, Self

from bgtasks.engine import harness
from bgtasks.engine.infos import as_datetime, job_info
from bgtasks.records import JobInfo, State
from bgtasks.selection import read_state
from bgtasks.stores.rows import JobRow
from bgtasks.tasks import units
from bgtasks.tasks.units import Duration
from bgtasks.testing.callers import BLOCKING, Caller, awaiting, finish, running_loop
from bgtasks.testing.clock import ManualClock
from bgtasks.testing.harness import MemoryHarness
from bgtasks.testing.matching import Expected, TaskOrName, listing


class BackgroundJobs:
    """Inside `with` or `async with`, all jobs are kept in memory and run only when asked.

    The clock stands at `now`, by default the present, until `advance` moves it. `timeout` is the
    real time that the jobs of one moment, or a wait for a job, may take.
    """

    def __init__(self, *, now: datetime | None = None, timeout: Duration | None = 30) -> None:
        if not isinstance(now, datetime | None):
            raise TypeError("now must be a datetime, such as datetime(2030, 1, 7, tzinfo=UTC).")
        self._timeout = None if timeout is None else units.positive_seconds("timeout", timeout)
        self._start = None if now is None else units.moment("now", now)
        self._active: MemoryHarness | None = None

    def __enter__(self) -> Self:
        finish(self._begin(_blocking("`async with BackgroundJobs()`")))
        return self

    def __exit__(self, *_: object) -> None:
        finish(self._end(BLOCKING))

    async def __aenter__(self) -> Self:
        await self._begin(awaiting())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._end(awaiting())

    @property
    def now(self) -> datetime:
        """The time that jobs and schedules go by."""
        return as_datetime(self._harness.clock.now())

    def all(
        self, task: TaskOrName | None = None, *, state: State | str | None = None
    ) -> list[JobInfo]:
        """The jobs made so far, finished or not, oldest first."""
        expected, states = Expected(task, (), {}), State if state is None else [read_state(state)]
        rows = self._harness.rows()
        return [job_info(r) for r in rows if r.status.state in states and expected.matches(r)]

    def enqueued(self, task: TaskOrName | None = None) -> list[JobInfo]:
        """The jobs that wait to run, now or later, oldest first."""
        return [job for job in self.all(task) if _waits(job.state)]

    def assert_enqueued(self, task: TaskOrName, /, *args: Any, **kwargs: Any) -> JobInfo:
        """Return the oldest waiting job with these arguments. Those left out may be anything."""
        __tracebackhide__ = True
        expected, rows = Expected(task, args, kwargs), self._harness.rows()
        if found := _waiting(rows, expected):
            return job_info(found[0])
        there = f"These jobs were made:{listing(rows)}" if rows else "No job was made at all."
        raise AssertionError(f"No job of {expected} is enqueued. {there}")

    def assert_not_enqueued(
        self, task: TaskOrName | None = None, /, *args: Any, **kwargs: Any
    ) -> None:
        """Fail if a job with these arguments is waiting; with no task, if any job is."""
        __tracebackhide__ = True
        expected = Expected(task, args, kwargs)
        if found := _waiting(self._harness.rows(), expected):
            raise AssertionError(f"Expected no job of {expected}, but found:{listing(found)}")

    def drain(self, *, raise_errors: bool = True) -> None:
        """Run the jobs that are due, and those that they make. Raises the first job's error."""
        __tracebackhide__ = True
        self._raise(finish(self._run(0, _blocking("`await drain_async()`"), raise_errors)))

    async def drain_async(self, *, raise_errors: bool = True) -> None:
        __tracebackhide__ = True
        self._raise(await self._run(0, awaiting(), raise_errors))

    def advance(self, time: Duration | datetime, *, raise_errors: bool = True) -> None:
        """Move the clock by a duration or to a time, draining whenever something falls due.

        If it raises a job's error, the clock stays at the time of that attempt.
        """
        __tracebackhide__ = True
        self._raise(finish(self._run(time, _blocking("`await advance_async()`"), raise_errors)))

    async def advance_async(self, time: Duration | datetime, *, raise_errors: bool = True) -> None:
        __tracebackhide__ = True
        self._raise(await self._run(time, awaiting(), raise_errors))

    @property
    def _harness(self) -> MemoryHarness:
        if self._active is None:
            raise RuntimeError("Use this inside `with BackgroundJobs() as jobs:`.")
        return self._active

    async def _begin(self, caller: Caller) -> None:
        if harness.active:
            raise RuntimeError("BackgroundJobs is in use already, perhaps as background_jobs.")
        # Whole seconds, so that no time loses precision in a datetime or in the store.
        start = time.time() // 1 if self._start is None else self._start
        self._active = MemoryHarness(ManualClock(start), self._timeout)
        try:
            await self._active.begin(caller)
        except BaseException:
            await self._end(caller)
            raise

    async def _end(self, caller: Caller) -> None:
        ending, self._active = self._harness, None
        await ending.end(caller)

    async def _run(
        self, time: Duration | datetime, caller: Caller, raise_errors: bool
    ) -> BaseException | None:
        """Returns the error to raise, which a coroutine would spoil if it is a `StopIteration`."""
        failures = self._harness.failures
        failures.clear()
        await self._harness.run_until(self._end_of(time), caller, stop_at_failure=raise_errors)
        if not (raise_errors and failures):
            return None
        (attempt, error), *others = failures
        error.add_note(f"Raised by job {attempt.job.id} of {attempt.task.name}.")
        for other in others:
            error.add_note(f"{other.attempt.task.name} failed too: {other.error!r}")
        return error

    def _end_of(self, time: Duration | datetime) -> float:
        now = self._harness.clock.now()
        if not isinstance(time, datetime):
            return now + units.seconds("The time to advance by", time)
        if (end := units.moment("The time to advance to", time)) < now:
            raise ValueError(f"The clock is at {self.now}, and cannot go back to {time}.")
        return end

    @staticmethod
    def _raise(error: BaseException | None) -> None:
        __tracebackhide__ = True
        if error is not None:
            raise error


def _blocking(instead: str) -> Caller:
    if running_loop():
        raise RuntimeError(
            f"This would block the loop that jobs need. In async code, use {instead}."
        )
    return BLOCKING


def _waits(state: State) -> bool:
    return state in (State.QUEUED, State.SCHEDULED)


def _waiting(rows: list[JobRow], expected: Expected) -> list[JobRow]:
    return [row for row in rows if _waits(row.status.state) and expected.matches(row)]
