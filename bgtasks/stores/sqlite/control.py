"""The transactions besides the commit: recovery, job control, retention and schedules."""

from collections.abc import Mapping, Sequence

from bgtasks.stores.rows import JobDump, Limit, NewJob, Retention, Status, Swap, Tally
from bgtasks.stores.sqlite import admission, edges, limits
from bgtasks.stores.sqlite.commit import tidy
from bgtasks.stores.sqlite.session import SQL, Session, as_json


def retire(db: Session, suspect_after: int | None) -> int:
    """Take back the jobs of the session's worker; with no `suspect_after`, count no crash."""
    owned = db.json(SQL.owned)
    running = [id for id, status, _, _ in owned if status == Status.RUNNING]
    db.run(
        SQL.interrupt,
        ids=as_json(running),
        crashed=suspect_after is not None,
        suspect_after=suspect_after or 0,
    )
    edges.settle(db, parents=running)
    admission.release(db, [id for id, status, _, _ in owned if status == Status.HELD])
    db.run(SQL.delete_worker)
    tidy(db)
    return len(owned)


def declare(db: Session, declared: Mapping[str, Limit | None], replace: bool) -> None:
    limits.declare(db, declared, replace)
    tidy(db)


def cancel(db: Session, ids: Sequence[str]) -> int:
    stopping = db.run(SQL.ask_to_stop, ids=as_json(ids)).rowcount
    cancelled = db.column(SQL.cancel, ids=as_json(ids))
    tidy(db, finished=cancelled)
    return stopping + len(cancelled)


def retry(db: Session, ids: Sequence[str]) -> int:
    candidates = db.rows(SQL.retryable, ids=as_json(ids))
    holders = admission.key_holders(db, [key for _, key, _ in candidates if key])
    revived = []
    for id, key, would_hold in candidates:
        if key:
            if any(holder != id for holder, _ in holders[key]):
                continue
            if would_hold:
                holders[key].append((id, False))
        revived.append(id)
    db.run(SQL.revive, ids=as_json(revived))
    edges.settle(db, children=revived)
    db.run(SQL.stop_waiting, ids=as_json(revived))
    tidy(db)
    return len(revived)


def delete(db: Session, ids: Sequence[str]) -> int:
    deleted = db.column(SQL.delete, ids=as_json(ids))
    tidy(db, finished=deleted)
    return len(deleted)


def prune(db: Session, rules: Sequence[Retention], limit: int) -> int:
    total = 0
    for rule in rules:
        counts = db.json(SQL.count_scope, scope=as_json(rule.scope))
        scope, pruned = list({(status, task) for status, task, _ in counts}), 0
        if rule.before is not None:
            until = min(rule.before, db.now)  # A window that ends later is still open.
            pruned = _prune_oldest(db, scope, until, limit)
        if rule.keep is not None:
            excess = sum(jobs for _, _, jobs in counts) - rule.keep
            if (wanted := min(excess, limit) - pruned) > 0:
                pruned += _prune_oldest(db, scope, db.now, wanted)
        total += pruned
    db.run(SQL.prune_counts)
    db.run(SQL.prune_buckets)
    return total


def _prune_oldest(db: Session, scope: Sequence[tuple[str, str]], until: float, limit: int) -> int:
    if len(scope) == 1:
        [(status, task)] = scope
        return db.run(SQL.prune_pair, status=status, task=task, until=until, limit=limit).rowcount
    return db.run(SQL.prune_pairs, scope=as_json(scope), until=until, limit=limit).rowcount


def swap_schedules(db: Session, swaps: Sequence[Swap]) -> list[bool]:
    applied = []
    jobs: list[NewJob] = []
    for swap in swaps:
        stored = db.rows(SQL.schedule, id=swap.id)
        applied.append(swap.expected == (stored[0][1] if stored else None))
        if not applied[-1]:
            continue
        if swap.row:
            db.run(SQL.put_schedule, **swap.row._asdict())
        else:
            db.run(SQL.delete_schedule, id=swap.id)
        jobs += swap.jobs
    admission.insert(db, jobs)
    tidy(db)
    return applied


def add_tallies(db: Session, tallies: Sequence[Tally], forget_before: int) -> None:
    db.run(SQL.add_tallies, tallies=as_json(tallies))
    db.run(SQL.forget_tallies, before=forget_before)


def load(db: Session, dumps: Sequence[JobDump]) -> None:
    known = set(db.json(SQL.known, ids=as_json([dump.row.id for dump in dumps])))
    dumps = [dump for dump in dumps if dump.row.id not in known]
    insert_all = db.connection.executemany
    for dump in dumps:
        id = dump.row.id
        fields = dump._asdict() | dump.row._asdict()
        db.run(SQL.load_job, **fields | {"payload": admission.spill(db, id, dump.row.payload)})
        insert_all(SQL.load_failure, [(id, failure) for failure in dump.row.failures])
        insert_all(SQL.load_step, [(id, *step) for step in dump.steps.items()])
        insert_all(SQL.load_alias, [(id, *alias) for alias in dump.aliases.items()])
        insert_all(SQL.load_edge, [(id, *edge) for edge in dump.edges.items()])
    db.run(SQL.line_up_loaded, ids=as_json([dump.row.id for dump in dumps]))
    tidy(db)
