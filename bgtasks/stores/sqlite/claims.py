"""Choosing the jobs that a worker takes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from bgtasks.stores.contract import RATE_BUCKETS
from bgtasks.stores.rows import Claim, Claimed, NewJob
from bgtasks.stores.sqlite import admission, limits
from bgtasks.stores.sqlite.session import SQL, Session, as_json
from bgtasks.stores.sqlite.survey import Survey, take_survey

Candidate = list[Any]
"""A row of the statements' `candidates`. Of two jobs, the one to take first sorts first."""
_ID, _SEQ, _LIMITED, _TASK, _QUEUE = range(1, 6)


class NoLongerHeld(Exception):
    """A job on offer has been cancelled. The commit must be made again without offers."""


def offer(db: Session, held: Iterable[NewJob]) -> list[Candidate]:
    """Those of the held jobs that nothing would keep waiting. They have no `seq`.

    The statements' `place_in_line` must make each of them READY. Leaving one out is always safe.
    """
    limited, paused = map(set, db.json(SQL.restrictions))
    return [
        [-priority, id, None, False, task, queue, payload, envelope, 1, 0, 0, False, due * 1e6]
        for id, task, queue, priority, payload, envelope, _, due, _, _, _, rules in held
        if not (rules or due > db.now or task in limited or queue in paused)
    ]


def ids(candidates: Sequence[Candidate]) -> list[str]:
    return [job[_ID] for job in candidates]


def take(
    db: Session, claim: Claim, survey: Survey, offered: list[Candidate], due: list[float | None]
) -> list[Claimed]:
    """Claim queue by queue from the READY jobs and the held ones on offer, and release the rest.

    The times at which limits will let more jobs through are added to `due`.
    """
    tasks: dict[str, list[str]] = defaultdict(list)
    for queue, task in survey.ready:
        if task in claim.tasks:
            tasks[queue].append(task)
    offers: dict[str, list[Candidate]] = defaultdict(list)
    for job in offered:
        if job[_TASK] in claim.tasks:
            offers[job[_QUEUE]].append(job)
    take_suspect = claim.suspect and survey.has_suspects
    taken: list[Candidate] = []
    for queue in sorted({*tasks, *offers}):
        slots = claim.slots.get(queue, claim.other_slots)
        if slots <= 0:
            continue
        suspects = _best(db, queue, tasks[queue], suspect=1, limit=1) if take_suspect else []
        take_suspect = take_suspect and not suspects
        others = _best(db, queue, tasks[queue], suspect=0, limit=slots) + offers[queue]
        if chosen := (suspects + sorted(others))[:slots]:
            due += _start(db, chosen)
            taken += chosen
    if offered and offered != taken:
        admission.release(db, list(set(ids(offered)).difference(ids(taken))))
    return _claimed(db, taken)


def _best(
    db: Session, queue: str, tasks: Sequence[str], *, suspect: int, limit: int
) -> list[Candidate]:
    best: list[Candidate] = []
    if len(tasks) == 1:
        best = db.json(SQL.best_of_task, queue=queue, task=tasks[0], suspect=suspect, limit=limit)
    elif tasks:
        listed = as_json(tasks)
        best = db.json(SQL.best_of_tasks, queue=queue, tasks=listed, suspect=suspect, limit=limit)
    return best


def _start(db: Session, jobs: Sequence[Candidate]) -> list[float | None]:
    """Make the jobs RUNNING, and say when their limits will let more through."""
    held = [job[_ID] for job in jobs if job[_SEQ] is None]
    if held and db.run(SQL.claim_held, ids=as_json(held)).rowcount < len(held):
        raise NoLongerHeld
    if ready := [job[_SEQ] for job in jobs if job[_SEQ] is not None]:
        db.run(SQL.claim, ids=as_json(ready))
    limited = [job[_SEQ] for job in jobs if job[_LIMITED]]
    if not limited:
        return []
    survey = take_survey(db)
    if survey.has_rates:
        db.run(SQL.count_claims, ids=as_json(limited), buckets=RATE_BUCKETS)
    if survey.next_gate is None or survey.next_gate > db.now:
        return [survey.next_gate]
    return [db.now if limits.balance(db) else None, take_survey(db).next_gate]


def _claimed(db: Session, jobs: Sequence[Candidate]) -> list[Claimed]:
    claimed = [
        Claimed(id, task, queue, payload, envelope, run, used, crashes, orphan, micros / 1e6)
        for _, id, _, _, task, queue, payload, envelope, run, used, crashes, orphan, micros in jobs
    ]
    if large := {job.id: job for job in claimed if job.payload is None}:
        for id, payload in db.rows(SQL.large_payloads, ids=as_json(list(large))):
            large[id].payload = payload
    return claimed
