"""An aiosqlite connection that runs a whole function in one hop to its thread."""

import sqlite3
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import aiosqlite

from bgtasks.errors import StoreUnavailable
from bgtasks.stores.contract import TIMEOUT

T = TypeVar("T")

_PASSING_FAULTS = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_CORRUPT,
}


class _Call:
    """Passes for a cursor. aiosqlite logs what it runs, so this also keeps payloads from logs."""

    __slots__ = ("function", "result")

    def __init__(self, function: Callable[[sqlite3.Connection], Any]) -> None:
        self.function = function
        self.result: Any = None


class _CallingConnection(sqlite3.Connection):
    def executescript(self, call: Any, /) -> Any:
        """The door into the connection's thread: aiosqlite hands its argument over untouched."""
        call.result = call.function(self)


def connect(uri: str, **options: Any) -> sqlite3.Connection:
    connection: sqlite3.Connection = sqlite3.connect(
        uri, uri=True, timeout=TIMEOUT, isolation_level=None, **options
    )
    return connection


class Connection:
    def __init__(self, uri: str) -> None:
        def construct() -> None:
            self._thread = aiosqlite.Connection(
                lambda: connect(uri, factory=_CallingConnection), iter_chunk_size=1
            )

        # aiosqlite's thread is a daemon only if a daemon makes it. Otherwise a connection that
        # nobody closes, as when no lifespan ends, would keep the interpreter from exiting.
        maker = threading.Thread(target=construct, daemon=True)
        maker.start()
        maker.join()

    async def open(self) -> None:
        await self._thread

    async def close(self) -> None:
        await self._thread.close()

    async def call(self, function: Callable[[sqlite3.Connection], T]) -> T:
        """Run `function` in the connection's thread, to its end even if the caller is cancelled."""
        call = _Call(function)
        try:
            await self._thread.executescript(cast(str, call))
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _PASSING_FAULTS:
                raise StoreUnavailable(f"SQLite says: {error}") from error
            raise
        return cast(T, call.result)
