"""Passes on other processes' NOTIFYs. The engine's polling makes up for any that are missed."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import asyncpg

from bgtasks.stores.contract import TIMEOUT
from bgtasks.stores.postgres.address import Address
from bgtasks.stores.postgres.client import FAILURES, connected

_PING_EVERY = 5.0
_RETRY_EVERY = 0.25


class Wakeups:
    def __init__(self, address: Address, worker: str, changed: Callable[[], None]) -> None:
        self._address = address
        self._worker = worker
        self._changed = changed
        self.tried = asyncio.Event()
        """Set once the first attempt to listen is over, whatever came of it."""
        self._task = asyncio.create_task(self._keep_listening(), name="bgtasks-wakeups")

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _keep_listening(self) -> None:
        while True:
            try:
                async with asyncio.timeout(TIMEOUT) as deadline:
                    async with connected(self._address) as connection:
                        if await _is_pooled(connection):
                            return
                        await connection.add_listener(self._address.channel, self._notified)
                        deadline.reschedule(None)
                        if self.tried.is_set():
                            self._changed()  # Nobody was listening for a while.
                        self.tried.set()
                        await _until_lost(connection)
            except FAILURES:
                pass
            finally:
                self.tried.set()
            await asyncio.sleep(_RETRY_EVERY)

    def _notified(self, connection: object, pid: int, channel: str, committer: object) -> None:
        if committer != self._worker:
            self._changed()


async def _is_pooled(connection: asyncpg.Connection) -> bool:
    """A pooler makes up the process id that it gives its clients.

    LISTEN would stay behind on one of its server connections, and reach other clients.
    """
    pid: int = await connection.fetchval("SELECT pg_backend_pid()")
    return pid != connection.get_server_pid()


async def _until_lost(connection: asyncpg.Connection) -> None:
    lost = asyncio.Event()
    connection.add_termination_listener(lambda _: lost.set())
    while not connection.is_closed():
        with suppress(TimeoutError):
            async with asyncio.timeout(_PING_EVERY):
                await lost.wait()
        # A network can drop a connection without a word to either end.
        async with asyncio.timeout(TIMEOUT):
            await connection.execute("SELECT")
