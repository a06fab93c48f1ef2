"""Writes jobs to the inbox through a connection of the user's, whichever library made it."""

import asyncio
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

from bgtasks.errors import StoreError
from bgtasks.stores.enlisting import Enlisted
from bgtasks.stores.postgres import schema
from bgtasks.stores.postgres.address import Address
from bgtasks.stores.postgres.client import as_json
from bgtasks.stores.rows import NewJob


@dataclass
class Inbox:
    address: Address
    identity: str | None = None
    """Known once the store has been opened."""

    async def identify(self) -> None:
        self.identity = await schema.set_up(self.address, create=True)


@dataclass
class _Writer:
    inbox: Inbox
    blocking: bool
    placeholders: str
    """How the library writes the parameters `identity` and `jobs`."""
    scalar: Callable[[str, dict[str, Any]], Any]
    """Runs a query for its one value, which must be awaited unless `blocking`."""

    async def write(self, jobs: Sequence[NewJob]) -> None:
        if self.inbox.identity is None:
            await self.inbox.identify()
        for query, parameters in self._queries(jobs):
            self._check(await self.scalar(query, parameters))

    def write_blocking(self, jobs: Sequence[NewJob]) -> None:
        if self.inbox.identity is None:
            with ThreadPoolExecutor(1) as thread:  # This thread may have a loop running.
                thread.submit(asyncio.run, self.inbox.identify()).result()
        for query, parameters in self._queries(jobs):
            self._check(self.scalar(query, parameters))

    def _queries(self, jobs: Sequence[NewJob]) -> list[tuple[str, dict[str, Any]]]:
        function = f'"{self.inbox.address.schema}".enlist'
        queries: list[tuple[str, dict[str, Any]]] = [
            # To call a function that is not there would abort the user's transaction.
            (f"SELECT to_regproc('{function}') IS NOT NULL", {}),
            (
                f"SELECT {function}({self.placeholders})",
                {"identity": self.inbox.identity, "jobs": as_json(jobs)},
            ),
        ]
        return queries if jobs else []

    def _check(self, found_the_store: bool) -> None:
        if not found_the_store:
            raise StoreError(
                "The connection given to batch() is to another database than the store "
                f"{self.inbox.address.location}, so one transaction cannot cover both."
            )


def enlist(connection: object, inbox: Inbox) -> Enlisted:
    def is_a(module: str, *names: str) -> bool:
        # A library that is not loaded has made no connection.
        loaded = sys.modules.get(module)
        return bool(loaded) and any(isinstance(connection, getattr(loaded, n)) for n in names)

    if is_a("asyncpg", "Connection"):  # A pool's proxies pass for connections.
        return _Writer(inbox, False, "$1, $2", partial(_asyncpg, connection))
    if is_a("psycopg", "Connection"):
        return _Writer(inbox, True, "%(identity)s, %(jobs)s", partial(_psycopg, connection))
    if is_a("psycopg", "AsyncConnection"):
        return _Writer(inbox, False, "%(identity)s, %(jobs)s", partial(_async_psycopg, connection))
    if is_a("sqlalchemy", "Connection") or is_a("sqlalchemy.orm", "Session", "scoped_session"):
        return _sqlalchemy(connection, inbox, blocking=True)
    if is_a("sqlalchemy.ext.asyncio", "AsyncConnection", "AsyncSession", "async_scoped_session"):
        return _sqlalchemy(connection, inbox, blocking=False)

    kind = type(connection)
    hint = ""
    if kind.__name__.endswith(("Pool", "Engine", "sessionmaker")):
        hint = " That has no transaction of its own: take a connection from it, and pass that."
    raise TypeError(
        "batch(connection=...) takes a PostgreSQL connection of asyncpg or psycopg 3, or a "
        f"SQLAlchemy connection or session, not {kind.__module__}.{kind.__qualname__}.{hint}"
    )


def _asyncpg(connection: Any, query: str, parameters: dict[str, Any]) -> Any:
    return connection.fetchval(query, *parameters.values())


def _psycopg(connection: Any, query: str, parameters: dict[str, Any]) -> Any:
    import psycopg

    # Not the connection's own cursor, which may make other rows or take other placeholders.
    with psycopg.Cursor(connection, row_factory=psycopg.rows.scalar_row) as cursor:
        return cursor.execute(query, parameters, prepare=False).fetchone()


async def _async_psycopg(connection: Any, query: str, parameters: dict[str, Any]) -> Any:
    import psycopg

    async with psycopg.AsyncCursor(connection, row_factory=psycopg.rows.scalar_row) as cursor:
        await cursor.execute(query, parameters, prepare=False)
        return await cursor.fetchone()


def _sqlalchemy(connection: Any, inbox: Inbox, *, blocking: bool) -> Enlisted:
    from sqlalchemy import text

    bind = connection.get_bind() if hasattr(connection, "get_bind") else connection
    if bind.dialect.name != "postgresql":
        raise TypeError(
            f"The connection given to batch() is to {bind.dialect.name}, but the store is "
            f"{inbox.address.location}, so one transaction cannot cover both."
        )
    return _Writer(
        inbox,
        blocking,
        ":identity, :jobs",
        lambda query, parameters: connection.scalar(text(query), parameters),
    )
