"""Counts attempts and their times here, and adds them up in the store across processes.

A name is `kind`, `queue`, `task` and a detail, joined by tabs, which no label may hold. All-time
tallies have the kinds `outcome` (detail: the outcome), and `wait` and `run` (detail: the upper
bound of a bucket, or `sum`). A minute's tallies are named by the outcome alone.
"""

from bisect import bisect_left
from collections import defaultdict
from typing import TYPE_CHECKING

from bgtasks.stores.rows import Outcome, Status, Tally

if TYPE_CHECKING:
    from bgtasks.engine.attempt import Attempt
    from bgtasks.engine.engine import Engine

BOUNDS = (0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 30.0, 120.0, 600.0, 3600.0, float("inf"))
MINUTES_KEPT = 24 * 60

_OUTCOMES = {
    Status.SUCCEEDED: "succeeded",
    Status.DEAD: "dead",
    Status.CANCELLED: "cancelled",
    Status.SCHEDULED: "requeued",
}


class Tallies:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._attempts: dict[tuple[str, str, str], list[float]] = {}
        """By queue, task and outcome: each attempt's wait and run time in turn."""

    def count(self, attempt: "Attempt", outcome: Outcome) -> None:
        job, started_at = attempt.job, attempt.started_at
        retried = outcome.failure and outcome.status is Status.SCHEDULED
        key = job.queue, job.task, "retried" if retried else _OUTCOMES[outcome.status]
        if (times := self._attempts.get(key)) is None:
            times = self._attempts[key] = []
        times += started_at - job.run_at, self._engine.clock.now() - started_at

    async def flush(self) -> None:
        if not self._attempts:
            return
        attempts, self._attempts = self._attempts, {}
        minute = int(self._engine.clock.now() // 60 * 60)
        amounts: dict[tuple[int, str], float] = defaultdict(float)
        for (queue, task, outcome), times in attempts.items():
            amounts[minute, outcome] += len(times) // 2
            amounts[0, f"outcome\t{queue}\t{task}\t{outcome}"] += len(times) // 2
            for kind, seconds in ("wait", sorted(times[::2])), ("run", sorted(times[1::2])):
                name = f"{kind}\t{queue}\t{task}\t"
                amounts[0, name + "sum"] += sum(seconds[bisect_left(seconds, 0) :])
                below = 0
                for bound in BOUNDS:
                    if within := bisect_left(seconds, bound) - below:
                        amounts[0, name + str(bound)] += within
                        below += within
        await self._engine.store.add_tallies(
            [Tally(*key, amount) for key, amount in amounts.items()], minute - MINUTES_KEPT * 60
        )
