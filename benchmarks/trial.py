"""Runs one trial in a process of its own, so that none inherits another's heap or threads."""

import asyncio
import json
import subprocess
import sys
import time
from contextlib import contextmanager
from importlib import import_module

import uvloop


def command(function, *arguments):
    return [sys.executable, "-m", "benchmarks.trial", function, json.dumps(arguments)]


def run(function, *arguments):
    done = subprocess.run(
        command(function, *arguments), stdout=subprocess.PIPE, check=True, timeout=900
    )
    return json.loads(done.stdout.splitlines()[-1])


@contextmanager
def on_cue(function, *arguments):
    """A trial that stays up, and gives one figure each time that it is called."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command(function, *arguments), **pipes) as process:

        def cue():
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        try:
            float(process.stdout.readline())
            yield cue
        finally:
            process.kill()


class Countdown:
    """Call it for each job that runs. Its rate leaves out what came before the first."""

    def __init__(self, jobs):
        self._jobs = self._left = jobs
        self._loop = asyncio.get_running_loop()
        self._done = asyncio.Event()

    def __call__(self):
        if self._left == self._jobs:
            self._began = time.perf_counter()
        self._left -= 1
        if not self._left:
            self._ended = time.perf_counter()
            self._loop.call_soon_threadsafe(self._done.set)

    async def rate(self):
        await self._done.wait()
        return self._jobs / (self._ended - self._began)


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


if __name__ == "__main__":
    module, name = sys.argv[1].rsplit(".", 1)
    trial = getattr(import_module(f"benchmarks.{module}"), name)
    print(json.dumps(uvloop.run(trial(*json.loads(sys.argv[2])))))
