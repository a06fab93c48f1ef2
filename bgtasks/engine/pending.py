"""All that waits for a commit, and how much of it the next one takes."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

from bgtasks.engine.write import Write
from bgtasks.stores.rows import Commit, Outcome, Report

T = TypeVar("T")

_JOBS_PER_COMMIT = 2000
_BYTES_PER_COMMIT = 16 * 2**20


class Pending:
    """Any thread may add to it; only the writer takes. Writes leave in the order they came."""

    def __init__(self) -> None:
        self.writes: deque[Write] = deque()
        self.releases: deque[str] = deque()
        self.drops: deque[str] = deque()
        self.outcomes: deque[Outcome] = deque()
        self.reports: dict[str, Report] = {}

    def fill(self, commit: Commit, *, lean: bool) -> list[Write]:
        """Move work into a commit, and return the writes that it took.

        A lean commit takes only what lets the jobs that are already stored finish.
        """
        writes = self.take_writes(_is_bare_step) if lean else self._next_writes()
        for write in writes:
            if write.step:
                commit.steps.append(write.step)
            else:
                (commit.hold if write.held else commit.insert).extend(write.jobs)
        commit.release = _take_all(self.releases)
        commit.drop = _take_all(self.drops)
        commit.outcomes = (
            self._outcomes_ahead_of_writes() if self.writes else _take_all(self.outcomes)
        )
        commit.reports = [self.reports.pop(id) for id in list(self.reports)]
        return writes

    def put_back(self, commit: Commit, writes: Sequence[Write]) -> None:
        self.writes.extendleft(reversed(writes))
        self.releases.extend(commit.release)
        self.drops.extend(commit.drop)
        self.outcomes.extend(commit.outcomes)
        for report in commit.reports:
            self.reports.setdefault(report.id, report)

    def take_writes(self, wanted: Callable[[Write], bool]) -> list[Write]:
        return _take(self.writes, wanted)

    def _next_writes(self) -> list[Write]:
        waiting = self.writes
        if waiting and waiting[0].suspect:
            return [waiting.popleft()]
        writes = []
        jobs = size = 0
        while waiting and jobs < _JOBS_PER_COMMIT and size < _BYTES_PER_COMMIT:
            writes.append(write := waiting.popleft())
            for job in write.jobs:
                jobs += 1
                size += len(job.payload)
        return writes

    def _outcomes_ahead_of_writes(self) -> list[Outcome]:
        """All but those with a job that is `after` one still here, which would seem missing."""

        def may_go(outcome: Outcome) -> bool:
            parents = {id for job in outcome.jobs if job.rules for id in job.rules.after}
            return not parents or not any(
                job.id in parents for write in list(self.writes) for job in write.jobs
            )

        return _take(self.outcomes, may_go)


def _is_bare_step(write: Write) -> bool:
    return write.step is not None and not (write.jobs or write.suspect)


def _take_all(queue: deque[T]) -> list[T]:
    """Empty a queue that other threads may be adding to."""
    return [queue.popleft() for _ in range(len(queue))] if queue else []


def _take(queue: deque[T], wanted: Callable[[T], bool]) -> list[T]:
    taken: list[T] = []
    left: list[T] = []
    for item in _take_all(queue):
        (taken if wanted(item) else left).append(item)
    queue.extendleft(reversed(left))
    return taken
