"""Makes one job for each tick. Every process tries; a compare-and-set lets one succeed."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic_core import to_json

from bgtasks.engine import calls, housekeeping
from bgtasks.engine.schedule import Schedule
from bgtasks.stores.rows import NewJob, Rules, Swap
from bgtasks.tasks.definition import Definition, registry

if TYPE_CHECKING:
    from bgtasks.engine.engine import Engine


class Scheduler:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._declared: Mapping[str, Definition] | None = None
        self._only_missing = False
        self._woken = asyncio.Event()
        self._one_pass = asyncio.Lock()
        self._next_due: float | None = None
        self.awake_since: float | None = None
        """When this process began to fire schedules; `None` while it does not."""
        self.awaited: set[str] = set()
        """The unfinished runs that ticks are waiting for."""
        self.made = 0
        """How many jobs this process has made for ticks."""

    def wake(self) -> None:
        self._woken.set()

    def check_declared(self) -> None:
        """Store again, at the next pass, the code schedules that the store no longer has."""
        self._only_missing = True

    async def run(self) -> None:
        clock = self._engine.clock
        while True:
            self._woken.clear()
            self._next_due = None
            await housekeeping.survive(self.fire)
            due = self._next_due or clock.now() + housekeeping.INTERVAL
            cancel_timer = clock.call_at(due, self.wake)
            try:
                # Another process may add a schedule, or finish a run, at any time.
                with suppress(TimeoutError):
                    async with asyncio.timeout(housekeeping.INTERVAL):
                        await self._woken.wait()
            finally:
                cancel_timer()

    async def fire(self) -> int:
        """Make the jobs that are due, and count them."""
        async with self._one_pass:
            if self.awake_since is None:
                return 0
            await self.declare()
            return await self._fire(self.awake_since)

    async def declare(self) -> None:
        """Store the schedules that the code declares."""
        tasks, changed = registry.by_name, self._declared is not registry.by_name
        if not (changed or self._only_missing):
            return
        store, now = self._engine.store, self._engine.clock.now()
        timings = {task: task.timing for task in tasks.values() if task.timing}
        stored = {row.id: row for row in await store.schedules()} if timings else {}
        swaps = []
        for task, timing in timings.items():
            row = stored.get(name := task.name)
            if row and not changed:
                continue
            wanted = Schedule.first(name, task, timing, "{}", now, in_code=True)
            if row is None:
                swaps.append(Swap(name, None, wanted.to_row()))
            elif (edited := (old := Schedule.from_row(row)).edited(wanted)) != old:
                swaps.append(Swap(name, row.version, edited.to_row()))
        if not swaps or all(await store.swap_schedules(swaps, now)):
            self._declared, self._only_missing = tasks, False

    async def _fire(self, awake_since: float) -> int:
        engine, now = self._engine, self._engine.clock.now()
        rows = await engine.store.schedules(due_by=now + 2 * housekeeping.INTERVAL)
        ours = [(row, one) for row in rows if fires_here(one := Schedule.from_row(row))]
        due = [(row, one) for row, one in ours if (row.due_at or 0) <= now]
        next_runs = [one.next_run for _, one in ours if one.next_run > now]
        last_runs = (
            await engine.store.get([one.last_job for _, one in due if one.last_job]) if due else {}
        )
        awaited, swaps = set(), []
        for row, schedule in due:
            last = last_runs.get(schedule.last_job or "")
            busy = last is not None and not last.status.state.finished
            advanced, tick = schedule.advanced(now, busy=busy, awake_since=awake_since)
            # A tick carries nothing from the context of whoever happened to notice it.
            jobs = [] if tick is None else [Context().run(job_for, engine, schedule, tick)]
            if jobs:
                advanced = replace(advanced, last_run=tick, last_job=jobs[0].id)
            if advanced != schedule:
                swaps.append(Swap(row.id, row.version, advanced.to_row(), jobs))
            if advanced.owed and advanced.last_job:
                awaited.add(advanced.last_job)
            next_runs.append(advanced.next_run)
        self.awaited = awaited
        applied = await engine.store.swap_schedules(swaps, now) if swaps else []
        self._next_due = min(next_runs, default=None)
        if made := sum(len(swap.jobs) for swap, won in zip(swaps, applied, strict=True) if won):
            self.made += made
            engine.writer.wake()
        return made


def fires_here(schedule: Schedule) -> bool:
    task = registry.by_name.get(schedule.task)
    return task is not None and not (
        schedule.in_code and (not task.timing or task.name != schedule.id)
    )


def job_for(engine: "Engine", schedule: Schedule, tick: float, behind: str | None = None) -> NewJob:
    envelope = {"schedule": schedule.id, "tick": tick}
    try:
        task = registry.by_name[schedule.task]
        args, kwargs = task.parameters.as_call(task.parameters.decode(schedule.payload))
        job = calls.new_job(engine, task, task.options, args, kwargs, envelope)
    except (KeyError, TypeError, ValueError):
        # The task is unknown here, or the arguments no longer fit it. The job is made all the
        # same: a worker that knows the task runs it, or makes it dead with the reason.
        now = engine.clock.now()
        job = NewJob(
            calls.new_id(now),
            schedule.task,
            schedule.queue,
            0,
            schedule.payload,
            to_json(envelope).decode(),
            now,
            now,
        )
    return job._replace(rules=(job.rules or Rules())._replace(behind=behind)) if behind else job
