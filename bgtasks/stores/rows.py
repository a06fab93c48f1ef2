"""What crosses the store contract. Times are Unix seconds on the supervisor's clock.

Payloads, envelopes, results, progress, failures and schedule bodies are JSON text that a store
keeps as it is and never reads. No string holds a NUL or a lone surrogate.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from bgtasks.records import State


class Status(StrEnum):
    """A job's place in the store: `State`, with the reason for waiting spelt out.

    To *line up* a job is to give it the first of these that applies: WAITING if it has an edge,
    SCHEDULED if its `run_at` is ahead, PARKED if its task has a limit, else READY. An orphan
    skips the first two.
    """

    HELD = "held"
    """Owned by the process whose request made it, until released, dropped or given an outcome."""
    WAITING = "waiting"
    """Lined up again when it loses an edge or becomes an orphan."""
    SCHEDULED = "scheduled"
    """Lined up again by the first commit at or after its `run_at`."""
    PARKED = "parked"
    """Becomes READY when its limit has room for it."""
    READY = "ready"
    """The only status that a claim takes."""
    RUNNING = "running"
    """Owned by the worker that claimed it, until an outcome or that worker's recovery."""
    SUCCEEDED = "succeeded"
    DEAD = "dead"
    CANCELLED = "cancelled"

    @property
    def state(self) -> State:
        return _STATES[self]


STATUSES: Mapping[State, tuple[Status, ...]] = {
    State.SCHEDULED: (Status.WAITING, Status.SCHEDULED),
    State.QUEUED: (Status.HELD, Status.PARKED, Status.READY),
    State.RUNNING: (Status.RUNNING,),
    State.SUCCEEDED: (Status.SUCCEEDED,),
    State.DEAD: (Status.DEAD,),
    State.CANCELLED: (Status.CANCELLED,),
}
_STATES = {status: state for state, statuses in STATUSES.items() for status in statuses}


class Rules(NamedTuple):
    """How a new job relates to others. Most jobs have none."""

    unique_key: str | None = None
    """Already specific to the task. See `Store.commit` for merging."""
    unique_until: float = 0
    """0: the job holds its key while unfinished. Otherwise until this time, finished or not."""
    debounce: bool = False
    after: tuple[str, ...] = ()
    """Strict edges: jobs that must succeed first."""
    behind: str | None = None
    """A soft edge: a job that must finish first, in any way, if it exists."""


class NewJob(NamedTuple):
    id: str
    """Sorts by age, bytewise."""
    task: str
    queue: str
    priority: int
    payload: str
    envelope: str | None
    created_at: float
    run_at: float
    tag: str | None = None
    token: str | None = None
    limit_key: str = ""
    """Jobs of one task with the same key share that task's limit."""
    rules: Rules | None = None


class Outcome(NamedTuple):
    """The end of an attempt, or (with `run` 0) the death of a held job."""

    id: str
    run: int
    status: Status
    """SUCCEEDED, DEAD, CANCELLED, or SCHEDULED to run again at `run_at`."""
    used: int
    """The new count of attempts used."""
    run_at: float | None = None
    result: str | None = None
    error: str | None = None
    """Replaces the job's error, except that `None` with SCHEDULED or CANCELLED keeps it."""
    failure: str | None = None
    """Appended to the job's failures."""
    jobs: Sequence[NewJob] = ()
    """Stored, not held, only if the outcome is accepted as it is."""


def alike(outcomes: Iterable[Outcome]) -> dict[tuple[int, Status, int], list[Outcome]]:
    """Outcomes by `run`, `status` and `used`, which most of a commit's have in common."""
    groups = defaultdict(list)
    for outcome in outcomes:
        groups[outcome[1:4]].append(outcome)
    return groups


class Step(NamedTuple):
    id: str
    run: int
    name: str
    result: str
    jobs: Sequence[NewJob] = ()


class Report(NamedTuple):
    id: str
    run: int
    progress: str


