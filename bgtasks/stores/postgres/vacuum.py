"""Vacuums the jobs of a store too busy for autovacuum, which by default comes once a minute.

A pruned job has left three dead rows, so at full speed a minute's worth would outweigh the jobs
that are kept several times over.
"""

import asyncio
import time
from contextlib import suppress

from bgtasks.stores.ending import end
from bgtasks.stores.postgres.address import Address
from bgtasks.stores.postgres.client import FAILURES, connected

_JOBS_BETWEEN = 50_000
_REST = 4
"""How many times its own length must pass after a vacuum, so that a large table is spared."""


class Vacuum:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._pruned = 0
        self._task: asyncio.Task[None] | None = None

    def note_pruned(self, jobs: int) -> None:
        self._pruned += jobs
        if self._pruned >= _JOBS_BETWEEN and (self._task is None or self._task.done()):
            self._pruned, self._task = 0, asyncio.create_task(self._run())

    async def stop(self) -> None:
        task, self._task = self._task, None
        await end(task)

    async def _run(self) -> None:
        began = time.monotonic()
        # If this fails, or is skipped for a role that does not own the table, autovacuum remains.
        with suppress(*FAILURES):
            async with connected(self._address) as connection:
                await connection.execute(f'VACUUM (SKIP_LOCKED) "{self._address.schema}".jobs')
        await asyncio.sleep(_REST * (time.monotonic() - began))
