"""Notices commits by other connections, for which SQLite has no signal."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from bgtasks.stores.sqlite.connection import connect

_INTERVAL = 0.015
_POLLS_PER_SECOND = round(1 / _INTERVAL)


class Watcher(threading.Thread):
    """Polls in a thread of its own, which costs a fraction of a timer on the event loop.

    Looking at the WAL's size and time is cheaper than asking SQLite, but is only a hint: a commit
    shows some time after it is written, and file times can be coarse. So SQLite is asked at every
    poll for a second after the WAL changes, and once a second otherwise.
    """

    def __init__(self, uri: str, wal: str, changed: Callable[[], None]) -> None:
        super().__init__(name="bgtasks-watcher", daemon=True)
        self._connection = connect(uri, check_same_thread=False)
        self._wal = wal
        self._changed = changed
        self._version: object = None
        self._watching = True

    def run(self) -> None:
        seen, poll, written_at = None, 0, 0
        with closing(self._connection):
            while self._watching:
                poll += 1
                if (stamp := self._stamp()) != seen:
                    seen, written_at = stamp, poll
                if poll - written_at <= _POLLS_PER_SECOND or poll % _POLLS_PER_SECOND == 0:
                    self._ask_sqlite()
                time.sleep(_INTERVAL)

    def stop(self) -> None:
        self._watching = False

    def _stamp(self) -> tuple[int, int] | None:
        try:
            wal = os.stat(self._wal)  # noqa: PTH116 - a Path would add to each poll's cost.
        except OSError:
            return None
        return wal.st_size, wal.st_mtime_ns

    def _ask_sqlite(self) -> None:
        # The writer meets the same fault, and reports it.
        with suppress(sqlite3.Error):
            version = self._connection.execute("PRAGMA data_version").fetchall()
            if version != self._version:
                self._version = version
                self._changed()
