"""How a new job gets in: insertion, release and the merging of unique calls."""

from collections.abc import Sequence
from functools import cache

from bgtasks.stores.rows import NewJob
from bgtasks.stores.sqlite import edges
from bgtasks.stores.sqlite.session import SQL, Session, as_json

_INLINE_PAYLOAD = 2000
_ROWS_PER_INSERT = 128
_COLUMNS = 11
_DEBOUNCE = -1


def insert(db: Session, jobs: Sequence[NewJob], *, held: bool = False) -> None:
    if ruled := [job for job in jobs if job.rules]:
        known = set(db.json(SQL.known, ids=as_json([job.id for job in ruled])))
        ruled = [job for job in ruled if job.id not in known]
        jobs = [job for job in jobs if not job.rules]
        # Rules are applied on release, so these are held at first even if not asked to be.
        _insert_rows(db, ruled, held=True)
    _insert_rows(db, jobs, held=held)
    if ruled:
        _apply_rules(db, ruled)
        if not held:
            release(db, [job.id for job in ruled])


def _insert_rows(db: Session, jobs: Sequence[NewJob], *, held: bool) -> None:
    for start in range(0, len(jobs), _ROWS_PER_INSERT):
        chunk = jobs[start : start + _ROWS_PER_INSERT]
        values: list[object] = [db.worker, int(held), db.now]
        for id, task, queue, priority, payload, envelope, made, due, tag, token, key, _ in chunk:
            inline = payload if len(payload) <= _INLINE_PAYLOAD else spill(db, id, payload)
            values += (id, task, queue, priority, inline or 0, envelope or 0, made, due)
            values += (0 if tag is None else tag, token or 0, key)
        rows = len(chunk) if len(chunk) < 8 else (len(chunk) + 7) // 8 * 8
        values += [""] * (_COLUMNS * (rows - len(chunk)))
        db.connection.execute(_insert_statement(rows), values)


@cache
def _insert_statement(rows: int) -> str:
    row = f"({', '.join('?' * _COLUMNS)})"
    statement: str = SQL.insert.replace(row, ", ".join([row] * rows))
    return statement


def spill(db: Session, id: str, payload: str) -> str | None:
    """What to keep in the job's own row: nothing, if the payload had to be stored apart."""
    if len(payload) <= _INLINE_PAYLOAD:
        return payload
    db.run(SQL.insert_large_payload, id=id, payload=payload)
    return None


def _apply_rules(db: Session, jobs: Sequence[NewJob]) -> None:
    keys, new_edges = [], []
    for id, *_, rules in jobs:
        assert rules is not None
        if rules.unique_key:
            keys.append((id, rules.unique_key, _DEBOUNCE if rules.debounce else rules.unique_until))
        new_edges += [(id, parent, True) for parent in rules.after]
        if rules.behind:
            new_edges.append((id, rules.behind, False))
    if keys:
        db.run(SQL.set_keys, keys=as_json(keys))
    if new_edges:
        edges.add(db, new_edges)


def release(db: Session, ids: Sequence[str]) -> None:
    if not ids:
        return
    listed = as_json(ids)
    if db.run(SQL.release_plain, ids=listed).rowcount < len(ids):
        _merge(db, db.json(SQL.held_with_keys, ids=listed))
        db.run(SQL.release, ids=listed)


def key_holders(db: Session, keys: Sequence[str]) -> dict[str, list[tuple[str, bool]]]:
    """The released jobs that hold each key, and whether each has been claimed or has finished."""
    holders: dict[str, list[tuple[str, bool]]] = {key: [] for key in keys}
    for key, id, spent in db.json(SQL.key_holders, keys=as_json(list(holders))):
        holders[key].append((id, spent))
    return holders


def _merge(db: Session, held: Sequence[tuple[str, str, bool, bool]]) -> None:
    holders = key_holders(db, [key for _, key, _, _ in held])
    merged: dict[str, str] = {}
    successors = []
    for id, key, debounce, would_hold in held:
        original, spent = max(holders[key], default=(None, False))
        if original is None or (debounce and spent):
            if would_hold:
                holders[key].append((id, False))
            if original:
                successors.append((id, original, False))
        else:
            merged[id] = original
            if debounce:
                _hand_over(db, id, original)
    if successors:
        edges.add(db, successors)
    if merged:
        duplicates = as_json(list(merged))
        db.run(SQL.insert_aliases, merged=as_json(merged))
        db.run(SQL.drop, ids=duplicates)
        edges.settle(db, children=db.column(SQL.repoint_edges, ids=duplicates))


def _hand_over(db: Session, id: str, original: str) -> None:
    # The original leaves its line first, so that the gate of its old limit key hears of it.
    for statement in (
        SQL.unready,
        SQL.hand_over,
        SQL.forget_large_payload,
        SQL.hand_over_large_payload,
        SQL.line_up_original,
    ):
        db.run(statement, id=id, original=original)
