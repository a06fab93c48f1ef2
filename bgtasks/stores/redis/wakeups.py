"""Hears when another process has left work. A missed message costs only time: workers also poll."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from bgtasks.stores.contract import TIMEOUT
from bgtasks.stores.redis.address import Address
from bgtasks.stores.redis.link import FAILURES, connection_pool

_RECONNECT_AFTER = 0.2
_PING_AFTER = 5.0


async def listen(
    address: Address, worker: str, changed: Callable[[], None], tried: asyncio.Event
) -> None:
    """Run until cancelled. `tried` is set once the first subscription has worked or failed."""
    connection: Any = connection_pool(address).make_connection()  # type: ignore[no-untyped-call]
    while True:
        try:
            with suppress(*FAILURES):
                async with asyncio.timeout(TIMEOUT):
                    await connection.connect()
                    await connection.send_command("SUBSCRIBE", address.channel)
                    await connection.read_response()
                if tried.is_set():
                    changed()  # For whatever was announced while nobody listened.
                tried.set()
                await _relay(connection, worker.encode(), changed)
        finally:
            tried.set()
            await connection.disconnect(nowait=True)
        await asyncio.sleep(_RECONNECT_AFTER)


async def _relay(connection: Any, own_id: bytes, changed: Callable[[], None]) -> None:
    while True:
        message = await connection.read_response(timeout=_PING_AFTER)
        if message is None:
            # A connection that a firewall has dropped looks just like a quiet one.
            async with asyncio.timeout(TIMEOUT):
                await connection.send_command("PING")
                message = await connection.read_response()
        if message[0] == b"message" and message[2] != own_id:
            changed()
