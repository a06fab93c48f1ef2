"""The store contract: atomic transitions that a store applies and the engine decides.

Every operation is all or nothing, even if its caller is cancelled. One that cannot reach the
store raises `StoreUnavailable` after about `TIMEOUT` seconds; it may have been applied, so
sending it again must be harmless. Wherever an id is taken from outside (`get`, `cancel`, `retry`,
`delete`, edges), the id of a merged duplicate stands for its original. An id that is given
twice counts once. Times are kept to 10 microseconds, but rounding never delays work: a `run_at`
equal to `now` is due, and so is a reply's `next_due` when it is sent back as `now`.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from bgtasks.stores.rows import (
    Census,
    Commit,
    Filter,
    JobDump,
    JobRow,
    Limit,
    Reply,
    Retention,
    ScheduleRow,
    Status,
    Swap,
    Tally,
    Worker,
)

TIMEOUT = 2.0

ABOVE_EVERY_ID = "~"

RATE_BUCKETS = 64
"""A rate limit remembers its claims in this many buckets a period, whatever its size. A bucket
counts until one period after its latest claim, which errs only towards slower."""

LIMIT_WINDOW = 128
"""The most READY jobs that one limit key has in one queue."""


class Listener(Protocol):
    """How a store speaks first. Each method may be called from any thread."""

    def changed(self) -> None:
        """Another process may have left work or a cancellation for this one."""

    def cut_off(self) -> None:
        """The lease is about to end: stop every attempt."""

    def reconnected(self) -> None:
        """The lease holds again."""


class Presence(Protocol):
    """The proof that a worker is alive. It needs no event loop, and outlasts `Store.close`."""

    def end(self) -> None:
        """Give it up. Any thread may call this, more than once."""


class Reader(Protocol):
    """Reads for people. Each is bounded by its answer, not by the number of jobs stored."""

    async def get(self, ids: Sequence[str]) -> dict[str, JobRow]:
        """The jobs that exist, by the id asked for. A duplicate's row has its own token."""

    async def find(
        self, where: Filter, limit: int, before: str | None = None, *, brief: bool = False
    ) -> list[JobRow]:
        """Jobs with ids below `before`, highest first.

        A brief row has the payload `{}`, no result and no failures.
        """

    async def steps(self, id: str) -> dict[str, str]:
        """A job's step results by name, in the order in which they were stored."""

    async def schedules(
        self, *, id: str | None = None, due_by: float | None = None
    ) -> list[ScheduleRow]:
        """All schedules by id, or only the one with `id`, or those due by a time."""

    async def census(self) -> Census:
        """Its workers are those whose presence holds, whether or not the rest were recovered."""

    async def tallies(self, first: int, last: int) -> list[Tally]:
        """The tallies of the periods from `first` to `last`, both included."""


