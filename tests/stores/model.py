"""The store contract in the plainest code that will do, for one worker.

It keeps no lines or counts: a waiting job's status is worked out whenever it is asked for.
"""

from dataclasses import dataclass, field

from bgtasks.stores.rows import NewJob, Rules, Status


@dataclass(eq=False)
class Job:
    call: NewJob
    rules: Rules
    run_at: float
    phase: Status | None = Status.HELD
    """HELD, RUNNING or a finished status; `None` while the job is lined up."""
    edges: dict[str, bool] = field(default_factory=dict)
    run: int = 0
    orphan: bool = False
    cancelling: bool = False
    finished_at: float | None = None

    @property
    def id(self):
        return self.call.id

    @property
    def gate(self):
        return self.call.task, self.call.limit_key

    @property
    def finished(self):
        return self.finished_at is not None

    @property
    def aged_from(self):
        return max(self.finished_at, self.rules.unique_until)


class Model:
    def __init__(self, now):
        self.now = now
        self.jobs = {}
        self.aliases = {}
        self.limits = {}
        self.paused = set()
        self.rated_claims = []
        """The gate of each claim made under a rate, and when it stops counting."""

    def having(self, *phases):
        return [job for _, job in sorted(self.jobs.items()) if job.phase in phases]

    def named(self, ids):
        originals = {self.aliases.get(id, id) for id in ids}
        return [self.jobs[id] for id in sorted(originals) if id in self.jobs]

    def status(self, job):
        if job.phase:
            return job.phase
        if not self.is_due(job, self.now):
            return Status.WAITING if job.edges else Status.SCHEDULED
        return Status.READY if job in self.ready(job.call.queue, self.now) else Status.PARKED

    def is_due(self, job, now):
        return job.orphan or (not job.edges and job.run_at <= now)

    def room(self, gate, now):
        concurrency, rate, _ = self.limits.get(gate[0]) or (None, None, None)
        running = sum(job.gate == gate for job in self.having(Status.RUNNING))
        claims = sum(used == gate and until > now for used, until in self.rated_claims)
        return min((concurrency or float("inf")) - running, (rate or float("inf")) - claims)

    def ready(self, queue, now, taken=()):
        """What a claim could take from a queue, best first, if others had just been `taken`."""
        line = [job for job in self.having(None) if job.call.queue == queue]
        chosen = []
        for job in sorted(line, key=lambda job: -job.call.priority):
            ahead = sum(other.gate == job.gate for other in [*taken, *chosen])
            if self.is_due(job, now) and ahead < self.room(job.gate, now):
                chosen.append(job)
        return chosen

    def offer(self, claim, queues):
        """What a claim takes if it serves the queues in this order."""
        taken = []
        for queue in queues:
            if queue not in self.paused:
                ready = self.ready(queue, self.now, taken)
                wanted = [job for job in ready if job.call.task in claim.tasks]
                taken += wanted[: claim.slots.get(queue, claim.other_slots)]
        return taken

    def next_work(self):
        """When time alone will next make a job claimable."""
        waiting = [job for job in self.having(None) if job.call.queue not in self.paused]
        waiting = [job for job in waiting if self.status(job) != Status.READY]
        times = {job.run_at for job in waiting} | {until for _, until in self.rated_claims}
        for time in sorted(time for time in times if time > self.now):
            for queue in {job.call.queue for job in waiting}:
                if any(job in waiting for job in self.ready(queue, time)):
                    return time
        return None

    def start(self, job):
        job.phase, job.run = Status.RUNNING, job.run + 1
        if (limit := self.limits.get(job.call.task)) and limit.rate:
            self.rated_claims.append((job.gate, self.now + limit.period))

    def hold(self, calls):
        calls = [call for call in calls if not self.named([call.id])]
        for call in calls:
            job = self.jobs[call.id] = Job(call, call.rules or Rules(), call.run_at)
            if behind := job.rules.behind:
                job.edges[self.aliases.get(behind, behind)] = False
            job.edges |= {self.aliases.get(parent, parent): True for parent in job.rules.after}
        self.look_at_edges_of([self.jobs[call.id] for call in calls])
        return [call.id for call in calls]

    def insert(self, calls):
        self.release(self.hold(calls))

    def drop(self, ids):
        self.remove([job for job in self.having(Status.HELD) if job.id in ids])

    def release(self, ids):
        for job in self.having(Status.HELD):
            if job.id not in ids or job.finished:
                continue
            original = max(self.rivals(job), key=lambda rival: rival.id, default=None)
            if original is None:
                job.phase = None
            elif job.rules.debounce and original.run:
                job.phase, job.edges = None, {original.id: False} | job.edges
            else:
                self.merge(job, original)

    def rivals(self, job):
        """The other jobs that hold this one's unique key."""
        return [
            other
            for other in self.jobs.values()
            if job.rules.unique_key
            and other.rules.unique_key == job.rules.unique_key
            and other is not job
            and other.phase != Status.HELD
            and (until > self.now if (until := other.rules.unique_until) else not other.finished)
        ]

    def merge(self, duplicate, original):
        del self.jobs[duplicate.id]
        self.aliases[duplicate.id] = original.id
        if duplicate.rules.debounce:
            call = duplicate.call
            original.call = original.call._replace(payload=call.payload, limit_key=call.limit_key)
            original.run_at = call.run_at
        for child in self.children(duplicate.id):
            child.edges[original.id] = child.edges.pop(duplicate.id)
        self.look_at_edges_to([original])

    def children(self, id):
        return [job for job in self.jobs.values() if id in job.edges]

    def look_at_edges_of(self, children):
        for child in children:
            for parent in list(child.edges):
                self.look_at_edge(child, parent)

    def look_at_edges_to(self, parents):
        for parent in parents:
            for child in self.children(parent.id):
                self.look_at_edge(child, parent.id)

    def look_at_edge(self, child, parent_id):
        parent = self.jobs.get(parent_id)
        if parent_id not in child.edges or (parent and not parent.finished):
            return
        if not child.edges[parent_id] or (parent and parent.phase == Status.SUCCEEDED):
            del child.edges[parent_id]
        elif parent is None:
            child.orphan = True
        elif parent.phase == Status.CANCELLED and child.phase in (None, Status.HELD):
            self.cancel([child.id])

    def end(self, job, status, run_at=None):
        if job.cancelling:
            status, job.cancelling = Status.CANCELLED, False
        if status == Status.SCHEDULED:
            job.phase, job.run_at = None, run_at
            return
        if job.phase == Status.HELD:
            job.rules = job.rules._replace(unique_until=0)
        job.phase, job.finished_at = status, self.now

    def finish(self, outcomes):
        """Returns how many were rejected."""
        owned = {(job.id, job.run): job for job in self.having(Status.HELD, Status.RUNNING)}
        accepted = [(owned[outcome[:2]], outcome) for outcome in outcomes if outcome[:2] in owned]
        calls = [call for job, outcome in accepted if not job.cancelling for call in outcome.jobs]
        for job, outcome in accepted:
            self.end(job, outcome.status, outcome.run_at)
        self.look_at_edges_to([job for job, _ in accepted])
        self.insert(calls)
        return len(outcomes) - len(accepted)

    def leave(self):
        running = self.having(Status.RUNNING)
        for job in running:
            self.end(job, Status.SCHEDULED, self.now)
        self.look_at_edges_to(running)
        self.release(set(self.jobs))

    def cancel(self, ids):
        jobs = [job for job in self.named(ids) if not job.finished]
        for job in jobs:
            if job.phase == Status.RUNNING:
                job.cancelling = True
            else:
                self.end(job, Status.CANCELLED)
        self.look_at_edges_to(jobs)
        return len(jobs)

    def retry(self, ids):
        retried = []
        for job in self.named(ids):
            if job.phase in (Status.DEAD, Status.CANCELLED) and not self.rivals(job):
                job.phase, job.finished_at, job.run_at, job.orphan = None, None, self.now, False
                retried.append(job)
        self.look_at_edges_of(retried)
        return len(retried)

    def delete(self, ids):
        jobs = [job for job in self.named(ids) if job.phase not in (Status.HELD, Status.RUNNING)]
        self.remove(jobs)
        return len(jobs)

    def remove(self, jobs):
        for job in jobs:
            del self.jobs[job.id]
        self.aliases = {id: to for id, to in self.aliases.items() if to in self.jobs}
        self.look_at_edges_to(jobs)
