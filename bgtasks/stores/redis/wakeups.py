"""Hears on the store's channel that another process has left work."""

import asyncio
from collections.abc import Callable
from typing import Any

from bgtasks.stores.contract import TIMEOUT
from bgtasks.stores.redis.address import Address
from bgtasks.stores.redis.link import connection_pool
from bgtasks.stores.wakeups import PING_EVERY


async def listen(
    address: Address, worker: str, changed: Callable[[], None], subscribed: Callable[[], None]
) -> None:
    connection: Any = connection_pool(address).make_connection()  # type: ignore[no-untyped-call]
    own_id = worker.encode()
    try:
        async with asyncio.timeout(TIMEOUT):
            await connection.connect()
            await connection.send_command("SUBSCRIBE", address.channel)
            await connection.read_response()
        subscribed()
        while True:
            message = await connection.read_response(timeout=PING_EVERY) or await _ping(connection)
            if message[0] == b"message" and message[2] != own_id:
                changed()
    finally:
        await connection.disconnect(nowait=True)


async def _ping(connection: Any) -> Any:
    """The next message, which need not be the answer."""
    async with asyncio.timeout(TIMEOUT):
        await connection.send_command("PING")
        return await connection.read_response()
