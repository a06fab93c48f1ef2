"""Wakes other processes' workers, for which SQLite has no signal: each listens on a named pipe.

A bell is only a hint. Where it fails, or the system has no named pipes, the engine's polling finds
the work within half a second.
"""

import os
import select
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from bgtasks.stores.sqlite.locks import match_folders_owner

# Beside a busy process, an idle one would otherwise take the write lock after every commit.
_QUIET_AFTER_RING = 0.005


def _path(folder: Path, worker: str) -> Path:
    return folder / f"{Path(worker).name}.bell"


def _open(path: Path) -> int:
    # For reading too, so that it neither blocks nor fails for want of the other end.
    return os.open(path, os.O_RDWR | os.O_NONBLOCK)


class Bell(threading.Thread):
    def __init__(self, folder: Path, worker: str, changed: Callable[[], None]) -> None:
        super().__init__(name="bgtasks-bell", daemon=True)
        self._path = _path(folder, worker)
        os.mkfifo(self._path, 0o600)
        self._pipe = _open(self._path)
        match_folders_owner(self._pipe, folder)
        self._changed = changed
        self._listening = True
        self.start()

    def run(self) -> None:
        poller = select.poll()
        poller.register(self._pipe, select.POLLIN)
        while poller.poll() and self._listening:
            with suppress(BlockingIOError):
                os.read(self._pipe, 65536)
            self._changed()
            time.sleep(_QUIET_AFTER_RING)
            if not self._listening:  # The read may have swallowed the last ring.
                return

    def close(self) -> None:
        self._listening = False
        with suppress(BlockingIOError):
            os.write(self._pipe, b"!")
        self.join()
        os.close(self._pipe)
        self._path.unlink(missing_ok=True)


def ring(folder: Path, worker: str) -> None:
    # The bell has gone or is full of rings already, or this system has no named pipes.
    with suppress(OSError, AttributeError):
        pipe = _open(_path(folder, worker))
        try:
            os.write(pipe, b"!")
        finally:
            os.close(pipe)


def remove(folder: Path, worker: str) -> None:
    """Clear away a dead worker's bell."""
    with suppress(OSError):
        _path(folder, worker).unlink()
