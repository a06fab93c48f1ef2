"""Its durable tables, a pool of ten connections for callers, and batches of 50 for the worker."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

import asyncpg
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager

from benchmarks.contenders import Producer


async def _own_database(url):
    server, _, name = url.partition("/postgres?schema=")
    connection = await asyncpg.connect(f"{server}/postgres")
    is_new = not await connection.fetchval("SELECT 1 FROM pg_database WHERE datname = $1", name)
    if is_new:
        await connection.execute(f'CREATE DATABASE "{name}"')
    await connection.close()
    return f"{server}/{name}", is_new


@asynccontextmanager
async def open(url, ran, *, work):
    dsn, is_new = await _own_database(url)
    async with asyncpg.create_pool(dsn) as pool:
        queries = Queries(AsyncpgPoolDriver(pool))
        if is_new:
            await queries.install()
        if work:
            connection = await asyncpg.connect(dsn)
            manager = QueueManager(Queries(AsyncpgDriver(connection)))

            @manager.entrypoint("noop")
            async def noop(job):
                json.loads(job.payload)
                ran()

            working = asyncio.create_task(manager.run(batch_size=50))

        def payload(number):
            return json.dumps([number, "text"]).encode()

        yield Producer(
            lambda number: queries.enqueue("noop", payload(number)),
            lambda count: queries.enqueue(
                ["noop"] * count, [*map(payload, range(count))], [0] * count
            ),
        )
        if work:
            manager.shutdown.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(working, 5)
            await connection.close()
