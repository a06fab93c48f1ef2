"""`python -m chaos.soak [store ...]`: a million jobs, during which nothing may keep growing."""

import asyncio
import sys
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

import asyncpg
import psutil
import redis

from bgtasks import Supervisor, background, batch
from tests.support.servers import PostgresServer, RedisServer

JOBS = 1_000_000
SAMPLES = 20
SLOTS = 100


@background
async def on_the_loop(number: int, text: str) -> str:
    return text


@background
def in_a_thread(number: int) -> None:
    pass


async def store_megabytes(store, place):
    if store == "sqlite":
        return {
            name: Path(f"{place}{end}").stat().st_size / 1e6
            for name, end in (("store MB", ""), ("WAL MB", "-wal"))
        }
    if store == "redis":
        with redis.Redis.from_url(place) as client:
            return {"store MB": client.info("memory")["used_memory"] / 1e6}
    connection = await asyncpg.connect(place)
    size = await connection.fetchval("SELECT pg_database_size(current_database())")
    await connection.close()
    return {"store MB": size / 1e6}


def pool_size():
    """The pool grows to the most `def` jobs that have run at once, and must stop at the slots."""
    size = sum(thread.name == "bgtasks-job" for thread in threading.enumerate())
    if size > SLOTS:
        raise RuntimeError(f"{size} threads serve {SLOTS} slots.")
    return size


async def soak(store, url, place):
    process, samples = psutil.Process(), []
    async with Supervisor(url, concurrency=SLOTS) as supervisor:
        for thousand in range(1, JOBS // 1000 + 1):
            async with batch():
                for number in range(1000):
                    on_the_loop(number, "text") if number % 20 else in_a_thread(number)
            if thousand % 5 == 0:
                await supervisor.wait_idle()
            if thousand % (JOBS // 1000 // SAMPLES) == 0:
                samples.append(
                    {
                        "memory MB": process.memory_info().rss / 1e6,
                        "threads besides the pool": threading.active_count() - pool_size(),
                        "descriptors": process.num_fds(),
                        **await store_megabytes(store, place),
                    }
                )
    flat = True
    for name in samples[0]:
        first, second = (
            max(one[name] for one in half)
            for half in (samples[: SAMPLES // 2], samples[SAMPLES // 2 :])
        )
        grew = second > first * 1.2 + 2
        print(
            f"{store}: {name} peaked at {first:.0f}, then at {second:.0f}{': GREW' * grew}",
            flush=True,
        )
        flat &= not grew
    return flat


def run(store):
    with ExitStack() as stack:
        if store == "sqlite":
            place = Path(stack.enter_context(tempfile.TemporaryDirectory()), "jobs.db")
            url = f"sqlite:///{place}"
        else:
            server = stack.enter_context(
                {"redis": RedisServer, "postgres": PostgresServer}[store]()
            )
            place, url = server.url, server.fresh_url()
        return asyncio.run(soak(store, url, place))


if __name__ == "__main__":
    results = [run(store) for store in sys.argv[1:] or ("sqlite", "redis", "postgres")]
    sys.exit(not all(results))
