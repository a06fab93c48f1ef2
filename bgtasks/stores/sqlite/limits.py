"""Concurrency and rate limits: which of a limit key's jobs are READY, and which PARKED."""

from collections.abc import Mapping

from bgtasks.stores.contract import LIMIT_WINDOW
from bgtasks.stores.rows import Limit
from bgtasks.stores.sqlite.session import SQL, Session, as_json


def declare(db: Session, limits: Mapping[str, Limit | None], replace: bool) -> None:
    stored = {task: Limit(*limit) for task, *limit in db.rows(SQL.limits)}
    for task, limit in limits.items():
        if limit == stored.get(task) or (task in stored and not replace):
            continue
        if limit:
            db.run(SQL.set_limit, task=task, **limit._asdict())
        else:
            db.run(SQL.delete_limit, task=task)
        db.run(SQL.apply_limit, task=task, limited=limit is not None)


def balance(db: Session) -> bool:
    """Choose the READY jobs of each gate that is due, and say whether any job moved."""
    moved: list[int] = []
    out_of_rate: list[tuple[str, str]] = []
    for task, queue, concurrency, rate in db.json(SQL.due_lines):
        window = min(concurrency or LIMIT_WINDOW, rate or LIMIT_WINDOW, LIMIT_WINDOW)
        for key, running, claims, ready, parked in db.json(
            SQL.gate_lines, task=task, queue=queue, window=window
        ):
            room = window
            if concurrency:
                room = min(room, concurrency - running)
            if rate:
                room = min(room, rate - claims)
            line = sorted(ready + parked)
            moved += [
                seq
                for place, (_, _, seq, is_ready) in enumerate(line)
                if is_ready != (place < room)
            ]
            if rate and room == rate - claims < len(line):
                out_of_rate.append((task, key))
    if moved:
        db.run(SQL.swap_ready_and_parked, ids=as_json(moved))
    db.run(SQL.clear_due_gates)
    if out_of_rate:
        db.run(SQL.set_gate_timers, gates=as_json(out_of_rate))
    return bool(moved)
