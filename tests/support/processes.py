"""Real Python processes, each in a process group of its own that never outlives the test.

with Processes(tmp_path) as processes:
    processes.write("main.py", SOURCE)
    server = processes.serve("main:app")
    server.client.post("/signup")
    server.kill()
    assert processes.run("-m", "bgtasks", "status").returncode == 0
"""

import os
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from signal import SIGKILL, SIGTERM

import httpx

from tests.support.servers import HOST, free_port

PATIENCE = 60


def wait_until(condition, timeout=PATIENCE, explain=lambda: ""):
    """Poll for what another process does, and return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still waiting after {timeout} s. {explain()}")
        time.sleep(0.02)
    return value


class Process:
    """`python *arguments`. A server also has `port`, `url` and an httpx `client`."""

    def __init__(self, arguments, folder, env, log, **popen):
        self._log = log
        with log.open("w") as output:
            self._popen = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **popen,
            )
        self.pid = self._popen.pid
        self._killed = False

    @property
    def output(self):
        """Standard output and standard error so far."""
        return self._log.read_text(errors="replace")

    @property
    def returncode(self):
        return self._popen.poll()

    def wait_until(self, condition, timeout=PATIENCE):
        """Like `wait_until`, but it fails at once, with the output, if this process ends."""

        def check():
            ended = self.returncode is not None
            if not (value := condition()) and ended:
                raise RuntimeError(f"The process ended with {self.returncode}:\n{self.output}")
            return value

        return wait_until(check, timeout, lambda: self.output)

    def wait_for(self, text, count=1, timeout=PATIENCE):
        """Wait until the output holds `text`, `count` times."""
        self.wait_until(lambda: self.output.count(text) >= count, timeout)

    def wait(self, timeout=PATIENCE):
        wait_until(lambda: self.returncode is not None, timeout, lambda: self.output)
        return self.returncode

    def signal(self, number):
        """Signal this process alone, and not its children."""
        self._popen.send_signal(number)

    def stop(self, number=SIGTERM):
        self.signal(number)
        return self.wait()

    def kill(self):
        """`kill -9` this process and all that it started."""
        if not self._killed:
            self._killed = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, SIGKILL)
        self._popen.wait()


class Processes(ExitStack):
    """Starts processes in `folder`, and kills what is left of them as the `with` block ends."""

    def __init__(self, folder, env=None):
        super().__init__()
        self.folder = Path(folder)
        inherited = {key: one for key, one in os.environ.items() if not key.startswith("BGTASKS_")}
        self.env = {**inherited, "PYTHONUNBUFFERED": "1", **(env or {})}
        self._logs = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bgtasks-logs-")))
        self._started = 0

    def write(self, name, source):
        path = self.folder / name
        path.write_text(textwrap.dedent(source))
        return path

    def start(self, *arguments, env=None, **popen):
        """Start `python *arguments`, and return at once."""
        self._started += 1
        log = self._logs / f"{self._started}.log"
        process = Process(arguments, self.folder, {**self.env, **(env or {})}, log, **popen)
        self.callback(process.kill)
        return process

    def run(self, *arguments, **options):
        """Run `python *arguments` to its end."""
        process = self.start(*arguments, **options)
        process.wait()
        return process

    def serve(self, app, *arguments, **options):
        """Serve `app`, such as "main:app", with uvicorn."""
        command = ["-m", "uvicorn", app, "--host", HOST, "--port", "{port}", "--no-access-log"]
        return self.start_server(*command, *arguments, **options)

    def start_server(self, *arguments, ready_path="/bgtasks/health", **options):
        """Start any server, with "{port}" in its arguments, and wait until it answers HTTP."""
        port = free_port()
        filled = [str(argument).replace("{port}", str(port)) for argument in arguments]
        server = self.start(*filled, **options)
        server.port, server.url = port, f"http://{HOST}:{port}"
        server.client = self.enter_context(
            httpx.Client(base_url=server.url, timeout=PATIENCE, trust_env=False)
        )

        def answers():
            with suppress(httpx.TransportError):
                return server.client.get(ready_path, timeout=2)

        server.wait_until(answers)
        return server
