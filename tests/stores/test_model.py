"""Random operations on a store and on the model, which must agree after every one.

The model loses no job, claims none twice, early or past a limit, and leaves none stuck; so a
store that agrees with it does not either.
"""

import itertools
import random

import pytest

from bgtasks.stores.rows import Limit, Outcome, Retention, Status
from tests.stores.driver import NOW, ids, job, room
from tests.stores.model import Model

SEEDS = range(5)
STEPS = 200

TASKS = ("task", "other")
QUEUES = ("x", "y")
FINISHED = (Status.SUCCEEDED, Status.DEAD, Status.CANCELLED)
# The clock moves in whole seconds, each in a rate bucket of its own, so rates are exact.
PERIOD = 8


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_store_agrees_with_the_model(worker, seed):
    trial = Trial(worker, random.Random(seed))
    weights = {
        trial.commit: 28,
        trial.declare: 3,
        trial.cancel: 3,
        trial.retry: 3,
        trial.delete: 2,
        trial.prune: 3,
        trial.pause: 1,
        trial.leave: 0.5,
    }
    for operation in trial.random.choices(list(weights), list(weights.values()), k=STEPS):
        await operation()
        await trial.compare()
    await trial.drain()


class Trial:
    """It prints what it does, which pytest shows if the store and the model part ways."""

    def __init__(self, worker, random):
        self.worker, self.store, self.random = worker, worker.store, random
        self.model = Model(NOW)
        self.calls = []

    async def compare(self):
        model = self.model
        stored = {row.id: (row.status, row.payload, row.run) for row in await self.worker.rows()}
        assert stored == {
            id: (model.status(job), job.call.payload, job.run) for id, job in model.jobs.items()
        }

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, things, probability):
        return [thing for thing in things if self.chance(probability)]

    def new_jobs(self, probability):
        jobs = []
        while self.chance(probability):
            jobs.append(self.new_job())
        return jobs

    def new_job(self):
        choice, now = self.random.choice, self.model.now
        rules = choice(
            [
                *[{}] * 4,
                {"unique_key": "plain"},
                {"unique_key": "window", "unique_until": now + 4},
                {"unique_key": "debounce", "debounce": True},
            ]
        )
        # Were a job with a key to wait for another, merging could make a job wait for itself.
        parents = ids(call for call in self.calls[-8:] if not (rules and call.rules))
        if parents and self.chance(0.25):
            rules = rules | {"after": (choice(parents), choice(parents))}
        elif parents and not rules and self.chance(0.1):
            rules = {"behind": choice(parents)}
        number = len(self.calls)
        self.calls.append(
            job(
                f"{number:04}",
                task=choice(TASKS),
                queue=choice(QUEUES),
                priority=choice([-1, 0, 0, 1]),
                payload=f"[{number}]",
                run_at=now + choice([0, 0, 0, 2, 5]),
                limit_key=choice(["", "", "key"]),
                **rules,
            )
        )
        return self.calls[-1]

    def outcome(self, job):
        # The engine never gives a held job or an orphan another attempt.
        doomed = job.phase == Status.HELD or job.orphan
        status = self.random.choice([*FINISHED, Status.SUCCEEDED, *[Status.SCHEDULED] * 2])
        status = Status.DEAD if doomed else status
        run_at = self.model.now + self.random.choice([0, 3]) if status == "scheduled" else None
        stale = job.run > 1 and self.chance(0.2)
        return Outcome(job.id, job.run - stale, status, 1, run_at, jobs=self.new_jobs(0.1))

    async def commit(self):
        model, choice = self.model, self.random.choice
        model.now += choice([0, 0, 0, 1, 1, 3])
        held = model.having(Status.HELD)
        work = {
            "hold": self.new_jobs(0.3),
            "insert": self.new_jobs(0.5),
            "drop": ids(self.some(held, 0.1)),
            "release": ids(self.some(held, 0.4)),
        }
        ending = self.some(model.having(Status.RUNNING), 0.35) + self.some(held, 0.05)
        work["outcomes"] = [self.outcome(job) for job in ending]
        if self.chance(0.7):
            tasks = choice([TASKS, TASKS, TASKS[:1]])
            work["claim"] = room(choice([0, 1, 3]), tasks=tasks, x=choice([0, 1, 3]))
        await self.send(**work)

    async def send(self, **work):
        model = self.model
        self.worker.now = model.now
        print("commit at", model.now - NOW, {name: part for name, part in work.items() if part})
        reply = await self.worker.commit(**work)
        for name in ("hold", "insert", "drop", "release"):
            getattr(model, name)(work.get(name, []))
        assert reply.rejected == model.finish(work.get("outcomes", []))

        claim = work.get("claim") or room(0)
        offers = [model.offer(claim, queues) for queues in itertools.permutations(QUEUES)]
        assert sorted(ids(reply.claimed)) in [sorted(ids(offer)) for offer in offers]
        for claimed in reply.claimed:
            model.start(job := model.jobs[claimed.id])
            assert (claimed.payload, claimed.run) == (job.call.payload, job.run)
            assert claimed.orphan == job.orphan

        running = model.having(Status.RUNNING)
        assert sorted(reply.cancelling) == [job.id for job in running if job.cancelling]
        if (next_work := model.next_work()) is not None:
            assert reply.next_due is not None
            assert reply.next_due <= next_work
        return reply

    async def control(self, name, named):
        print(name, named)
        assert await getattr(self.worker, name)(*named) == getattr(self.model, name)(named)

    async def cancel(self):
        await self.control("cancel", ids(self.some(self.calls[-20:], 0.15)))

    async def retry(self):
        await self.control("retry", ids(self.some(self.calls[-40:], 0.4)))

    async def delete(self):
        await self.control("delete", ids(self.some(self.calls[-40:], 0.1)))

    async def declare(self):
        choice, limits = self.random.choice, self.model.limits
        task, replace = choice(TASKS), self.chance(0.8)
        concurrency, rate = choice([None, 1, 2, 3]), choice([None, None, 2, 4])
        limit = Limit(concurrency, rate, PERIOD) if concurrency or rate else None
        print("declare", task, limit, replace)
        await self.store.declare({task: limit}, self.model.now, replace=replace)
        if replace or not limits.get(task):
            limits[task] = limit

    async def pause(self):
        queue = self.random.choice(sorted(self.model.paused) or QUEUES)
        self.model.paused ^= {queue}
        print("paused", self.model.paused)
        await self.store.pause(queue, queue in self.model.paused)

    async def leave(self):
        print("leave")
        await self.store.leave(self.model.now, lingering=False)
        await self.worker.rejoin()
        self.model.leave()

    async def prune(self):
        """Jobs of one age may go in any order, so the store's choice is checked and copied."""
        model, choice = self.model, self.random.choice
        before, keep = choice([(model.now - 2.5, None), (None, 0), (None, 4)])
        limit = choice([2, 50])
        scope = self.some(itertools.product(FINISHED, TASKS), 0.8)
        print("prune", scope, before, keep, limit)
        count = await self.store.prune([Retention(scope, before, keep)], model.now, limit)

        covered = [job for job in model.jobs.values() if (job.phase, job.call.task) in scope]
        old = [job for job in covered if job.aged_from <= (before or model.now)]
        free = [job for job in old if not model.children(job.id)]
        most = min(limit, max(len(covered) - (keep or 0), 0))
        left = await self.worker.statuses()
        gone = [job for job in old if job.id not in left]
        assert min(most, len(free)) <= count == len(gone) <= most
        for pruned in gone:
            assert all(child in gone for child in model.children(pruned.id))
            assert all(job in gone or job.aged_from >= pruned.aged_from for job in free)
        model.remove(gone)

    async def drain(self):
        """Work, and follow `next_due`, until only the descendants of dead jobs are left."""
        model = self.model
        while model.paused:
            await self.pause()
        reply = await self.send(release=ids(model.having(Status.HELD)), claim=room())
        while (running := model.having(Status.RUNNING)) or reply.next_due is not None:
            if not running:
                model.now = max(model.now, reply.next_due)
            outcomes = [Outcome(job.id, job.run, Status.SUCCEEDED, 1) for job in running]
            reply = await self.send(outcomes=outcomes, claim=room())
        await self.compare()
        for waiting in model.having(None):
            assert {model.jobs[id].phase for id in waiting.edges} & {Status.DEAD, None}
