"""Turns query results into the contract's rows."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic_core import from_json

from bgtasks.stores.contract import ABOVE_EVERY_ID
from bgtasks.stores.rows import Census, Count, Filter, JobDump, JobRow, ScheduleRow, Status, Worker
from bgtasks.stores.sqlite.session import SQL, Session, as_json


def _job(columns: Sequence[Any]) -> JobRow:
    return JobRow._make((*columns[:4], Status(columns[4]), *columns[5:-1], from_json(columns[-1])))


def get(db: Session, ids: Sequence[str]) -> dict[str, JobRow]:
    return {
        id: _job(columns)._replace(token=token)
        for id, token, *columns in db.rows(SQL.get, ids=as_json(ids), brief=False)
    }


def find(db: Session, where: Filter, limit: int, before: str | None, brief: bool) -> list[JobRow]:
    rows = db.rows(
        SQL.find if where.tag is None else SQL.find_by_tag,
        **where._asdict() | {"statuses": as_json(where.statuses)},
        limit=limit,
        before=before or ABOVE_EVERY_ID,
        brief=brief,
    )
    return [_job(row) for row in rows]


def schedules(db: Session, id: str | None, due_by: float | None) -> list[ScheduleRow]:
    if id is not None:
        rows = db.rows(SQL.schedule, id=id)
    elif due_by is not None:
        rows = db.rows(SQL.due_schedules, due_by=due_by)
    else:
        rows = db.rows(SQL.all_schedules)
    return [ScheduleRow(*row) for row in rows]


def census(db: Session, is_alive: Callable[[str], bool]) -> Census:
    counts, paused, workers = db.json(SQL.census)
    return Census(
        [Count(queue, task, Status(status), *rest) for queue, task, status, *rest in counts],
        paused,
        [Worker(*worker) for worker in workers if is_alive(worker[0])],
        warnings=[],
    )


def dump(db: Session, after: str, limit: int) -> list[JobDump]:
    rows = db.rows(SQL.dump, after=after, limit=limit, brief=False)
    return [
        JobDump(
            _job(columns),
            limit_key,
            key,
            until,
            bool(suspect),
            bool(orphan),
            {parent: bool(strict) for parent, strict in from_json(edges).items()},
            from_json(aliases),
            from_json(steps),
        )
        for limit_key, key, until, suspect, orphan, edges, aliases, steps, *columns in rows
    ]
