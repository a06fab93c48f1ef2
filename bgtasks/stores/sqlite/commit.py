"""The commit: new jobs, outcomes and claims in one transaction."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import from_json

from bgtasks.stores.contract import RATE_BUCKETS
from bgtasks.stores.rows import Claim, Claimed, Commit, Outcome, Reply, Status, Step
from bgtasks.stores.sqlite import admission, edges, limits
from bgtasks.stores.sqlite.session import SQL, Session, as_json

# Many jobs that fall due together are lined up over several commits, to keep each one short.
_DUE_PER_COMMIT = 5000


class Survey(NamedTuple):
    next_scheduled: float | None
    next_gate: float | None
    has_edges: bool
    has_suspects: bool
    cancelling: list[str]
    ready: list[tuple[str, str]]
    """Each queue that is not paused, with a task that has READY jobs in it."""


def _survey(db: Session) -> Survey:
    [(scheduled, gate, facts)] = db.rows(SQL.survey)
    return Survey(scheduled, gate, *from_json(facts))


def commit(db: Session, work: Commit) -> Reply:
    if work.hold:
        admission.insert(db, work.hold, held=True)
    if work.insert:
        admission.insert(db, work.insert)
    if work.drop:
        db.run(SQL.drop, ids=as_json(work.drop))
        edges.settle(db, parents=work.drop)
    if work.release:
        admission.release(db, work.release)
    if work.reports:
        db.run(SQL.report, reports=as_json(work.reports))
    if work.steps:
        _store_steps(db, work.steps)
    rejected = _finish(db, work.outcomes) if work.outcomes else 0
    survey = tidy(db, finished=[outcome.id for outcome in work.outcomes])
    claimed: list[Claimed] = []
    due = [survey.next_scheduled, survey.next_gate]
    if work.claim:
        claimed = _claim(db, work.claim, survey, due)
    next_due = min((time for time in due if time is not None), default=None)
    return Reply(claimed, survey.cancelling, rejected, next_due)


def tidy(db: Session, finished: Sequence[str] = ()) -> Survey:
    """Do what a change has left to do: settle edges, line up due jobs, balance limits."""
    survey = _survey(db)
    changed = False
    if finished and survey.has_edges:
        edges.settle(db, parents=finished)
        changed = True
    if survey.next_scheduled is not None and survey.next_scheduled <= db.now:
        db.run(SQL.line_up_due, limit=_DUE_PER_COMMIT)
        changed = True
    if changed:
        survey = _survey(db)
    if survey.next_gate is not None and survey.next_gate <= db.now:
        limits.balance(db)
        survey = _survey(db)
    return survey


def _accepted(db: Session, attempts: Sequence[Step | Outcome]) -> dict[tuple[str, int], bool]:
    """For each id and run that this worker still owns, whether the job is being cancelled."""
    owned = db.json(SQL.accepted, attempts=as_json([one[:2] for one in attempts]))
    return {(id, run): cancelling for id, run, cancelling in owned}


def _store_steps(db: Session, steps: Sequence[Step]) -> None:
    owned = _accepted(db, steps)
    steps = [step for step in steps if step[:2] in owned]
    db.run(SQL.insert_steps, steps=as_json([(step.id, step.name, step.result) for step in steps]))
    if jobs := [job for step in steps for job in step.jobs]:
        admission.insert(db, jobs)


def _finish(db: Session, outcomes: Sequence[Outcome]) -> int:
    jobs = []
    if parents := [outcome for outcome in outcomes if outcome.jobs]:
        owned = _accepted(db, parents)
        jobs = [job for one in parents if not owned.get(one[:2], True) for job in one.jobs]
    if failures := [(one.id, one.run, one.failure) for one in outcomes if one.failure]:
        db.run(SQL.insert_failures, failures=as_json(failures))
    alike: dict[tuple[int, Status, int], dict[str, object]] = defaultdict(dict)
    for id, run, status, used, run_at, result, error, _, _ in outcomes:
        bare = run_at is None and result is None and error is None
        alike[run, status, used][id] = None if bare else (run_at, result, error)
    accepted = sum(
        db.run(SQL.finish, run=run, status=status, used=used, details=as_json(details)).rowcount
        for (run, status, used), details in alike.items()
    )
    if jobs:
        # First, so that no new job merges into a child that is about to be cancelled.
        edges.settle(db, parents=[outcome.id for outcome in outcomes])
        admission.insert(db, jobs)
    return len(outcomes) - accepted


def _claim(db: Session, claim: Claim, survey: Survey, due: list[float | None]) -> list[Claimed]:
    """Claim queue by queue, adding to `due` the times at which limits will let more through."""
    tasks_by_queue = defaultdict(list)
    for queue, task in survey.ready:
        if task in claim.tasks:
            tasks_by_queue[queue].append(task)
    take_suspect = claim.suspect and survey.has_suspects
    claimed: list[Claimed] = []
    for queue, tasks in tasks_by_queue.items():
        slots = claim.slots.get(queue, claim.other_slots)
        if slots <= 0:
            continue
        rows, listed = [], as_json(tasks)
        if take_suspect:
            rows = db.json(SQL.best_ready, queue=queue, tasks=listed, suspect=1, limit=1)
            take_suspect = not rows
        rows += db.json(
            SQL.best_ready, queue=queue, tasks=listed, suspect=0, limit=slots - len(rows)
        )
        if not rows:
            continue
        db.run(SQL.claim, ids=as_json([row[0] for row in rows]))
        claimed += [Claimed._make(row[2:]) for row in rows]
        if limited := [row[0] for row in rows if row[1]]:
            db.run(SQL.count_claims, ids=as_json(limited), buckets=RATE_BUCKETS)
            due.append(db.now if limits.balance(db) else None)
            due.append(_survey(db).next_gate)
    if large := [job.id for job in claimed if job.payload is None]:
        payloads = dict(db.rows(SQL.large_payloads, ids=as_json(large)))
        claimed = [job._replace(payload=payloads.get(job.id, job.payload)) for job in claimed]
    return claimed
