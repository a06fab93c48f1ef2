"""The memory store, as a test needs it."""

from collections.abc import Sequence

from bgtasks.stores.rows import Commit, Filter, JobRow, NewJob, Reply, Retention
from bgtasks.stores.sqlite import SqliteStore

_ALL = 2**31


class KeepingStore(SqliteStore):
    def __init__(self) -> None:
        super().__init__("memory://")
        self._number = 0

    async def commit(self, commit: Commit) -> Reply:
        self._number = commit.number
        return await super().commit(commit)

    async def prune(self, rules: Sequence[Retention], now: float, limit: int) -> int:
        """Retention runs on real time, so it would take jobs from under a test at random."""
        return 0

    async def rows(self, unsent: Sequence[NewJob], now: float) -> list[JobRow]:
        """Every job, after storing those whose writer is blocked. It may send them again."""
        if unsent:
            await super().commit(Commit(self._number, now, insert=list(unsent)))
        return await self.find(Filter(), _ALL)
