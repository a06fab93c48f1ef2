"""A worker's lease on the Redis server."""

import asyncio
import time
from contextlib import suppress

from pydantic_core import to_json

from bgtasks.errors import StoreError, StoreUnavailable
from bgtasks.stores.contract import TIMEOUT, Listener
from bgtasks.stores.lease import LEASE, Lease
from bgtasks.stores.redis.address import Address
from bgtasks.stores.redis.link import Link
from bgtasks.stores.redis.script import Access
from bgtasks.stores.rows import Worker


def registration(worker: Worker) -> tuple[str, float]:
    """What puts a worker on record. Every renewal and commit has it, in case it was retired."""
    return to_json(worker).decode(), LEASE


async def take_lease(address: Address, link: Link, worker: Worker, listener: Listener) -> Lease:
    """Register through `link`, and keep renewing through a connection of the lease's own."""
    own_link = Link(address, size=1)

    async def renew(through: Link = own_link) -> None:
        try:
            await through.run("workers.renew", Access.WRITE, registration(worker), worker=worker.id)
        except StoreError as error:
            raise StoreUnavailable(*error.args) from None

    async def resign() -> None:
        # This only spares the others the wait for the lease to run out.
        with suppress(StoreError):
            await own_link.run("workers.resign", Access.WRITE, (), worker=worker.id)
        await own_link.close()

    since = time.monotonic()
    await renew(link)
    return Lease(renew, resign, listener, since)


async def end_lease(lease: Lease) -> None:
    """End a lease and wait for its thread, so that no renewal registers the worker again."""
    lease.end()
    give_up_at = time.monotonic() + TIMEOUT
    while lease.thread.is_alive():
        if time.monotonic() > give_up_at:
            raise StoreUnavailable("Redis did not answer in time when this worker's lease ended.")
        await asyncio.sleep(0.002)
