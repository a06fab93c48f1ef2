"""A store opened without a supervisor, to see what it holds."""

from contextlib import asynccontextmanager

from bgtasks.stores import store_for


@asynccontextmanager
async def opened(url):
    store = store_for(url)
    await store.open(create=False)
    try:
        yield store
    finally:
        await store.close()
