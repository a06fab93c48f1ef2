"""Ends a store's own task, even from another loop after its own was closed with it pending."""

import asyncio
from contextlib import suppress


async def end(task: asyncio.Task[None] | None) -> None:
    if task is None or task.done():
        return
    if not task.get_loop().is_closed():
        task.cancel()
        await asyncio.wait([task])
    elif coroutine := task.get_coro():
        with suppress(RuntimeError):  # Its clean-up needs that loop.
            coroutine.close()
