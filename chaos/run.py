"""One run on one store: rounds of kills, with a fault of another kind after each."""

import asyncio
import itertools
import sqlite3
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from random import Random

from bgtasks.stores.lease import LEASE
from chaos.faults import Faults
from chaos.fleet import CLIENTS, Fleet
from chaos.ledger import Ledger
from tests.support.proxy import Proxy
from tests.support.servers import PostgresServer, RedisServer

ROUNDS = 10
LONGEST_RUN = 3600
LONGEST_DRAIN = 60


async def run(store, *, kills, jobs, seed, sabotage=False):
    """The ledger of a run, and what it shows to be wrong."""
    ledger, random = Ledger(), Random(seed)
    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "jobs.db")
        url = f"sqlite:///{path}"
        if store != "sqlite":
            server = stack.enter_context(RedisServer() if store == "redis" else PostgresServer())
            proxy = stack.enter_context(Proxy(server.fresh_url()))
            url = proxy.url
        log = stack.enter_context(
            Path(tempfile.gettempdir(), f"bgtasks-chaos-{store}.log").open("w")
        )
        with Fleet(url, ledger, log, sabotage=sabotage) as fleet:
            faults = Faults(fleet, ledger, random)
            if store == "sqlite":
                others = [partial(faults.lock_the_file, path), faults.fill_the_disk]
            else:
                others = [
                    partial(faults.restart, server),
                    partial(faults.disturb, proxy, "delay", 0.3),
                ]
                others += [partial(faults.disturb, proxy, how) for how in ("cut", "black_hole")]
            others = random.sample([faults.freeze, *others], len(others) + 1)
            for port in fleet.ports:
                await fleet.start(port)
            async with asyncio.timeout(LONGEST_RUN), asyncio.TaskGroup() as clients:
                stop = asyncio.Event()
                for _ in range(CLIENTS):
                    clients.create_task(fleet.client(Random(random.random()), stop))
                await _attack(faults, others, ledger, random, kills, leases=store != "sqlite")
                while len(ledger.acknowledged) < jobs:
                    await asyncio.sleep(0.1)
                stop.set()
            await _settle(fleet)
        violations = ledger.violations(leases=store != "sqlite")
        if store == "sqlite":
            with closing(sqlite3.connect(path)) as db:
                if (verdict := db.execute("PRAGMA integrity_check").fetchall()) != [("ok",)]:
                    violations["integrity"] = verdict
    return ledger, violations


async def _attack(faults, others, ledger, random, kills, *, leases):
    for other in itertools.cycle(others):
        for _ in range(min(max(3, kills // ROUNDS), kills - ledger.kills)):
            await asyncio.sleep(random.uniform(0.1, 0.5))
            await faults.end_a_process("kill")
        await faults.end_a_process("terminate")
        # Recovery can be timed only while nothing else is wrong.
        await asyncio.sleep(LEASE + 1 if leases else 1)
        await other()
        await asyncio.sleep(3)
        if ledger.kills >= kills:
            return


async def _settle(fleet):
    deadline = time.monotonic() + LONGEST_DRAIN
    while not await fleet.is_drained() and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
