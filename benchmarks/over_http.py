"""Trials over HTTP: uvicorn with uvloop and httptools, under wrk."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.support.servers import HOST, find_program, free_port


class App:
    def __init__(self, folder):
        self.port = free_port()
        self._folder = Path(folder)

    def ran(self):
        return sum(
            int.from_bytes(file.read_bytes(), sys.byteorder) for file in self._folder.iterdir()
        )

    def load(self, path, seconds, connections=64):
        command = [find_program("wrk", "wrk"), "-t1", f"-c{connections}", f"-d{seconds}s"]
        command += ["-s", Path(__file__).with_name("post.lua"), f"http://{HOST}:{self.port}{path}"]
        output = subprocess.run(command, capture_output=True, check=True).stdout
        summary = json.loads(output.splitlines()[-1])
        if summary["failed"]:
            raise RuntimeError(f"{summary['failed']} requests to {path} failed.")
        return summary

    def requests_a_second(self, path, seconds):
        summary = self.load(path, seconds)
        return summary["requests"] / summary["seconds"]


@contextmanager
def serving(url, runner, *, workers=1, env=os.environ):
    with tempfile.TemporaryDirectory() as folder:
        app = App(folder)
        env = {**env, "BENCH_RUNNER": runner, "BENCH_URL": url, "BENCH_COUNTS": folder}
        options = f"--host {HOST} --port {app.port} --workers {workers} --log-level warning"
        commands = [["uvicorn", "benchmarks.app:app", "--no-access-log", *options.split()]]
        if runner == "huey":
            commands.append(["benchmarks.app"])
        processes = []
        try:
            for command in commands:
                processes.append(psutil.Popen([sys.executable, "-m", *command], env=env))
                _wait_until_up(app, processes[0], workers + len(processes) - 1)
            yield app
        finally:
            for process in processes:
                for member in [*process.children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
                process.wait()


def _wait_until_up(app, server, processes):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            httpx.post(f"http://{HOST}:{app.port}/nothing")
            if len(list(app._folder.iterdir())) >= processes:
                return time.sleep(0.3 * processes)
        time.sleep(0.05)
    raise RuntimeError("The app did not start.")


def jobs_run(url, runner, path="/job", **how):
    """Jobs a second that were accepted and had run by the end of the load."""
    with serving(url, runner, **how) as app:
        before = app.ran()
        summary = app.load(path, 3)
        return min(app.ran() - before, summary["requests"]) / summary["seconds"]