class Store(Reader, Protocol):
    """One process's connection to the jobs. It can be opened again, on any loop, once closed."""

    location: str
    """Where the jobs are, fit for a log: never with a password."""

    async def open(self, *, create: bool) -> None:
        """Connect and check the schema, or raise a `StoreError` that names the cause."""

    async def close(self) -> None: ...

    async def time(self) -> float | None:
        """The server's clock, or `None` if the store is on this machine."""

    async def join(self, worker: Worker, listener: Listener) -> Presence:
        """Become the worker for whom `commit`, `owned` and `leave` act."""

    async def leave(self, now: float, *, lingering: bool) -> None:
        """Hand back what this worker owns, as `recover` would but counting no crash.

        A lingering worker has threads that still run: it keeps its jobs until its presence ends.
        """

    async def recover(self, now: float, suspect_after: int) -> int:
        """Retire the workers whose presence has ended, and say how many jobs they owned.

        Their running jobs are cancelled if that was asked for, or lined up, due by `now`, with one
        more crash; at `suspect_after` crashes a job is a suspect. Then their held jobs are
        released, so that none merges into a job that this cancels.
        """

    async def commit(self, commit: Commit) -> Reply:
        """Apply a commit, line up the jobs that are due, and claim.

        One whose number is below an earlier one's changes nothing and raises `StoreUnavailable`.

        **New jobs.** An id that is known, as a job or a duplicate, is skipped. All jobs of a list
        exist before any edge is looked at. `insert` is `hold` and `release` in one.

        **Release** acts on this worker's held jobs in id order, as `drop` does, which deletes
        them. If released jobs hold the same unique key, the one with the highest id is the
        original, and the new job becomes its duplicate: edges that pointed at it point at the
        original. With `debounce` it also hands over its payload, envelope, `run_at` and limit
        key, and the original is lined up again; but if the original has finished or has ever been
        claimed, the new job stays, behind a soft edge to it. A debounced job has no window, and a
        job that finishes while held loses its own.

        **Edges.** An edge goes when its parent succeeds, and a soft one also when its parent
        finishes otherwise or is missing. A cancelled strict parent cancels its unfinished child,
        unless that is running; a missing one makes it an orphan. A child that stops waiting has a
        `run_at` of at least `now`. Other edges stay as long as their child does. A parent that
        is named both ways is strict. An edge that a merge points at its own child goes too.

        **Reports, steps and outcomes** count only if this worker owns the job and `run` is its
        latest. The first step of a name stays. Any outcome of a job that is being cancelled
        becomes CANCELLED, without its result or jobs. Outcomes' jobs are stored after all the
        outcomes and what follows from their edges.

        **Claims** take, for each queue that is not paused, the READY jobs of the given tasks by
        highest priority and then lowest id, and clear their progress. For a limit key, the room
        is what both its concurrency and its rate still allow; in each queue the best that many
        of its jobs, at most `LIMIT_WINDOW`, are READY and the rest PARKED, so that a claim never
        meets a blocked job. That holds after every operation, and between two queues' claims.
        Queues are served in any order; the reply lists each one's jobs in the order taken.
        """

    async def owned(self) -> list[tuple[str, Status, int, int]]:
        """The id, status, `run` and `used` of each job that this worker holds or runs."""

    async def declare(
        self, limits: Mapping[str, Limit | None], now: float, *, replace: bool
    ) -> None:
        """Set tasks' limits, for stored jobs too. Without `replace`, only add missing ones.

        Only claims made under a rate count towards one, and a new declaration forgets none.
        """

    async def cancel(self, ids: Sequence[str], now: float) -> int:
        """Cancel unfinished jobs and count them, but not the children that follow them.

        A running one ends with its attempt, and counts each time that it is asked.
        """

    async def retry(self, ids: Sequence[str], now: float) -> int:
        """Line up dead and cancelled jobs, in id order, unless another job holds their key.

        They are due now with no attempts used, crashes, error or finish time, neither suspects
        nor orphans, and their edges are looked at again once all are back. Returns how many were
        lined up, even if a cancelled parent cancels one again.
        """

    async def delete(self, ids: Sequence[str], now: float) -> int:
        """Remove jobs that no worker owns, with all that belongs to them, and count them."""

    async def pause(self, queue: str, paused: bool) -> None: ...

    async def prune(self, rules: Sequence[Retention], now: float, limit: int) -> int:
        """Delete up to `limit` jobs a rule, oldest first, and count them.

        A job's age runs from the later of its finish and the end of its unique window. It goes
        if that is before the rule's time, or while the rule covers more than `keep` jobs; never
        while its window is open or an edge points at it. Spent rate buckets go too.
        """

    async def swap_schedules(self, swaps: Sequence[Swap], now: float) -> list[bool]:
        """Apply each swap whose expectation holds, durably, and say which did."""

    async def add_tallies(self, tallies: Sequence[Tally], forget_before: int) -> None:
        """Add to the tallies, and forget the minutes before a time. It need not be idempotent."""

    async def dump(self, after: str, limit: int) -> list[JobDump]:
        """Jobs with ids above `after`, lowest first."""

    async def load(self, jobs: Sequence[JobDump], now: float) -> None:
        """Store dumped jobs whose ids are not known yet. Unfinished ones are lined up anew.

        Their edges are not looked at, because a parent may come in a later call.
        """
