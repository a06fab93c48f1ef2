"""The commit: new jobs, outcomes and claims in one transaction."""

from collections.abc import Sequence

from bgtasks.stores.rows import Claimed, Commit, Outcome, Reply, Status, Step, alike
from bgtasks.stores.sqlite import admission, claims, edges, limits
from bgtasks.stores.sqlite.session import SQL, Session, as_json
from bgtasks.stores.sqlite.survey import Survey, take_survey

# Many jobs that fall due together are lined up over several commits, to keep each one short.
_DUE_PER_COMMIT = 5000


def commit(db: Session, work: Commit) -> Reply:
    if work.hold:
        admission.insert(db, work.hold, held=True)
    if work.insert:
        admission.insert(db, work.insert)
    if work.drop:
        db.run(SQL.drop, ids=as_json(work.drop))
        edges.settle(db, parents=work.drop)
    offered = _release(db, work) if work.release else []
    if work.reports:
        db.run(SQL.report, reports=as_json(work.reports))
    if work.steps:
        _store_steps(db, work.steps)
    rejected = _finish(db, work.outcomes) if work.outcomes else 0
    survey = tidy(db, finished=[outcome.id for outcome in work.outcomes])
    claimed: list[Claimed] = []
    due = [survey.next_scheduled, survey.next_gate]
    if work.claim:
        claimed = claims.take(db, work.claim, survey, offered, due)
    next_due = min((time for time in due if time is not None), default=None)
    return Reply(claimed, survey.cancelling, rejected, next_due)


def tidy(db: Session, finished: Sequence[str] = ()) -> Survey:
    """Do what a change has left to do: settle edges, line up due jobs, balance limits."""
    survey = take_survey(db)
    changed = survey.has_edges and edges.settle(db, parents=finished)
    if survey.next_scheduled is not None and survey.next_scheduled <= db.now:
        db.run(SQL.line_up_due, limit=_DUE_PER_COMMIT)
        changed = True
    if changed:
        survey = take_survey(db)
    if survey.next_gate is not None and survey.next_gate <= db.now:
        limits.balance(db)
        survey = take_survey(db)
    return survey


def _release(db: Session, work: Commit) -> list[claims.Candidate]:
    """Release jobs, except that those which would be READY stay held, to be offered to the claim.

    Most are taken, and so go from HELD to RUNNING in one move.
    """
    # What is said of run 0 would count for a job that is still held.
    runs = {one.run for news in (work.reports, work.steps, work.outcomes) for one in news}
    offered = []
    if work.claim and 0 not in runs:
        offered = claims.offer(db, filter(None, map(work.held.get, dict.fromkeys(work.release))))
    if len(offered) < len(work.release):
        admission.release(db, list(set(work.release).difference(claims.ids(offered))))
    return offered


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
    accepted = sum(_finish_alike(db, *same, group) for same, group in alike(outcomes).items())
    if jobs:
        # First, so that no new job merges into a child that is about to be cancelled.
        edges.settle(db, parents=[outcome.id for outcome in outcomes])
        admission.insert(db, jobs)
    return len(outcomes) - accepted


def _finish_alike(
    db: Session, run: int, status: Status, used: int, group: Sequence[Outcome]
) -> int:
    details = {
        id: None if run_at is None and result is None and error is None else (run_at, result, error)
        for id, _, _, _, run_at, result, error, _, _ in group
    }
    accepted = 0
    if status == Status.SUCCEEDED and not any(details.values()):
        accepted = db.run(SQL.succeed, run=run, used=used, ids=as_json(list(details))).rowcount
    if accepted < len(details):
        rest = db.run(SQL.finish, run=run, status=status, used=used, details=as_json(details))
        accepted += rest.rowcount
    return accepted
