"""The tasks that test processes run. Each one writes what it does to the file `journal`.

`python jobs.py gated:a quick:b` calls those tasks with those keys, and then works until SIGTERM.
"""

import asyncio
import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from bgtasks import Supervisor, background, current_job
from bgtasks.stores import lease

if seconds := os.environ.get("LEASE"):
    lease.LEASE = float(seconds)
    lease._RENEW_EVERY = lease._RETRY_EVERY = lease._TIME_TO_STOP = lease.LEASE / 10

supervisor = Supervisor(shutdown_timeout=0.5, run_jobs="WEB_ONLY" not in os.environ)


def record(event, key=""):
    with Path("journal").open("a") as journal:
        journal.write(json.dumps([event, key, os.getpid(), time.time()]) + "\n")


def gate_is_open():
    return Path("gate").exists()


@background
async def quick(key: str):
    record("done", key)


async def pass_gate(key: str) -> int:
    record("began", key)
    while not gate_is_open():
        await asyncio.sleep(0.05)
    record("done", key)
    return os.getpid()


gated = background(pass_gate, name="gated")
unreplayable = background(pass_gate, name="unreplayable", replay=False)
limited = background(pass_gate, name="limited", concurrency=2)
unique = background(pass_gate, name="unique", unique=True)
delayed = quick.using(delay=10 * lease.LEASE)


@background
async def stubborn(key: str):
    record("began", key)
    while not gate_is_open():
        with suppress(BaseException):
            await asyncio.sleep(0.05)


def block(key: str) -> int:
    record("began", key)
    while not gate_is_open():
        time.sleep(0.05)
    record("done", key)
    return os.getpid()


stuck = background(block, name="stuck")


@background
async def blocks_loop(key: str) -> int:
    return block(key)


@background
async def bomb(key: str):
    await asyncio.sleep(0.05)
    os.kill(os.getpid(), signal.SIGKILL)


@background
async def bystander(key: str):
    await asyncio.sleep(0.2)


@background
async def forks(key: str):
    if not gate_is_open() and os.fork() == 0:
        record("forked")
        time.sleep(120)
        os._exit(0)
    await pass_gate(key)


if "TICKS" in os.environ:

    @background(every=0.2)
    async def tick() -> float:
        return current_job().scheduled_at.timestamp()


if "NEW_RELEASE" in os.environ:
    novel = background(pass_gate, name="novel")


def call(spec):
    name, _, key = spec.partition(":")
    return globals()[name](key)


async def work():
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with supervisor:
        for job in [call(spec) for spec in sys.argv[1:]]:
            await job
        record("ready")
        await stop.wait()


if __name__ == "__main__":
    asyncio.run(work())
