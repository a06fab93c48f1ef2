"""Reads that an attempt cannot do without. An outage must not cost a job one of its attempts."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from bgtasks.errors import StoreError

T = TypeVar("T")

_PAUSE = 0.25


async def patiently(read: Callable[[], Awaitable[T]]) -> T:
    while True:
        with suppress(StoreError):
            return await read()
        await asyncio.sleep(_PAUSE)
