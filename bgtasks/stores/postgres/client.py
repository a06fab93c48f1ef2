"""Calls the schema's `run` procedure, and tells an outage from work that takes long."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import asyncpg
from asyncpg.prepared_stmt import PreparedStatement
from pydantic_core import from_json, to_json

from bgtasks.errors import StoreError, StoreUnavailable
from bgtasks.stores.contract import TIMEOUT
from bgtasks.stores.postgres.address import Address

FAILURES = (OSError, asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError)
"""All that asyncpg raises when a server or the way to it fails, timeouts included."""

_SLOWEST_UPLOAD = 2_000_000
"""Bytes a second. The server shows no sign of a request until it has all of it."""

# SQLSTATE classes for bad data, broken constraints and exceeded limits: no later try can work.
_PERMANENT = ("22", "23", "54")


def as_json(value: object) -> str:
    return to_json(value, inf_nan_mode="strings").decode()


def describe(error: BaseException) -> str:
    """The cause in one line, without the details in which a server quotes the request."""
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return str(error).partition("\n")[0].rstrip(".") or type(error).__name__


@asynccontextmanager
async def connected(address: Address) -> AsyncIterator[asyncpg.Connection]:
    connection = await address.connect()
    try:
        yield connection
    finally:
        connection.terminate()


class Client:
    """Up to `size` connections for one event loop, each opened when it is first needed."""

    def __init__(self, address: Address, size: int = 1) -> None:
        self._address = address
        self._turns = asyncio.Semaphore(size)
        self._connections: dict[asyncpg.Connection, PreparedStatement] = {}
        self._idle: list[asyncpg.Connection] = []
        self._closed = False

    async def call(self, operation: str, /, **request: object) -> Any:
        text = as_json(request)
        try:
            async with asyncio.timeout(None) as deadline:
                watchdog = _Watchdog(self._address, deadline, len(text))
                try:
                    async with self._turns, self._statement() as statement:
                        return from_json(await _run(statement, operation, text, watchdog))
                finally:
                    watchdog.stop()
        except FAILURES as error:
            permanent = (getattr(error, "sqlstate", None) or "").startswith(_PERMANENT)
            raise (StoreError if permanent else StoreUnavailable)(
                f"The store {self._address.location} failed: {describe(error)}."
            ) from error

    async def close(self) -> None:
        self._closed = True
        for connection in list(self._connections):
            self._discard(connection)
        await asyncio.sleep(0)  # A transport closes its socket on the loop's next turn.

    @asynccontextmanager
    async def _statement(self) -> AsyncIterator[PreparedStatement]:
        while self._idle and self._idle[-1].is_closed():
            self._discard(self._idle.pop())
        self._check_open()
        connection = self._idle.pop() if self._idle else await self._address.connect()
        try:
            if connection not in self._connections:
                # asyncpg sends an unnamed statement again with each execution, in the same packet.
                query = f'CALL "{self._address.schema}".run($1, $2, $3, NULL)'
                self._connections[connection] = await connection.prepare(query)
                self._check_open()
            yield self._connections[connection]
        except BaseException:
            self._discard(connection)
            raise
        self._idle.append(connection)

    def _check_open(self) -> None:
        if self._closed:
            raise StoreUnavailable(f"The store {self._address.location} is closed.")

    def _discard(self, connection: asyncpg.Connection) -> None:
        self._connections.pop(connection, None)
        with suppress(RuntimeError):  # Its loop has closed, so the collector closes its socket.
            connection.terminate()


async def _run(
    statement: PreparedStatement, operation: str, request: str, watchdog: "_Watchdog"
) -> str:
    watchdog.ticket = secrets.randbits(63)
    while True:
        # Two workers that insert the same ids in opposite orders are the one way to deadlock.
        with suppress(asyncpg.DeadlockDetectedError):
            reply: str = await statement.fetchval(operation, request, watchdog.ticket)
            return reply


class _Watchdog:
    """Ends a call after about `TIMEOUT`, unless the server is seen to be working on it."""

    def __init__(self, address: Address, deadline: asyncio.Timeout, size: int) -> None:
        self.ticket: int | None = None
        self._address = address
        self._deadline = deadline
        self._pending: asyncio.TimerHandle | asyncio.Task[None]
        self._pending = asyncio.get_running_loop().call_later(
            TIMEOUT / 2 + size / _SLOWEST_UPLOAD, self._wake
        )

    def stop(self) -> None:
        self._pending.cancel()

    def _wake(self) -> None:
        self._pending = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            last_chance = loop.time() + TIMEOUT / 2
            if not await self._is_at_work():
                self._deadline.reschedule(last_chance)
                return
            await asyncio.sleep(TIMEOUT / 2)

    async def _is_at_work(self) -> bool:
        if self.ticket is not None:
            with suppress(*FAILURES):
                async with asyncio.timeout(TIMEOUT / 2), connected(self._address) as connection:
                    query = "SELECT pg_try_advisory_xact_lock_shared($1)"
                    return not await connection.fetchval(query, self.ticket)
        return False
