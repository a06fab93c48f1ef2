"""The store contract on Redis: each operation is one run of a Lua script."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic_core import from_json, to_json

from bgtasks.errors import StoreError
from bgtasks.stores.contract import Listener, Presence
from bgtasks.stores.lease import LEASE, Lease, judging_time
from bgtasks.stores.redis import answers, large, wakeups
from bgtasks.stores.redis.address import Address
from bgtasks.stores.redis.link import FAILURES, Link
from bgtasks.stores.redis.risks import Risks
from bgtasks.stores.redis.script import FORMAT, Access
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

_CONNECTIONS = 8


class RedisStore:
    def __init__(self, url: str) -> None:
        self._address = Address(url)
        self.location = self._address.location
        self._risks = Risks()
        self._worker = ""
        self._registration: tuple[str, float] | None = None
        self._lease: Lease | None = None
        self._wakeups = Wakeups(FAILURES)
        self._links: list[Link] = []
        self._largest_hold = 0

    async def open(self, *, create: bool) -> None:
        # Commits have a connection to themselves, so that no crowd of readers can delay them.
        self._committer = Link(self._address, size=1)
        self._link = Link(self._address, size=_CONNECTIONS)
        self._links = [self._committer, self._link]
        try:
            await self._check_format(create)
        except BaseException as error:
            await self.close()
            if isinstance(error, StoreError):
                raise StoreError(f"Cannot open the store. {error}") from None
            raise

    async def _check_format(self, create: bool) -> None:
        stored = await (
            self._write("records.create", 0) if create else self._read("records.format")
        )
        if stored is None:
            raise StoreError(
                f"There is no store at {self.location}. Check the URL's database and prefix, or "
                "start the app or a worker first."
            )
        if not stored.isdecimal():
            raise StoreError(
                f"{self.location} is not a bgtasks store, and was left as it is. Give the jobs "
                "a prefix of their own, such as ?prefix=jobs."
            )
        if int(stored) > FORMAT:
            raise StoreError(
                f"{self.location} has format version {stored}, newer than this release's "
                f"{FORMAT}. Upgrade bgtasks-asgi."
            )

    async def close(self) -> None:
        await self._wakeups.stop()
        self._worker, self._registration, self._lease = "", None, None
        links, self._links = self._links, []
        for link in links:
            await link.close()

    async def time(self) -> float:
        seconds, microseconds = await self._link.ask(lambda client: client.time())
        return float(seconds + microseconds / 1e6)

    async def join(self, worker: Worker, listener: Listener) -> Presence:
        # Every renewal and commit carries this, in case the worker was retired meanwhile.
        registration = to_json(worker).decode(), LEASE
        renewer = Link(self._address, size=1)

        async def renew(link: Link = renewer) -> None:
            await link.run("workers.renew", Access.WRITE, registration, worker=worker.id)

        async def expire() -> None:
            with suppress(StoreError):  # Then the lease runs out by itself.
                await renewer.run("workers.expire", Access.WRITE, (), worker=worker.id)
            await renewer.close()

        if worker.runs_jobs:
            listen = partial(wakeups.listen, self._address, worker.id, listener.changed)
            await self._wakeups.start(listen, listener.changed)
        since = time.monotonic()
        await renew(self._committer)
        self._worker, self._registration = worker.id, registration
        self._lease = Lease(renew, expire, listener, since)
        return self._lease

    async def leave(self, now: float, *, lingering: bool) -> None:
        # The lease still holds here, so that nobody takes the worker for one that crashed.
        await self._write("workers.leave", now, lingering)
        if self._lease and not lingering:
            await self._lease.end_and_wait()
            # A renewal that was on its way may have registered the worker again.
            await self._write("workers.leave", now, lingering)

    async def recover(self, now: float, suspect_after: int) -> int:
        expired_by = await judging_time(self._lease, self.time)
        if expired_by is None:
            return 0
        return int(await self._write("workers.recover", now, suspect_after, expired_by))

    async def commit(self, commit: Commit) -> Reply:
        if self._registration is None:
            raise StoreError("Only a worker that has joined the store can commit.")
        new_jobs = len(commit.hold) + len(commit.insert)
        jobs = new_jobs + len(commit.drop) + len(commit.release) + len(commit.outcomes)
        jobs += sum(len(step.jobs) for step in commit.steps)
        jobs += sum(len(outcome.jobs) for outcome in commit.outcomes if outcome.jobs)
        self._largest_hold = max(self._largest_hold, len(commit.hold))
        claim = None
        if commit.claim:
            tasks, slots, other_slots, suspect = commit.claim
            claim = (tasks, dict(slots), other_slots, suspect)
            jobs += sum(slots.values()) + other_slots
        answer = await self._committer.run(
            "commit",
            Access.GROW if new_jobs else Access.WRITE,
            (
                *(*self._registration, commit.number, commit.hold, commit.insert, commit.drop),
                *(commit.release, commit.reports, commit.steps, commit.outcomes, claim),
            ),
            now=commit.now,
            worker=self._worker,
            jobs=jobs,
        )
        reply = answers.reply(*answer)
        await large.complete_claims(self._committer, reply.claimed)
        return reply

    async def owned(self) -> list[tuple[str, Status, int, int]]:
        rows = await self._committer.run(
            "workers.owned", Access.READ, (), worker=self._worker, jobs=self._largest_hold
        )
        return [(id, Status(status), run, used) for id, status, run, used in rows]

    async def declare(
        self, limits: Mapping[str, Limit | None], now: float, *, replace: bool
    ) -> None:
        await self._write("control.declare", now, dict(limits), replace)

    async def cancel(self, ids: Sequence[str], now: float) -> int:
        return int(await self._write("control.cancel", now, list(ids), jobs=len(ids)))

    async def retry(self, ids: Sequence[str], now: float) -> int:
        return int(await self._write("control.retry", now, list(ids), jobs=len(ids)))

    async def delete(self, ids: Sequence[str], now: float) -> int:
        return int(await self._write("control.delete", now, list(ids), jobs=len(ids)))

    async def pause(self, queue: str, paused: bool) -> None:
        await self._write("control.pause", 0, queue, paused)

    async def prune(self, rules: Sequence[Retention], now: float, limit: int) -> int:
        return int(await self._write("control.prune", now, rules, limit, jobs=limit))

    async def swap_schedules(self, swaps: Sequence[Swap], now: float) -> list[bool]:
        jobs = sum(len(swap.jobs) for swap in swaps)
        access = Access.GROW if jobs else Access.WRITE
        return list(
            await self._link.run("records.swap_schedules", access, [swaps], now=now, jobs=jobs)
        )

    async def add_tallies(self, tallies: Sequence[Tally], forget_before: int) -> None:
        await self._write("records.add_tallies", 0, tallies, forget_before)

    async def load(self, jobs: Sequence[JobDump], now: float) -> None:
        # Steps go as a list, because a Lua table would forget their order.
        dumps = [
            (*job[:6], dict(job.edges), dict(job.aliases), list(job.steps.items())) for job in jobs
        ]
        await self._link.run("control.load", Access.GROW, [dumps], now=now, jobs=len(jobs))

    async def dump(self, after: str, limit: int) -> list[JobDump]:
        return [
            answers.dump(row)
            for row in await self._read_jobs("reads.dump", after, limit, jobs=limit)
        ]

    async def get(self, ids: Sequence[str]) -> dict[str, JobRow]:
        rows = await self._read_jobs("reads.get", list(ids), jobs=len(ids))
        return {id: answers.job(row) for row, id in rows}

    async def find(
        self, where: Filter, limit: int, before: str | None = None, *, brief: bool = False
    ) -> list[JobRow]:
        rows = await self._read_jobs(
            "reads.find", set(where.statuses), *where[1:], limit, before or None, brief, jobs=limit
        )
        return [answers.job(row) for [row] in rows]

    async def steps(self, id: str) -> dict[str, str]:
        return dict(await self._read("reads.steps", id))

    async def schedules(
        self, *, id: str | None = None, due_by: float | None = None
    ) -> list[ScheduleRow]:
        rows = await self._read("records.schedules", id, due_by)
        return sorted(ScheduleRow(*from_json(row)) for row in rows)

    async def census(self) -> Census:
        answer = await self._read("reads.census")
        return answers.census(answer, await self._link.ask(self._risks.warnings))

    async def tallies(self, first: int, last: int) -> list[Tally]:
        return answers.tallies(await self._read("records.tallies", first, last))

    async def _read(self, operation: str, *arguments: object, jobs: int = 0) -> Any:
        return await self._link.run(operation, Access.READ, arguments, jobs=jobs)

    async def _read_jobs(self, operation: str, *arguments: object, jobs: int) -> Any:
        while True:
            answer = await self._read(operation, *arguments, jobs=jobs)
            if await large.complete_rows(self._link, (item[0] for item in answer)):
                return answer

    async def _write(self, operation: str, now: float, *arguments: object, jobs: int = 0) -> Any:
        return await self._link.run(
            operation, Access.WRITE, arguments, now=now, worker=self._worker, jobs=jobs
        )
