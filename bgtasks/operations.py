"""What a person can see and do. The command line, the API and the dashboard all come here.

Only `enqueue` needs the tasks' code; the rest works with the store alone. Wrong input raises
`TypeError`, `ValueError`, `NotFound` or `Conflict`, with a message that is fit to show.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Unpack

from pydantic_core import from_json, to_json

from bgtasks import selection
from bgtasks.engine import calls
from bgtasks.engine.infos import as_datetime, job_info
from bgtasks.engine.job import Call, Job
from bgtasks.engine.schedule import Schedule
from bgtasks.errors import Conflict, NotFound, did_you_mean
from bgtasks.records import JobInfo, ScheduleInfo, State
from bgtasks.selection import Action, Filters
from bgtasks.stores.rows import Filter, JobRow
from bgtasks.supervisor import Supervisor
from bgtasks.tasks import units
from bgtasks.tasks.definition import Definition, registry
from bgtasks.tasks.results import shown_result

IDEMPOTENCY_WINDOW = 24 * 3600
LONGEST_PAGE = 1000

_NOT_IN_BRIEF = ("arguments", "result", "failures")


@dataclass(frozen=True, slots=True)
class QueueInfo:
    name: str
    paused: bool
    counts: dict[State, int]
    oldest_queued_seconds: float


@dataclass(frozen=True, slots=True)
class WorkerInfo:
    id: str
    host: str
    pid: int
    started_at: datetime
    runs_jobs: bool
    queues: list[str] | None
    """`None` if it serves all."""


@dataclass(frozen=True, slots=True)
class Overview:
    counts: dict[State, int]
    queues: list[QueueInfo]
    tasks: list[str]
    """Those that have a job in the store."""
    workers: list[WorkerInfo]


@dataclass(frozen=True, slots=True)
class JobPage:
    jobs: list[JobInfo]
    """Newest first, and brief: with no arguments, result or failures."""
    next: str | None
    """The `before` of the next page, if there is one."""


@dataclass(frozen=True, slots=True)
class JobDetail:
    info: JobInfo
    steps: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Enqueued:
    id: str
    task: str
    duplicate: bool
    """Whether the call made no job, so that `id` is the original's."""


