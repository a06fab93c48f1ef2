"""The ways in which a run breaks things."""

import asyncio
import sqlite3
import time
from contextlib import closing, contextmanager

import psutil

from bgtasks.stores.lease import LEASE
from chaos.ledger import Fault


class Faults:
    def __init__(self, fleet, ledger, random):
        self._fleet = fleet
        self._ledger = ledger
        self._random = random

    @contextmanager
    def _during(self, kind, process=None):
        fault = Fault(kind, process and process.pid, time.monotonic())
        self._ledger.faults.append(fault)
        yield
        # Its effects last until the processes have reconnected and caught up.
        fault.ended = time.monotonic() + (0 if process and kind != "freeze" else 3)

    def _length(self):
        """Seconds, as often short of a lease as past it."""
        return self._random.choice([self._random.uniform(0.5, 4), LEASE + 2])

    async def end_a_process(self, how):
        port = self._random.choice(self._fleet.ports)
        process = self._fleet.processes[port]
        with self._during(how, process):
            getattr(process, how)()
            await asyncio.to_thread(process.wait)
        await self._fleet.start(port)

    async def freeze(self):
        process = self._fleet.processes[self._random.choice(self._fleet.ports)]
        with self._during("freeze", process):
            process.suspend()
            await asyncio.sleep(self._length())
            process.resume()

    async def lock_the_file(self, path):
        with (
            self._during("lock"),
            closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as db,
        ):
            db.execute("BEGIN IMMEDIATE")
            await asyncio.sleep(self._length())

    async def fill_the_disk(self):
        """A limit on the size of files fails each write as a full disk would, and needs no root."""
        with self._during("full disk"):
            self._limit_files(4096)
            await asyncio.sleep(self._length())
            self._limit_files(psutil.RLIM_INFINITY)

    def _limit_files(self, size):
        for process in self._fleet.processes.values():
            process.rlimit(psutil.RLIMIT_FSIZE, (size, psutil.RLIM_INFINITY))

    async def restart(self, server):
        with self._during("restart"):
            for _ in range(2):
                await asyncio.to_thread(self._random.choice([server.kill, server.stop]))
                await asyncio.sleep(self._length() / 3)
                await asyncio.to_thread(server.start)
                await asyncio.sleep(0.5)

    async def disturb(self, proxy, how, *arguments):
        with self._during(how):
            getattr(proxy, how)(*arguments)
            await asyncio.sleep(self._length())
            proxy.heal()
