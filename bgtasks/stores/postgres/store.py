"""The store contract on PostgreSQL: each operation is one call of `run` in `sql/entry.sql`."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from bgtasks.errors import StoreError
from bgtasks.stores.contract import ABOVE_EVERY_ID, Listener, Presence
from bgtasks.stores.enlisting import Enlisted
from bgtasks.stores.lease import Lease, judging_time
from bgtasks.stores.postgres import schema, wakeups, wire
from bgtasks.stores.postgres.address import Address
from bgtasks.stores.postgres.client import FAILURES, Client
from bgtasks.stores.postgres.inbox import Inbox, enlist
from bgtasks.stores.postgres.vacuum import Vacuum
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
from bgtasks.stores.wakeups import Wakeups


class PostgresStore:
    def __init__(self, url: str) -> None:
        self._address = Address(url)
        self.location = self._address.location
        self._inbox = Inbox(self._address)
        self._worker: Worker | None = None
        self._lease: Lease | None = None
        self._wakeups = Wakeups(FAILURES)
        self._vacuum = Vacuum(self._address)
        self._make_clients()

    def _make_clients(self) -> None:
        # Commits have a connection to themselves, so that they never queue behind reads.
        self._committer = Client(self._address)
        self._client = Client(self._address, size=2)

    async def open(self, *, create: bool) -> None:
        self._inbox.identity = await schema.set_up(self._address, create=create)
        await self.close()
        self._make_clients()

    async def close(self) -> None:
        await self._wakeups.stop()
        await self._vacuum.stop()
        await asyncio.gather(self._committer.close(), self._client.close())

    def enlist(self, connection: object) -> Enlisted:
        return enlist(connection, self._inbox)

    async def time(self) -> float:
        return float(await self._client.call("time"))

    async def join(self, worker: Worker, listener: Listener) -> Presence:
        renewer = Client(self._address)

        async def renew() -> None:
            await renewer.call("renew", worker=worker)

        async def expire() -> None:
            with suppress(StoreError):  # Then the lease runs out by itself.
                await renewer.call("expire", worker=worker)
            await renewer.close()

        if worker.runs_jobs:
            listen = partial(wakeups.listen, self._address, worker.id, listener.changed)
            await self._wakeups.start(listen, listener.changed)
        since = time.monotonic()
        await self._committer.call("renew", worker=worker)
        self._worker = worker
        self._lease = Lease(renew, expire, listener, since)
        return self._lease

    async def leave(self, now: float, *, lingering: bool) -> None:
        if lingering:
            await self._committer.call("linger", worker=self._worker)
            return
        await self._committer.call("leave", worker=self._worker, now=now, exclusive=True)
        if self._lease:
            await self._lease.end_and_wait()

    async def recover(self, now: float, suspect_after: int) -> int:
        expired_by = await judging_time(self._lease, self.time)
        if expired_by is None:
            return 0
        recovered: int = await self._client.call(
            "recover",
            worker=self._worker,
            now=now,
            suspect_after=suspect_after,
            expired_by=expired_by,
        )
        return recovered

    async def commit(self, commit: Commit) -> Reply:
        request = wire.commit_request(commit)
        reply = await self._committer.call("commit", worker=self._worker, **request)
        return wire.commit_reply(commit, reply)

    async def owned(self) -> list[tuple[str, Status, int, int]]:
        rows = await self._committer.call("owned", worker=self._worker)
        return [(id, Status(status), run, used) for id, status, run, used in rows]

    async def declare(
        self, limits: Mapping[str, Limit | None], now: float, *, replace: bool
    ) -> None:
        await self._change("declare", now, limits=dict(limits), replace=replace)

    async def cancel(self, ids: Sequence[str], now: float) -> int:
        return int(await self._change("cancel", now, ids=ids))

    async def retry(self, ids: Sequence[str], now: float) -> int:
        return int(await self._change("retry", now, ids=ids))

    async def delete(self, ids: Sequence[str], now: float) -> int:
        return int(await self._change("delete", now, ids=ids))

    async def pause(self, queue: str, paused: bool) -> None:
        await self._change("pause" if paused else "resume", None, queue=queue)

    async def prune(self, rules: Sequence[Retention], now: float, limit: int) -> int:
        pruned = int(await self._change("prune", now, durable=False, rules=rules, limit=limit))
        self._vacuum.note_pruned(pruned)
        return pruned

    async def swap_schedules(self, swaps: Sequence[Swap], now: float) -> list[bool]:
        return list(await self._change("swap_schedules", now, swaps=swaps))

    async def add_tallies(self, tallies: Sequence[Tally], forget_before: int) -> None:
        await self._client.call("add_tallies", tallies=tallies, forget_before=forget_before)

    async def load(self, jobs: Sequence[JobDump], now: float) -> None:
        await self._change("load", now, dumps=[wire.dump_request(dump) for dump in jobs])

    async def dump(self, after: str, limit: int) -> list[JobDump]:
        rows = await self._client.call("dump", after=after, limit=limit)
        return [JobDump(wire.job_row(row), *rest) for row, *rest in rows]

    async def get(self, ids: Sequence[str]) -> dict[str, JobRow]:
        rows = await self._client.call("get", ids=ids)
        return {id: wire.job_row(row)._replace(token=token) for id, token, row in rows}

    async def find(
        self, where: Filter, limit: int, before: str | None = None, *, brief: bool = False
    ) -> list[JobRow]:
        rows = await self._client.call(
            "find", where=where, limit=limit, before=before or ABOVE_EVERY_ID, brief=brief
        )
        return [wire.job_row(row) for row in rows]

    async def steps(self, id: str) -> dict[str, str]:
        return dict(await self._client.call("steps", id=id))

    async def schedules(
        self, *, id: str | None = None, due_by: float | None = None
    ) -> list[ScheduleRow]:
        rows = await self._client.call("schedules", id=id, due_by=due_by)
        return [ScheduleRow(*row) for row in rows]

    async def census(self) -> Census:
        return wire.census(await self._client.call("census"))

    async def tallies(self, first: int, last: int) -> list[Tally]:
        return [Tally(*row) for row in await self._client.call("tallies", first=first, last=last)]

    async def _change(
        self, operation: str, now: float | None, *, durable: bool = True, **request: object
    ) -> Any:
        return await self._client.call(
            operation, now=now, exclusive=True, durable=durable, **request
        )
