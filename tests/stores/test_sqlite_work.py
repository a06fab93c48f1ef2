"""How much work the SQLite store does, counted in statements and steps of SQLite's machine."""

import sqlite3
from contextlib import closing
from importlib.resources import files

import pytest

from bgtasks.stores.rows import Claim, Commit, Filter, NewJob, Outcome, Retention, Status
from bgtasks.stores.sqlite import control, reads
from bgtasks.stores.sqlite.commit import commit
from bgtasks.stores.sqlite.session import SQL, Session

NOW = 1000.0


class RecordingSession(Session):
    def __init__(self, connection):
        super().__init__(connection, NOW, "worker")
        self.statements = []

    def run(self, statement, /, **parameters):
        self.statements.append(statement)
        return super().run(statement, **parameters)

    def commit(self, **work):
        return commit(self, Commit(1, NOW, **work))


@pytest.fixture
def db():
    schema = files("bgtasks.stores.sqlite").joinpath("schema.sql").read_text(encoding="utf-8")
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(schema)
        yield RecordingSession(connection)


def job(id, task="a", priority=0):
    return NewJob(id, task, "default", priority, "{}", None, NOW, NOW)


def claim(slots, tasks="ab"):
    return Claim(frozenset(tasks), {}, slots, suspect=True)


def statuses(db):
    return {row.id: row.status for row in reads.find(db, Filter(), 100, None, True)}


def hold(db, *jobs):
    db.commit(hold=list(jobs))
    return {one.id: one for one in jobs}


def test_a_released_job_starts_without_being_ready_or_read(db):
    held = hold(db, job("1"), job("2"))
    db.statements.clear()
    reply = db.commit(release=["2", "1"], held=held, claim=claim(2))
    assert [one.id for one in reply.claimed] == ["1", "2"]
    assert db.statements == [SQL.restrictions, SQL.survey, SQL.claim_held]


def test_released_jobs_take_their_turn_with_the_backlog(db):
    db.commit(insert=[job("1"), job("2", priority=-1)])
    held = hold(db, job("3"), job("4"), job("5", priority=1), job("6", task="unknown"))
    reply = db.commit(release=list(held), held=held, claim=claim(4, tasks="a"))
    assert [one.id for one in reply.claimed] == ["5", "1", "3", "4"]
    assert [id for id, status in statuses(db).items() if status == Status.READY] == ["6", "2"]


def test_a_job_cannot_die_as_held_in_the_commit_that_releases_it(db):
    held, death = hold(db, job("1")), Outcome("1", 0, Status.DEAD, 0)
    reply = db.commit(release=["1"], held=held, outcomes=[death], claim=claim(1))
    assert reply.rejected == 1
    assert statuses(db) == {"1": Status.RUNNING}


def pile_up(db, prefix, count):
    """Add finished jobs, and READY ones of three priorities, to each of two tasks."""

    def jobs(kind):
        return [job(f"{prefix}{kind}{n:05}", "ab"[n % 2], n % 3 - 1) for n in range(count)]

    db.commit(insert=[one._replace(priority=9) for one in jobs("done")])
    claimed = db.commit(insert=jobs("ready"), claim=claim(count)).claimed
    db.commit(outcomes=[Outcome(one.id, one.run, Status.SUCCEEDED, 1) for one in claimed])


def prune(tasks):
    rule = Retention([(Status.SUCCEEDED, task) for task in tasks], NOW, None)
    return lambda db: control.prune(db, [rule], 5)


OPERATIONS = {
    "find": lambda db: reads.find(db, Filter(), 5, None, True),
    "census": lambda db: reads.census(db, bool),
    "claim of one task": lambda db: db.commit(claim=claim(5, tasks="a")),
    "claim of two tasks": lambda db: db.commit(claim=claim(5)),
    "prune of one task": prune("a"),
    "prune of two tasks": prune("ab"),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_work_does_not_grow_with_the_number_of_jobs(db, name):
    def steps():
        taken = []
        db.connection.set_progress_handler(lambda: taken.append(None), 1)
        OPERATIONS[name](db)
        db.connection.set_progress_handler(None, 0)
        return len(taken)

    pile_up(db, "1", 60)
    with_few = steps()
    pile_up(db, "2", 3000)
    assert steps() < 1.5 * with_few
