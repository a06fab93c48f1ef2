"""The plain records that users read."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any


class State(StrEnum):
    """Where a job is in its life."""

    SCHEDULED = "scheduled"
    """Waits for a time or for another job; then it is queued."""
    QUEUED = "queued"
    """Waits for a free slot, a limit, or the end of the request that holds it."""
    RUNNING = "running"
    """A worker owns it until the attempt ends or the worker dies."""
    SUCCEEDED = "succeeded"
    """Final, and kept until retention removes it."""
    DEAD = "dead"
    """Out of attempts or aborted; only `retry()` moves it."""
    CANCELLED = "cancelled"
    """Stopped on purpose; only `retry()` moves it."""

    @property
    def finished(self) -> bool:
        return self in (State.SUCCEEDED, State.DEAD, State.CANCELLED)


@dataclass(frozen=True, slots=True)
class Progress:
    """What a job last reported about itself."""

    done: int | float
    total: int | float | None = None
    message: str | None = None


@dataclass(frozen=True, slots=True)
class Failure:
    """One failed attempt."""

    attempt: int
    started_at: datetime
    finished_at: datetime
    error: str
    traceback: str


@dataclass(frozen=True, slots=True)
class JobInfo:
    """A job at one moment. `arguments` and `result` are in JSON form, with secrets masked."""

    id: str
    task: str
    queue: str
    state: State
    priority: int
    tag: str | None
    attempt: int
    """The number of the latest attempt; 0 before the first."""
    crashes: int
    arguments: dict[str, Any]
    progress: Progress | None
    result: Any
    error: str | None
    """Why the latest attempt failed; `None` once the job has succeeded."""
    failures: tuple[Failure, ...]
    created_at: datetime
    scheduled_at: datetime
    """The earliest start of the current or next attempt."""
    started_at: datetime | None
    finished_at: datetime | None


@dataclass(frozen=True, slots=True)
class ScheduleInfo:
    """A schedule at one moment."""

    id: str
    task: str
    cron: str | None
    every: float | None
    timezone: str
    missed: str
    arguments: dict[str, Any]
    in_code: bool
    paused: bool
    next_run: datetime | None
    """`None` while the schedule is paused."""
    last_run: datetime | None
    last_job: str | None
    missed_ticks: int
    """Ticks that have found the last run still unfinished."""
