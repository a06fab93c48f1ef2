"""A worker with no engine: the tests make its commits and move its clock by hand."""

import itertools
import threading
import uuid
from collections import defaultdict

from bgtasks.stores.rows import (
    Claim,
    Commit,
    Count,
    Filter,
    JobDump,
    JobRow,
    Limit,
    NewJob,
    Outcome,
    Rules,
    Status,
    Worker,
)

NOW = 1_900_000_000.0
"""Far from the real time, so that a store which looks at a clock of its own is found out."""

ALL = 10_000


def job(id, **fields):
    """A job that is due now. Takes the fields of `NewJob` and those of `Rules`."""
    rules = {name: fields.pop(name) for name in Rules._fields if name in fields}
    plain = NewJob(id, "task", "default", 0, "{}", None, NOW, NOW)
    return plain._replace(rules=Rules(**rules) if rules else None, **fields)


def dumped(id, **fields):
    """The dump of a READY job. Takes the fields of `JobDump` and those of `JobRow`."""
    outer = {name: fields.pop(name) for name in JobDump._fields if name in fields}
    row = dict.fromkeys(JobRow._fields) | {"run": 0, "used": 0, "crashes": 0, "failures": []}
    row |= {name: value for name, value in job(id)._asdict().items() if name in row}
    row |= {"status": Status.READY, **fields}
    return JobDump(JobRow(**row), "", None, 0, False, False, {}, {}, {})._replace(**outer)


def room(slots=ALL, *, tasks=("task", "other"), suspect=False, **slots_by_queue):
    return Claim(frozenset(tasks), slots_by_queue, slots, suspect)


def ids(rows):
    return [row.id for row in rows]


class Bell:
    """A listener that a test can wait for."""

    def __init__(self):
        self.rung = threading.Event()

    def changed(self):
        self.rung.set()

    def cut_off(self):
        pass

    def reconnected(self):
        pass


class Driver:
    def __init__(self, store):
        self.store = store
        self.now = NOW
        self.bell = Bell()
        self.presences = []

    async def start(self, **fields):
        """Open the store and join it as a new worker."""
        await self.store.open(create=True)
        self.worker = Worker(uuid.uuid4().hex, "host", 1, NOW, True, None)._replace(**fields)
        self.presences.append(await self.store.join(self.worker, self.bell))
        self.numbers = itertools.count(1)
        self.held = {}

    async def rejoin(self):
        """Become another worker. The last one keeps its presence, and so its jobs."""
        await self.store.close()
        await self.start()

    async def stop(self):
        await self.store.close()
        for presence in self.presences:
            presence.end()

    async def commit(self, **work):
        reply = await self.store.commit(
            Commit(next(self.numbers), self.now, **{"held": self.held} | work)
        )
        # Unlike the engine's, this never forgets a job, and so also has ones that are not held.
        self.held = {job.id: job for job in work.get("hold", ())} | self.held
        return reply

    async def insert(self, *jobs):
        return await self.commit(insert=list(jobs))

    async def hold(self, *jobs):
        return await self.commit(hold=list(jobs))

    async def claim(self, *args, **kwargs):
        """The ids that a claim takes. The arguments are those of `room`."""
        return ids((await self.commit(claim=room(*args, **kwargs))).claimed)

    async def run(self, *jobs):
        """Insert jobs and claim them."""
        reply = await self.commit(insert=list(jobs), claim=room())
        assert sorted(ids(reply.claimed)) == sorted(ids(jobs))

    async def finish(self, id, status="succeeded", **fields):
        """End a job's latest attempt."""
        run = (await self.row(id)).run
        reply = await self.commit(outcomes=[Outcome(id, run, Status(status), run, **fields)])
        assert reply.rejected == 0
        return reply

    async def finished(self, new_job, status="succeeded", **fields):
        """Take a job through one attempt."""
        await self.run(new_job)
        await self.finish(new_job.id, status, **fields)

    async def limit(self, concurrency=None, rate=None, period=64, task="task"):
        await self.store.declare({task: Limit(concurrency, rate, period)}, self.now, replace=True)

    async def cancel(self, *ids):
        return await self.store.cancel(ids, self.now)

    async def retry(self, *ids):
        return await self.store.retry(ids, self.now)

    async def delete(self, *ids):
        return await self.store.delete(ids, self.now)

    async def row(self, id):
        return (await self.store.get([id]))[id]

    async def dumps(self):
        return {dump.row.id: dump for dump in await self.store.dump("", ALL)}

    async def statuses(self):
        return {row.id: row.status for row in await self.rows()}

    async def rows(self):
        """Every job, lowest id first. The census must agree with them."""
        rows = (await self.store.find(Filter(), ALL))[::-1]
        lanes = defaultdict(list)
        for row in rows:
            lanes[row.queue, row.task, row.status].append(row)
        expected = [
            Count(*lane, len(jobs), jobs[0].run_at if lane[2] in ("ready", "parked") else None)
            for lane, jobs in sorted(lanes.items())
        ]
        counts = sorted((await self.store.census()).counts)
        assert [count[:4] for count in counts] == [count[:4] for count in expected]
        for count, wanted in zip(counts, expected, strict=True):
            assert count.oldest == wanted.oldest or abs(count.oldest - wanted.oldest) < 1e-5
        return rows
