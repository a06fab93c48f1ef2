"""The app's processes, and the clients that keep them busy."""

import asyncio
import itertools
import os
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

from tests.support.servers import HOST, free_port

SIZE = 3
CLIENTS = 12


class Fleet:
    def __init__(self, url, ledger, log, *, sabotage):
        reading, self._writing = os.pipe()
        self._env = {**os.environ, "BGTASKS_URL": url, "CHAOS_LEDGER": str(self._writing)}
        self._env["CHAOS_SABOTAGE"] = "yes" if sabotage else ""
        self._ledger = ledger
        self._log = log
        self._keys = itertools.count()
        self._reader = threading.Thread(target=self._read, args=[reading])
        self.ports = [free_port() for _ in range(SIZE)]
        self.processes = {}

    def __enter__(self):
        self._reader.start()
        return self

    def __exit__(self, *_):
        for process in self.processes.values():
            with suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()
        os.close(self._writing)
        self._reader.join()

    def _read(self, descriptor):
        with os.fdopen(descriptor) as lines:
            self._ledger.read(lines)

    async def start(self, port):
        command = [sys.executable, "-m", "uvicorn", "chaos.app:app", "--no-access-log"]
        command += ["--host", HOST, "--port", str(port)]
        process = self.processes[port] = psutil.Popen(
            command,
            env=self._env,
            pass_fds=[self._writing],
            stdout=subprocess.DEVNULL,
            stderr=self._log,
        )
        while await _request(port, "GET /bgtasks/health") is None:
            if process.poll() is not None:
                raise RuntimeError(f"The app did not start; see {self._log.name}.")
            await asyncio.sleep(0.02)

    async def is_drained(self):
        answer = await _request(self.ports[0], "GET /bgtasks/health")
        return answer is not None and b'"ok","depth":0,"running":0,"scheduled":0' in answer

    async def client(self, random, stop):
        while not stop.is_set():
            key = next(self._keys)
            [fate] = random.choices(["accept", "refuse", "raise"], [96, 3, 1])
            # A request that gets no answer was promised nothing either way.
            if answer := await _request(random.choice(self.ports), f"POST /{fate}/{key}"):
                self._ledger.answered(key, int(answer.split()[1]))
            await asyncio.sleep(0.06)


async def _request(port, line):
    with suppress(OSError):
        async with asyncio.timeout(15):
            reader, writer = await asyncio.open_connection(HOST, port)
            try:
                writer.write(
                    f"{line} HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n\r\n".encode()
                )
                return await reader.read() or None
            finally:
                writer.close()
    return None
