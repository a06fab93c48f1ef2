"""Moves everything from one store to another.

All is copied before anything is deleted, and a job that the target has already is skipped. So
wherever a migration is interrupted, each job is in one store or both, and a second run ends it.
"""

import asyncio
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Literal

from bgtasks.engine.schedule import Schedule
from bgtasks.engine.verdicts import SUSPECT_AFTER
from bgtasks.errors import Conflict, StoreUnavailable
from bgtasks.stores import store_for
from bgtasks.stores.contract import Store
from bgtasks.stores.lease import LEASE
from bgtasks.stores.rows import Census, Commit, JobDump, ScheduleRow, Status, Swap, Worker

OnProgress = Callable[[Literal["Copying", "Clearing"], int, int], object]
"""Gets the phase, the jobs done in it, and their total."""

_MIGRATION = "migration-"
_OWNED = (Status.HELD, Status.RUNNING)
_POLL = 0.1
_MOST_READ = 16
"""A job's size is known only once it is read, so this is what bounds memory."""
_MOST_WRITTEN = 500
_BATCH_SIZE = 4 * 2**20


@dataclass(frozen=True, slots=True)
class Moved:
    source: str
    target: str
    jobs: int
    schedules: int
    paused_queues: int


async def migrate(
    source_url: str, target_url: str, on_progress: OnProgress = lambda *_: None
) -> Moved:
    """Raises `Conflict`, with nothing lost, if either store is in use or both are the same."""
    source, target = store_for(source_url), store_for(target_url)
    if "memory" in (source.location, target.location):
        raise ValueError("A memory:// store ends with its process. Give two stores that last.")
    with suppress(OSError):
        if source.location == target.location or Path(source.location).samefile(target.location):
            raise _same_store(source)
    async with AsyncExitStack() as stack:
        await source.open(create=False)
        stack.push_async_callback(source.close)
        us = await _join(source, stack)
        await _take_over(source, us)
        await target.open(create=True)
        stack.push_async_callback(target.close)
        if any(worker.id == us for worker in (await target.census()).workers):
            raise _same_store(source)  # Under another host name, or through a proxy.
        return await _move(source, target, us, on_progress)


async def _move(source: Store, target: Store, us: str, on_progress: OnProgress) -> Moved:
    await _check_unused(source, target, us)
    census, schedules = await source.census(), await source.schedules()
    total = _jobs_in(census)
    await _copy_schedules(schedules, target)
    for queue in census.paused:
        await target.pause(queue, True)

    with _Ledger.open() as copied:
        async for batch in _batches(source):
            await target.load(batch, await _now(target))
            copied.add([job.row.id for job in batch])
            on_progress("Copying", copied.count, total)
        await _check_unused(source, target, us)

        removals = [Swap(row.id, row.version, None) for row in schedules]
        for page in _pages(removals):
            await source.swap_schedules(page, await _now(source))
        cleared = 0
        # Newest first, so that no job is left behind without the one that it waits for.
        for ids in copied.newest_first():
            await source.delete(ids, await _now(source))
            on_progress("Clearing", cleared := cleared + len(ids), total)

    await _settle(source)
    if _jobs_in(await source.census()) or await source.schedules():
        raise Conflict(
            f"More work reached {source.location} during the migration. Stop whatever still "
            "uses it, such as a crontab line, and migrate again to move the rest."
        )
    for queue in census.paused:
        await source.pause(queue, False)
    return Moved(source.location, target.location, copied.count, len(schedules), len(census.paused))


async def _join(source: Store, stack: AsyncExitStack) -> str:
    """As a worker of the source, a migration can recover others, and another migration sees it."""
    id = _MIGRATION + secrets.token_hex(8)
    worker = Worker(id, socket.gethostname(), os.getpid(), await _now(source), False, None)
    presence = await source.join(worker, _Deaf())
    stack.callback(presence.end)

    async def leave() -> None:
        with suppress(StoreUnavailable):  # The end of the presence says the same, later.
            await source.leave(await _now(source), lingering=False)

    stack.push_async_callback(leave)
    return id


async def _take_over(source: Store, us: str) -> None:
    # On a server, a migration that was killed looks alive until its lease has run out.
    deadline = time.monotonic() + LEASE + 1
    while others := await _others(source, us):
        if time.monotonic() > deadline or not all(map(_is_migration, others)):
            raise _in_use(source, others)
        await asyncio.sleep(_POLL)
    await _settle(source)


async def _settle(source: Store) -> None:
    """Take in the jobs that users' own transactions have left, and take back dead workers'."""
    await source.commit(Commit(1, await _now(source), durable=True))
    # A server's store recovers nobody until it has been sure of its own lease for a while.
    deadline = time.monotonic() + LEASE
    while any(count.status in _OWNED for count in (await source.census()).counts):
        if time.monotonic() > deadline:
            raise Conflict(f"A worker still owns jobs in {source.location}. Migrate again.")
        if not await source.recover(await _now(source), SUSPECT_AFTER):
            await asyncio.sleep(_POLL)


