"""Counts attempts and their times here, and adds them up in the store across processes.

A name is `kind`, `queue`, `task` and a detail, joined by tabs, which no label may hold. All-time
tallies have the kinds `outcome` (detail: the outcome), and `wait` and `run` (detail: the upper
bound of a bucket, or `sum`). A minute's tallies are named by the outcome alone.
"""

import asyncio
from bisect import bisect_left, bisect_right
from collections import defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING

from bgtasks.errors import StoreUnavailable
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
OUTCOMES = (*_OUTCOMES.values(), "retried")

Totals = dict[str, dict[tuple[str, str], dict[str, float]]]
"""All-time amounts by kind, then by queue and task, then by detail."""


class Tallies:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._attempts: dict[tuple[str, str, Status, bool], list[float]] = defaultdict(list)
        """By queue, task, outcome and whether it failed: each attempt's wait and run in turn."""
        self._flushing = asyncio.Lock()

    def count(self, attempt: "Attempt", outcome: Outcome) -> None:
        job, started_at = attempt.job, attempt.started_at
        times = self._attempts[job.queue, job.task, outcome.status, outcome.failure is not None]
        times.append(started_at - job.run_at)
        times.append(self._engine.clock.now() - started_at)

    async def totals(self) -> Totals:
        totals: Totals = {}
        for _, name, amount in await self.minutes(0, 0):
            kind, queue, task, detail = name.split("\t")
            totals.setdefault(kind, {}).setdefault((queue, task), {})[detail] = amount
        return totals

    async def minutes(self, first: int, last: int) -> list[Tally]:
        """The store's tallies for these periods, with all that this process has counted."""
        with suppress(StoreUnavailable):  # A store that refuses writes may still be read.
            await self.flush()
        return await self._engine.store.tallies(first, last)

    async def flush(self) -> None:
        """A flush that fails is not sent again, because it may have been applied."""
        # The lock makes a reader wait for a flush that is already on its way.
        async with self._flushing:
            if self._attempts:
                await self._send()

    async def _send(self) -> None:
        attempts, self._attempts = self._attempts, defaultdict(list)
        minute = int(self._engine.clock.now() // 60 * 60)
        amounts: dict[tuple[int, str], float] = defaultdict(float)
        for (queue, task, status, failed), times in attempts.items():
            outcome = "retried" if failed and status is Status.SCHEDULED else _OUTCOMES[status]
            amounts[minute, outcome] += len(times) // 2
            amounts[0, f"outcome\t{queue}\t{task}\t{outcome}"] += len(times) // 2
            for kind, seconds in ("wait", sorted(times[::2])), ("run", sorted(times[1::2])):
                name = f"{kind}\t{queue}\t{task}\t"
                amounts[0, name + "sum"] += sum(seconds[bisect_left(seconds, 0) :])
                below = 0
                for bound in BOUNDS:
                    if within := bisect_right(seconds, bound) - below:
                        amounts[0, name + str(bound)] += within
                        below += within
        await self._engine.store.add_tallies(
            [Tally(*key, amount) for key, amount in amounts.items()], minute - MINUTES_KEPT * 60
        )
