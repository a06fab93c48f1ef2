"""Hears by LISTEN that another process has left work."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import asyncpg

from bgtasks.stores.contract import TIMEOUT
from bgtasks.stores.postgres.address import Address
from bgtasks.stores.postgres.client import connected
from bgtasks.stores.wakeups import PING_EVERY


async def listen(
    address: Address, worker: str, changed: Callable[[], None], subscribed: Callable[[], None]
) -> None:
    def notified(connection: object, pid: int, channel: str, committer: object) -> None:
        if committer != worker:
            changed()

    async with asyncio.timeout(TIMEOUT) as deadline, connected(address) as connection:
        if await _is_pooled(connection):
            return
        await connection.add_listener(address.channel, notified)
        deadline.reschedule(None)
        subscribed()
        await _until_lost(connection)


async def _is_pooled(connection: asyncpg.Connection) -> bool:
    """A pooler makes up the process id that it gives its clients.

    LISTEN would stay behind on one of its server connections, and reach other clients.
    """
    pid: int = await connection.fetchval("SELECT pg_backend_pid()")
    return pid != connection.get_server_pid()


async def _until_lost(connection: asyncpg.Connection) -> NoReturn:
    lost = asyncio.Event()
    connection.add_termination_listener(lambda _: lost.set())
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(PING_EVERY):
                await lost.wait()
        async with asyncio.timeout(TIMEOUT):
            await connection.execute("SELECT")  # Raises on a closed connection too.