class Claim(NamedTuple):
    """What a worker has room for."""

    tasks: frozenset[str]
    slots: Mapping[str, int]
    """Free slots by queue."""
    other_slots: int
    """Free slots in each queue that `slots` does not name."""
    suspect: bool
    """Whether one suspect may be taken, ahead of the other jobs of its queue."""


@dataclass(slots=True)
class Commit:
    """One transaction's worth of work, applied in the order of these fields."""

    number: int
    """Rises with each commit of a worker. A commit that arrives after a later one is refused."""
    now: float
    durable: bool = False
    """Whether it must survive a power loss before it is acknowledged."""
    hold: list[NewJob] = field(default_factory=list)
    insert: list[NewJob] = field(default_factory=list)
    drop: list[str] = field(default_factory=list)
    release: list[str] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    claim: Claim | None = None
    held: Mapping[str, NewJob] = field(default_factory=dict)
    """Any of the jobs that this worker has stored as held, to spare the store reading them back."""


@dataclass(slots=True)
class Claimed:
    id: str
    task: str
    queue: str
    payload: str
    envelope: str | None
    run: int
    """How often the job has been claimed, this time included. It never goes back."""
    used: int
    crashes: int
    orphan: bool
    """A job that it had to wait for is missing."""
    run_at: float


class Reply(NamedTuple):
    claimed: list[Claimed]
    cancelling: list[str]
    """This worker's running jobs that someone has cancelled."""
    rejected: int
    """How many outcomes were for attempts that this worker no longer owns."""
    next_due: float | None
    """When another commit could find work with no outside change; may be in the past."""


class Limit(NamedTuple):
    concurrency: int | None
    rate: int | None
    """Claims allowed in any `period` seconds."""
    period: float


class Retention(NamedTuple):
    """One retention rule, over the finished jobs of some (status, task) pairs taken together."""

    scope: Sequence[tuple[Status, str]]
    before: float | None
    keep: int | None


class Filter(NamedTuple):
    statuses: Sequence[Status] = tuple(Status)
    task: str | None = None
    queue: str | None = None
    tag: str | None = None


class JobRow(NamedTuple):
    id: str
    task: str
    queue: str
    priority: int
    status: Status
    payload: str
    envelope: str | None
    created_at: float
    run_at: float
    started_at: float | None
    finished_at: float | None
    tag: str | None
    token: str | None
    run: int
    used: int
    crashes: int
    progress: str | None
    result: str | None
    error: str | None
    failures: Sequence[str]


class JobDump(NamedTuple):
    """All that a store knows about a job that no worker owns."""

    row: JobRow
    limit_key: str
    unique_key: str | None
    unique_until: float
    suspect: bool
    orphan: bool
    edges: Mapping[str, bool]
    """Each job that this one still waits for, and whether that edge is strict."""
    aliases: Mapping[str, str | None]
    """The id and token of each duplicate that merged into it."""
    steps: Mapping[str, str]


class ScheduleRow(NamedTuple):
    id: str
    version: str
    due_at: float | None
    body: str


class Swap(NamedTuple):
    """Replace, add or remove a schedule and store `jobs`, if its version is still `expected`."""

    id: str
    expected: str | None
    row: ScheduleRow | None
    jobs: Sequence[NewJob] = ()


class Worker(NamedTuple):
    id: str
    host: str
    pid: int
    started_at: float
    runs_jobs: bool
    queues: Sequence[str] | None


class Count(NamedTuple):
    queue: str
    task: str
    status: Status
    jobs: int
    oldest: float | None
    """For READY and PARKED, the `run_at` of the job with the lowest id."""


class Census(NamedTuple):
    counts: list[Count]
    """None of them is zero."""
    paused: list[str]
    workers: list[Worker]
    warnings: list[str]
    """Ways in which the server's settings put jobs at risk."""


class Tally(NamedTuple):
    period: int
    """The start of a minute, or 0 for all time."""
    name: str
    amount: float
