"""The health document: counts only, because anyone may read it."""

import asyncio
import time
from collections import defaultdict
from typing import TYPE_CHECKING, Literal, NotRequired, TypedDict

from bgtasks.engine.schedule import Schedule
from bgtasks.errors import StoreUnavailable
from bgtasks.records import State
from bgtasks.stores.contract import Reader
from bgtasks.stores.rows import Census, Status
from bgtasks.tasks.definition import registry

if TYPE_CHECKING:
    from bgtasks.engine.engine import Engine

_STALLED_AFTER = 30
_COUNTED: dict[State, Literal["depth", "running", "scheduled", "dead"]] = {
    State.QUEUED: "depth",
    State.RUNNING: "running",
    State.SCHEDULED: "scheduled",
    State.DEAD: "dead",
}


class QueueHealth(TypedDict):
    depth: int
    running: int
    scheduled: int
    dead: int
    paused: bool


class Health(TypedDict):
    status: Literal["ok", "degraded", "down"]
    reasons: NotRequired[list[str]]
    depth: int
    running: int
    scheduled: int
    dead: int
    unknown: int
    oldest_queued_seconds: float
    workers: int
    queues: dict[str, QueueHealth]


async def health(engine: "Engine") -> Health:
    now, store = engine.clock.now(), engine.store
    try:
        census = await store.census()
        held_up = await _held_up_schedules(store)
    except StoreUnavailable:
        return down("The store is unreachable.")
    document = _counts(census, now, knows_tasks=engine.settings.run_jobs)
    reasons = list(census.warnings)
    if document["unknown"]:
        reasons.append(f"{document['unknown']} job(s) wait for a task that this process lacks.")
    reasons += [
        # An id given at run time may name a user, so only those in the code are shown.
        f"{f'The schedule {schedule.id}' if schedule.in_code else 'A schedule'} has missed "
        f"{schedule.missed_ticks} tick(s), because its last run is unfinished."
        for schedule in held_up
    ]
    if fault := await _fault(engine):
        return {**document, "status": "down", "reasons": [fault, *reasons]}
    return {**document, "status": "degraded", "reasons": reasons} if reasons else document


def down(reason: str) -> Health:
    return {
        **_counts(Census([], [], [], []), 0, knows_tasks=False),
        "status": "down",
        "reasons": [reason],
    }


async def _held_up_schedules(store: Reader) -> list[Schedule]:
    waiting = map(Schedule.from_row, await store.schedules(due_by=0))
    by_run = {one.last_job: one for one in waiting if one.missed_ticks and one.last_job}
    # Nobody clears the count of a schedule that was deleted from the code, so the run is asked.
    runs = await store.get(list(by_run)) if by_run else {}
    return [by_run[id] for id, run in runs.items() if not run.status.state.finished]


async def _fault(engine: "Engine") -> str | None:
    writer = engine.writer
    if writer.fault:
        return "The store refuses writes."
    if time.monotonic() - writer.progressed_at > _STALLED_AFTER:
        # The loop may only have been blocked, so the writer gets a moment to show life.
        try:
            await asyncio.wait_for(writer.flush(), 1)
        except (TimeoutError, StoreUnavailable):
            return "Dispatch has stalled."
    return None


def _counts(census: Census, now: float, *, knows_tasks: bool) -> Health:
    queues: dict[str, QueueHealth] = defaultdict(
        lambda: QueueHealth(depth=0, running=0, scheduled=0, dead=0, paused=False)
    )
    unknown = 0
    for count in census.counts:
        queue = queues[count.queue]
        if key := _COUNTED.get(count.status.state):
            queue[key] += count.jobs
        if knows_tasks and count.status in (Status.READY, Status.PARKED):
            unknown += count.jobs * (count.task not in registry.by_name)
    for name in census.paused:
        queues[name]["paused"] = True
    oldest = min((count.oldest for count in census.counts if count.oldest is not None), default=now)
    return Health(
        status="ok",
        depth=sum(queue["depth"] for queue in queues.values()),
        running=sum(queue["running"] for queue in queues.values()),
        scheduled=sum(queue["scheduled"] for queue in queues.values()),
        dead=sum(queue["dead"] for queue in queues.values()),
        unknown=unknown,
        oldest_queued_seconds=round(max(0.0, now - oldest), 3),
        workers=sum(worker.runs_jobs for worker in census.workers),
        queues=dict(sorted(queues.items())),
    )
