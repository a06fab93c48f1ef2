"""Runs named statements on one connection, inside that connection's thread."""

import sqlite3
from typing import Any

from pydantic_core import from_json, to_json

from bgtasks.stores.named_sql import named_sql

SQL = named_sql("bgtasks.stores.sqlite", "jobs.sql", "rules.sql", "records.sql")


def as_json(value: object) -> str:
    return to_json(value).decode()


class Session:
    """One transaction or read. Every statement can use its `:now` and `:worker`."""

    def __init__(self, connection: sqlite3.Connection, now: float, worker: str | None) -> None:
        self.connection = connection
        self.now = now
        self.worker = worker

    def run(self, statement: str, /, **parameters: object) -> sqlite3.Cursor:
        return self.connection.execute(
            statement, {"now": self.now, "worker": self.worker, **parameters}
        )

    def rows(self, statement: str, /, **parameters: object) -> list[Any]:
        return self.run(statement, **parameters).fetchall()

    def column(self, statement: str, /, **parameters: object) -> list[Any]:
        return [row[0] for row in self.rows(statement, **parameters)]

    def json(self, statement: str, /, **parameters: object) -> Any:
        return from_json(self.rows(statement, **parameters)[0][0])
