"""Schedules that are made and changed at run time."""

import builtins
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import tzinfo
from typing import Any

from bgtasks.engine.engine import Engine
from bgtasks.engine.job import Job
from bgtasks.engine.schedule import Schedule
from bgtasks.engine.scheduler import job_for
from bgtasks.errors import Conflict, NotFound, did_you_mean
from bgtasks.records import ScheduleInfo
from bgtasks.stores.rows import NewJob, Swap
from bgtasks.tasks import units
from bgtasks.tasks.definition import definition_of, registry
from bgtasks.tasks.options import Missed
from bgtasks.tasks.timing import Timing

IdOrTask = str | Callable[..., object]
"""A task stands for the schedule that it declares."""


class Schedules:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def upsert(
        self,
        id: str,
        task: Callable[..., object] | str,
        *,
        cron: str | None = None,
        every: units.Duration | None = None,
        timezone: str | tzinfo = "UTC",
        missed: Missed = "once",
        kwargs: Mapping[str, Any] | None = None,
    ) -> ScheduleInfo:
        """Add a schedule, or edit the one with this id. Repeating it changes nothing."""
        id = self._not_in_code(id)
        definition = registry.find(task) if isinstance(task, str) else definition_of(task)
        if definition is None:
            raise TypeError("A schedule needs a task: put @background on that function.")
        if getattr(task, "options", definition.options) is not definition.options:
            raise TypeError("A schedule uses its task's own options: pass it without .using().")
        timing = Timing.parse(cron, every, timezone, missed)
        _, payload = definition.parameters.encode(
            (), kwargs or {}, self._engine.settings.max_payload
        )
        now = self._engine.clock.now()
        wanted = Schedule.first(id, definition, timing, payload, now, in_code=False)
        return (await self._edit(id, lambda old: old.edited(wanted), wanted)).info()

    async def list(self) -> list[ScheduleInfo]:
        rows = await self._engine.run(self._engine.store.schedules())
        return [Schedule.from_row(row).info() for row in rows]

    async def remove(self, id: IdOrTask) -> bool:
        """Remove a schedule, and say whether there was one. Jobs that it made are left."""
        engine, id = self._engine, self._not_in_code(id)
        while rows := await engine.run(engine.store.schedules(id=id)):
            if await self._swap(Swap(id, rows[0].version, None)):
                return True
        return False

    async def pause(self, id: IdOrTask) -> None:
        await self._edit(id, lambda old: replace(old, paused=True, owed=(), missed_ticks=0))

    async def resume(self, id: IdOrTask) -> None:
        """Go on from the next tick. Those that passed while it was paused do not run."""

        def resumed(old: Schedule) -> Schedule:
            next_run, now = old.next_run, self._engine.clock.now()
            if old.paused and next_run <= now:
                _, next_run = old.timing.catch_up(next_run, now)
            return replace(old, paused=False, next_run=next_run)

        await self._edit(id, resumed)

    async def trigger(self, id: IdOrTask) -> Job[Any]:
        """Make one extra run now, or as soon as the last has finished. The next tick stays."""
        jobs: list[NewJob] = []

        def triggered(old: Schedule) -> Schedule:
            now = self._engine.clock.now()
            jobs[:] = [job_for(self._engine, old, now, behind=old.last_job)]
            return replace(old, last_run=now, last_job=jobs[0].id)

        await self._edit(id, triggered, jobs=jobs)
        return Job(jobs[0].id, self._engine)

    async def _edit(
        self,
        id: IdOrTask,
        edit: Callable[[Schedule], Schedule],
        if_missing: Schedule | None = None,
        jobs: builtins.list[NewJob] | None = None,
    ) -> Schedule:
        engine, id = self._engine, _read_id(id)
        while True:
            if rows := await engine.run(engine.store.schedules(id=id)):
                version, schedule = rows[0].version, edit(Schedule.from_row(rows[0]))
            elif if_missing:
                version, schedule = None, if_missing
            else:
                hint = did_you_mean(id, [schedule.id for schedule in await self.list()])
                raise NotFound(f"There is no schedule {id!r}.{hint}")
            if await self._swap(Swap(id, version, schedule.to_row(), jobs or ())):
                return schedule

    async def _swap(self, swap: Swap) -> bool:
        engine = self._engine
        [applied] = await engine.run(engine.store.swap_schedules([swap], engine.clock.now()))
        engine.loop.call_soon_threadsafe(engine.scheduler.wake)
        engine.writer.wake()
        return applied

    def _not_in_code(self, id: IdOrTask) -> str:
        id = _read_id(id)
        if (task := registry.by_name.get(id)) and task.timing and task.name == id:
            raise Conflict(
                f"The schedule {id!r} is declared in code. Change it there, or pause it."
            )
        return id


def _read_id(id: IdOrTask) -> str:
    task = definition_of(id)
    return task.name if task else units.label("A schedule's id", id)
