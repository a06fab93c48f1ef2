"""The store contract on SQLite: each operation is one function, run in a connection's thread."""

import dataclasses
import sqlite3
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

from bgtasks.errors import StoreError, StoreUnavailable
from bgtasks.stores.contract import Listener, Presence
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
from bgtasks.stores.sqlite import bells, control, reads
from bgtasks.stores.sqlite.claims import NoLongerHeld
from bgtasks.stores.sqlite.commit import commit as apply_commit
from bgtasks.stores.sqlite.connection import Connection, connect
from bgtasks.stores.sqlite.database import Database
from bgtasks.stores.sqlite.locks import LockFile, is_held
from bgtasks.stores.sqlite.session import SQL, Session, as_json

T = TypeVar("T")


class _InMemory:
    """The presence of a worker that no other process can see."""

    ended = False

    def end(self) -> None:
        self.ended = True


class SqliteStore:
    def __init__(self, url: str) -> None:
        self._database = Database(url)
        self.location = str(self._database.path or "memory")
        self._worker: str | None = None
        self._latest_commit = 0
        self._bell: bells.Bell | None = None
        self._keeper: sqlite3.Connection | None = None
        self._in_memory: dict[str, _InMemory] = {}

    async def open(self, *, create: bool) -> None:
        database = self._database
        if database.path is None and self._keeper is None:
            # A memory database ends with its last connection, but must outlast a restart.
            self._keeper = connect(database.uri, check_same_thread=False)
            weakref.finalize(self, self._keeper.close)
        self._writer = self._reader = Connection(database.uri)
        try:
            database.create_file(allowed=create)
            await self._writer.open()
            await self._writer.call(lambda connection: database.set_up(connection, create=create))
            if database.path:
                self._reader = Connection(database.uri)
                await self._reader.open()
        except BaseException as error:
            await self.close()
            if not isinstance(error, OSError | sqlite3.OperationalError | StoreUnavailable):
                raise
            raise StoreError(
                f"Cannot open the store {self.location}: {error}. The file and its folder must "
                "be writable by this user; or choose another place with BGTASKS_URL."
            ) from error

    async def close(self) -> None:
        if bell := self._bell:
            self._bell = None
            bell.close()
        await self._reader.close()
        await self._writer.close()
        self._database.close()

    async def time(self) -> None:
        return None

    async def join(self, worker: Worker, listener: Listener) -> Presence:
        presence: LockFile | _InMemory
        if self._database.path:
            presence = LockFile(self._database.lock_path(worker.id))
            presence.acquire()
        else:
            presence = self._in_memory[worker.id] = _InMemory()
        self._worker, self._latest_commit = worker.id, 0
        try:
            await self._write(
                0, lambda db: db.run(SQL.insert_worker, description=as_json(worker)).rowcount
            )
        except BaseException:
            presence.end()
            raise
        if self._database.path and worker.runs_jobs:
            with suppress(OSError, AttributeError):  # This system or disk has no named pipes.
                self._bell = bells.Bell(self._database.locks, worker.id, listener.changed)
        return presence

    async def leave(self, now: float, *, lingering: bool) -> None:
        if lingering:
            await self._write(now, lambda db: db.run(SQL.linger).rowcount)
        else:
            await self._write(now, lambda db: control.retire(db, None))

    async def recover(self, now: float, suspect_after: int) -> int:
        def dead_workers(db: Session) -> list[tuple[str, bool]]:
            return [row for row in db.rows(SQL.workers) if not self._is_alive(row[0])]

        def retire_all(db: Session) -> int:
            return sum(
                control.retire(Session(db.connection, now, id), None if lingered else suspect_after)
                for id, lingered in dead
            )

        dead = await self._read(dead_workers)
        for id, _ in dead if self._database.path else ():
            bells.remove(self._database.locks, id)
        return await self._write(now, retire_all) if dead else 0

    def _is_alive(self, worker: str) -> bool:
        if self._database.path is None:
            return not self._in_memory[worker].ended
        return worker == self._worker or is_held(self._database.lock_path(worker))

    async def commit(self, commit: Commit) -> Reply:
        # One thread applies commits in the order of these calls, so the number need not be stored.
        if commit.number < self._latest_commit:
            raise StoreUnavailable("A later commit has overtaken this one")
        self._latest_commit = commit.number
        try:
            return await self._write(
                commit.now, lambda db: apply_commit(db, commit), durable=commit.durable
            )
        except NoLongerHeld:
            return await self.commit(dataclasses.replace(commit, held={}))

    async def owned(self) -> list[tuple[str, Status, int, int]]:
        # Through the writer, to see a commit that is still on its way after a cancellation.
        rows = await self._writer.call(lambda c: Session(c, 0, self._worker).json(SQL.owned))
        return [(id, Status(status), run, used) for id, status, run, used in rows]

    async def declare(
        self, limits: Mapping[str, Limit | None], now: float, *, replace: bool
    ) -> None:
        await self._write(now, lambda db: control.declare(db, limits, replace))

    async def cancel(self, ids: Sequence[str], now: float) -> int:
        return await self._write(now, lambda db: control.cancel(db, ids), durable=True)

    async def retry(self, ids: Sequence[str], now: float) -> int:
        return await self._write(now, lambda db: control.retry(db, ids), durable=True)

    async def delete(self, ids: Sequence[str], now: float) -> int:
        return await self._write(now, lambda db: control.delete(db, ids), durable=True)

    async def pause(self, queue: str, paused: bool) -> None:
        statement = SQL.pause if paused else SQL.resume
        await self._write(0, lambda db: db.run(statement, queue=queue).rowcount, durable=True)

    async def prune(self, rules: Sequence[Retention], now: float, limit: int) -> int:
        return await self._write(now, lambda db: control.prune(db, rules, limit))

    async def swap_schedules(self, swaps: Sequence[Swap], now: float) -> list[bool]:
        return await self._write(now, lambda db: control.swap_schedules(db, swaps), durable=True)

    async def add_tallies(self, tallies: Sequence[Tally], forget_before: int) -> None:
        await self._write(0, lambda db: control.add_tallies(db, tallies, forget_before))

    async def load(self, jobs: Sequence[JobDump], now: float) -> None:
        await self._write(now, lambda db: control.load(db, jobs), durable=True)

    async def dump(self, after: str, limit: int) -> list[JobDump]:
        return await self._read(lambda db: reads.dump(db, after, limit))

    async def get(self, ids: Sequence[str]) -> dict[str, JobRow]:
        return await self._read(lambda db: reads.get(db, ids))

    async def find(
        self, where: Filter, limit: int, before: str | None = None, *, brief: bool = False
    ) -> list[JobRow]:
        return await self._read(lambda db: reads.find(db, where, limit, before, brief))

    async def steps(self, id: str) -> dict[str, str]:
        return dict(await self._read(lambda db: db.rows(SQL.steps, id=id)))

    async def schedules(
        self, *, id: str | None = None, due_by: float | None = None
    ) -> list[ScheduleRow]:
        return await self._read(lambda db: reads.schedules(db, id, due_by))

    async def census(self) -> Census:
        return await self._read(lambda db: reads.census(db, self._is_alive))

    async def tallies(self, first: int, last: int) -> list[Tally]:
        rows = await self._read(lambda db: db.json(SQL.tallies, first=first, last=last))
        return [Tally(*row) for row in rows]

    async def _read(self, read: Callable[[Session], T]) -> T:
        return await self._reader.call(lambda connection: read(Session(connection, 0, None)))

    async def _write(self, now: float, work: Callable[[Session], T], *, durable: bool = False) -> T:
        def transaction(connection: sqlite3.Connection) -> T:
            session = Session(connection, now, self._worker)
            changes = connection.total_changes
            with self._database.transaction(connection, durable=durable):
                result = work(session)
                is_news = self._database.path and connection.total_changes != changes
                listeners = session.column(SQL.listeners) if is_news else ()
            for worker in listeners:
                bells.ring(self._database.locks, worker)
            return result

        return await self._writer.call(transaction)
