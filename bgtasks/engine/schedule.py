"""A schedule as it is stored, and what the passing of time does to it."""

import secrets
from dataclasses import dataclass, replace

from pydantic_core import from_json, to_json

from bgtasks.engine.infos import as_datetime, optional_datetime
from bgtasks.records import ScheduleInfo
from bgtasks.stores.rows import ScheduleRow
from bgtasks.tasks.definition import Definition
from bgtasks.tasks.parameters import shown_arguments
from bgtasks.tasks.timing import MOST_MISSED, Timing


@dataclass(frozen=True, slots=True)
class Schedule:
    id: str
    task: str
    queue: str
    timing: Timing
    payload: str
    in_code: bool
    next_run: float
    paused: bool = False
    owed: tuple[float, ...] = ()
    """Ticks that will run when the last run has finished, oldest first."""
    missed_ticks: int = 0
    last_run: float | None = None
    last_job: str | None = None

    @classmethod
    def first(
        cls, id: str, task: Definition, timing: Timing, payload: str, now: float, *, in_code: bool
    ) -> "Schedule":
        return cls(
            id, task.name, task.options.queue, timing, payload, in_code, timing.first_after(now)
        )

    @classmethod
    def from_row(cls, row: ScheduleRow) -> "Schedule":
        body = from_json(row.body)
        return cls(**body | {"timing": Timing(**body["timing"]), "owed": tuple(body["owed"])})

    def to_row(self) -> ScheduleRow:
        # While it waits for its last run it stays due, so that every scheduler keeps looking.
        due_at = 0 if self.owed or self.missed_ticks else self.next_run
        return ScheduleRow(
            self.id, secrets.token_hex(8), None if self.paused else due_at, to_json(self).decode()
        )

    def edited(self, wanted: "Schedule") -> "Schedule":
        """This schedule with another's task, arguments and timing. An edit makes no extra run."""
        edited = replace(
            self,
            task=wanted.task,
            queue=wanted.queue,
            payload=wanted.payload,
            in_code=wanted.in_code,
            timing=wanted.timing,
        )
        if replace(self.timing, missed=wanted.timing.missed) != wanted.timing:
            return replace(edited, next_run=wanted.next_run, owed=())
        return edited if self.timing == wanted.timing else replace(edited, owed=())

    def advanced(
        self, now: float, *, busy: bool, awake_since: float
    ) -> tuple["Schedule", float | None]:
        """The schedule as of now, and the tick to make a job for, if any.

        It is `busy` while its last run is unfinished.
        """
        ticks: list[float] = []
        next_run = self.next_run
        if next_run <= now:
            ticks, next_run = self.timing.catch_up(next_run, now)
        owed = (*self.owed, *ticks)[-MOST_MISSED if self.timing.missed == "all" else -1 :]
        if self.timing.missed == "skip":
            # A tick that a stalled loop made late was not missed: this process was up for it.
            owed = () if busy else tuple(tick for tick in owed if tick >= awake_since)
        if busy:
            missed = self.missed_ticks + len(ticks)
            return replace(self, next_run=next_run, owed=owed, missed_ticks=missed), None
        advanced = replace(self, next_run=next_run, owed=owed[1:], missed_ticks=0)
        return advanced, owed[0] if owed else None

    def info(self) -> ScheduleInfo:
        return ScheduleInfo(
            id=self.id,
            task=self.task,
            cron=self.timing.cron,
            every=self.timing.every,
            timezone=self.timing.timezone,
            missed=self.timing.missed,
            arguments=shown_arguments(self.payload),
            in_code=self.in_code,
            paused=self.paused,
            next_run=None if self.paused else as_datetime(self.next_run),
            last_run=optional_datetime(self.last_run),
            last_job=self.last_job,
            missed_ticks=self.missed_ticks,
        )