async def _check_unused(source: Store, target: Store, us: str) -> None:
    if others := await _others(source, us):
        raise _in_use(source, others)
    # A worker there could run a job before the one that it waits for has arrived. A migration
    # from there could delete a job whose other copy this one deletes.
    rivals = [one for one in await _others(target, us) if one.runs_jobs or _is_migration(one)]
    if rivals:
        raise _in_use(target, rivals)


def _is_migration(worker: Worker) -> bool:
    return worker.id.startswith(_MIGRATION)


async def _others(store: Store, us: str) -> list[Worker]:
    return [worker for worker in (await store.census()).workers if worker.id != us]


async def _copy_schedules(rows: Sequence[ScheduleRow], target: Store) -> None:
    present = {row.id: row for row in await target.schedules()}
    swaps = [
        Swap(row.id, there and there.version, row)
        for row in rows
        if not (there := present.get(row.id)) or _replaces(row, there, target)
    ]
    for page in _pages(swaps):
        if not all(await target.swap_schedules(page, await _now(target))):
            raise Conflict(f"The schedules of {target.location} are being edited. Migrate again.")


def _replaces(ours: ScheduleRow, theirs: ScheduleRow, target: Store) -> bool:
    """Of two copies of one schedule, the one that ran last is right, so no tick runs twice."""
    new, old = Schedule.from_row(ours), Schedule.from_row(theirs)
    if not (new.in_code and old.in_code) and old.edited(new) != old:
        raise Conflict(
            f"{target.location} has a different schedule with the id {new.id!r}. Remove one of "
            "the two, and migrate again."
        )
    return (new.last_run or 0) >= (old.last_run or 0)


async def _batches(source: Store) -> AsyncIterator[list[JobDump]]:
    """All jobs, oldest first, in batches of a bounded number and size."""
    batch: list[JobDump] = []
    after, limit, size = "", 1, 0
    while True:
        try:
            jobs = await source.dump(after, limit)
        except StoreUnavailable:
            if limit == 1:
                raise
            limit = 1  # Several large jobs may take longer than a store waits for an answer.
            continue
        if not jobs:
            break
        sizes = [_size(job) for job in jobs]
        after, limit = jobs[-1].row.id, min(2 * limit, _MOST_READ, _BATCH_SIZE // max(sizes) or 1)
        for job, job_size in zip(jobs, sizes, strict=True):
            batch.append(job)
            size += job_size
            if len(batch) >= _MOST_WRITTEN or size >= _BATCH_SIZE:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch


def _size(job: JobDump) -> int:
    row = job.row
    texts = (row.id, row.payload, row.envelope, row.result, *row.failures, *job.steps.values())
    return sum(len(text) for text in texts if text)


class _Ledger:
    """The ids of the jobs copied, which alone may be deleted. Millions fit, being on disk."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._starts: list[int] = []
        self.count = 0

    @classmethod
    @contextmanager
    def open(cls) -> Iterator["_Ledger"]:
        with TemporaryFile() as file:
            yield cls(file)

    def add(self, ids: Sequence[str]) -> None:
        self._starts.append(self._file.tell())
        self._file.write(" ".join(ids).encode() + b"\n")
        self.count += len(ids)

    def newest_first(self) -> Iterator[list[str]]:
        for start in reversed(self._starts):
            self._file.seek(start)
            yield self._file.readline().decode().split()


class _Deaf:
    """The listener of a worker that runs nothing."""

    def changed(self) -> None: ...
    def cut_off(self) -> None: ...
    def reconnected(self) -> None: ...


async def _now(store: Store) -> float:
    return await store.time() or time.time()


def _jobs_in(census: Census) -> int:
    return sum(count.jobs for count in census.counts)


def _pages(swaps: Sequence[Swap]) -> Iterator[Sequence[Swap]]:
    return (swaps[start : start + _MOST_WRITTEN] for start in range(0, len(swaps), _MOST_WRITTEN))


def _same_store(store: Store) -> Conflict:
    return Conflict(f"Both URLs name the same store, {store.location}. Nothing was changed.")


def _in_use(store: Store, workers: Sequence[Worker]) -> Conflict:
    names = ", ".join(f"process {worker.pid} on {worker.host}" for worker in workers[:5])
    return Conflict(
        f"{len(workers)} worker(s) are alive on {store.location}: {names}. Stop them, and migrate "
        "again. On a server, one that was killed counts as alive for up to 10 seconds."
    )