class Operations:
    """They need an open supervisor, and can be awaited on any loop."""

    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor = supervisor
        self._engine = supervisor.engine

    async def overview(self) -> Overview:
        census = await self._engine.run(self._engine.store.census())
        now = self._engine.clock.now()
        jobs: dict[str, Counter[State]] = defaultdict(Counter)
        waited: dict[str, float] = defaultdict(float)
        for count in census.counts:
            jobs[count.queue][count.status.state] += count.jobs
            if count.oldest is not None:
                waited[count.queue] = max(waited[count.queue], round(now - count.oldest, 3))
        declared = {task.options.queue for task in registry.by_name.values()}
        served = {queue for worker in census.workers for queue in worker.queues or ()}
        queues = [
            QueueInfo(name, name in census.paused, {s: jobs[name][s] for s in State}, waited[name])
            for name in sorted({*jobs, *census.paused, *declared, *served})
        ]
        workers = [
            WorkerInfo(
                id, host, pid, as_datetime(since), runs_jobs, None if own is None else list(own)
            )
            for id, host, pid, since, runs_jobs, own in census.workers
        ]
        return Overview(
            {state: sum(queue.counts[state] for queue in queues) for state in State},
            queues,
            sorted({count.task for count in census.counts}),
            sorted(workers, key=lambda worker: (worker.host, worker.pid, worker.id)),
        )

    async def jobs(
        self, *, limit: int = 50, before: str | None = None, **filters: Unpack[Filters]
    ) -> JobPage:
        if not (isinstance(limit, int) and 1 <= limit <= LONGEST_PAGE):
            raise ValueError(
                f"limit must be a whole number from 1 to {LONGEST_PAGE}, not {limit!r}. For more "
                "jobs, page on with before."
            )
        before = selection.read_before(before)
        where = await self._where(filters)
        rows = await self._engine.run(self._engine.store.find(where, limit + 1, before, brief=True))
        jobs = [job_info(row) for row in rows[:limit]]
        return JobPage(jobs, jobs[-1].id if len(rows) > limit else None)

    async def job(self, id: str) -> JobDetail:
        info = await self.supervisor.job(id).info()
        steps = await self._engine.run(self._engine.store.steps(info.id))
        return JobDetail(info, {name: shown_result(result) for name, result in steps.items()})

    async def apply_to(self, action: Action, id: str) -> None:
        """Retry, cancel or delete one job. Raises `Conflict` if its state does not allow it."""
        job, engine = self.supervisor.job(id), self._engine
        if action == "retry":
            await job.retry()
        elif action == "cancel":
            if not await job.cancel():
                raise Conflict(f"Job {job.id} has finished already: it is {await _state(job)}.")
        elif not await engine.run(engine.change(engine.store.delete, [(await job.info()).id])):
            raise Conflict(f"Job {job.id} is {await _state(job)} and in use. Cancel it first.")

    async def apply_to_each(self, action: Action, ids: Iterable[str]) -> tuple[int, list[str]]:
        """How many of these jobs were changed, and for each of the others, why not."""
        distinct, refusals = dict.fromkeys(map(selection.read_id, ids)), []
        for id in distinct:
            try:
                await self.apply_to(action, id)
            except (Conflict, NotFound) as error:
                refusals.append(str(error))
        return len(distinct) - len(refusals), refusals

    async def count(
        self,
        action: Action | None = None,
        *,
        at_most: int | None = None,
        **filters: Unpack[Filters],
    ) -> int:
        """How many jobs match, of those that the action applies to.

        Jobs with a tag must be counted one by one, which stops once `at_most` are found.
        """
        engine, where = self._engine, await self._where(filters, action)
        if where.tag is None:
            return sum(
                count.jobs
                for count in (await engine.run(engine.store.census())).counts
                if count.status in where.statuses
                and where.task in (None, count.task)
                and where.queue in (None, count.queue)
            )
        found, before = 0, None
        while (at_most is None or found < at_most) and (
            rows := await engine.run(engine.store.find(where, LONGEST_PAGE, before, brief=True))
        ):
            found, before = found + len(rows), rows[-1].id
        return found

    async def apply(
        self,
        action: Action,
        *,
        on_progress: Callable[[int], object] | None = None,
        **filters: Unpack[Filters],
    ) -> int:
        """Retry, cancel or delete all that match, and count the jobs changed.

        `on_progress` gets the size of each batch that is done, on the supervisor's loop.
        """
        return await self._engine.run(selection.apply(self._engine, action, filters, on_progress))

    async def set_paused(self, queue: str, paused: bool) -> str | None:
        """Pause or resume a queue. One that nobody has used yet gives a warning, to show."""
        known = [one.name for one in (await self.overview()).queues]
        await (self.supervisor.pause if paused else self.supervisor.resume)(queue)
        if (queue := queue.strip()) in known:
            return None
        return f"No job, task or worker names the queue {queue!r}.{did_you_mean(queue, known)}"

    async def schedules(self) -> list[ScheduleInfo]:
        return await self.supervisor.schedules.list()

    async def schedule(self, id: str) -> ScheduleInfo:
        """A schedule in code has its task's name for an id, so a unique suffix finds it too."""
        id = units.label("A schedule's id", id)
        if rows := await self._engine.run(self._engine.store.schedules(id=id)):
            return Schedule.from_row(rows[0]).info()
        by_id = {one.id: one for one in await self.schedules()}
        in_code = [one.id for one in by_id.values() if one.in_code]
        if found := by_id.get(selection.full_name(id, in_code)):
            return found
        short = [name.rpartition(".")[2] for name in in_code]
        raise NotFound(f"There is no schedule {id!r}.{did_you_mean(id, [*by_id, *short])}")

    async def trigger_schedule(self, id: str) -> str:
        """Make one extra run, and give its job's id."""
        return (await self.supervisor.schedules.trigger((await self.schedule(id)).id)).id

    async def set_schedule_paused(self, id: str, paused: bool) -> str:
        """Pause or resume a schedule, and give its full id."""
        schedules, id = self.supervisor.schedules, (await self.schedule(id)).id
        await (schedules.pause if paused else schedules.resume)(id)
        return id

    async def enqueue(
        self,
        task: str,
        arguments: object,
        *,
        unique: str | bool | None = None,
        unique_for: units.Duration | None = None,
        delay: units.Duration | None = None,
        idempotency_key: str | None = None,
    ) -> Enqueued:
        """Store a job of the task with this name or unique suffix, from untrusted JSON values.

        An idempotency key takes the place of the task's own unique key and debounce, and holds
        for `unique_for` or else `IDEMPOTENCY_WINDOW`, whether or not the job has finished.
        """
        definition = registry.find(task)
        if not isinstance(arguments, Mapping):
            raise TypeError('The arguments must be a JSON object, such as {"name": "value"}.')
        named = {"unique": unique, "unique_for": unique_for, "delay": delay}
        options: dict[str, Any] = {name: one for name, one in named.items() if one is not None}
        envelope = None
        if idempotency_key is not None:
            if unique is not None:
                raise ValueError("An idempotency key is a unique key too. Give only one of them.")
            key = "idempotency:" + units.label("An idempotency key", idempotency_key)
            options = {"unique_for": IDEMPOTENCY_WINDOW, **options, "unique": key, "debounce": None}
            # As they were sent: once parsed, a model's defaults could differ from call to call.
            envelope = {"sent": calls.digest(json.dumps(arguments, sort_keys=True).encode())}
        id, row = await self._store(definition, arguments, options, envelope)
        if row is None or row.id == id:
            return Enqueued(id, definition.name, duplicate=False)
        if envelope and from_json(row.envelope or "{}").get("sent") != envelope["sent"]:
            raise ValueError(
                f"This idempotency key made job {row.id}, with other arguments. Use a new key."
            )
        return Enqueued(row.id, definition.name, duplicate=True)

    async def _store(
        self,
        task: Definition,
        arguments: Mapping[str, Any],
        options: Mapping[str, Any],
        envelope: dict[str, Any] | None,
    ) -> tuple[str, JobRow | None]:
        """The new id and, if it could have merged into another job, the row that it stands for."""
        engine, kwargs = self._engine, task.parameters.parse(arguments)
        job = calls.new_job(engine, task, task.options.using(options), (), kwargs, envelope)
        await engine.send([Call(task, job)]).stored()
        rows = await engine.run(engine.store.get([job.id])) if job.rules else {}
        return job.id, rows.get(job.id)

    async def _where(self, filters: Filters, action: Action | None = None) -> Filter:
        return await self._engine.run(selection.read_filters(self._engine, filters, action))


async def _state(job: Job[Any]) -> State:
    return (await job.info()).state


def as_json(record: object) -> Any:
    """The one JSON form of the records above, or of a list of them. Times are ISO 8601, in UTC."""
    if isinstance(record, JobDetail):
        return {**as_json(record.info), "steps": as_json(record.steps)}
    if isinstance(record, JobPage):
        jobs = [
            {name: value for name, value in job.items() if name not in _NOT_IN_BRIEF}
            for job in as_json(record.jobs)
        ]
        return {"jobs": jobs, "next": record.next}
    return json.loads(to_json(record, inf_nan_mode="strings"))
