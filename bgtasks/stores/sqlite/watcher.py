"""Notices commits by other connections, for which SQLite has no signal."""

import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress

from bgtasks.stores.sqlite.connection import connect

_INTERVAL = 0.012


class Watcher(threading.Thread):
    """Polls in a thread of its own, which costs a fraction of a timer on the event loop."""

    def __init__(self, uri: str, changed: Callable[[], None]) -> None:
        super().__init__(name="bgtasks-watcher", daemon=True)
        self._connection = connect(uri, check_same_thread=False)
        self._changed = changed
        self._watching = True

    def run(self) -> None:
        seen = None
        with closing(self._connection) as connection:
            while self._watching:
                # The writer meets the same fault, and reports it.
                with suppress(sqlite3.Error):
                    version = connection.execute("PRAGMA data_version").fetchall()
                    if version != seen:
                        seen = version
                        self._changed()
                time.sleep(_INTERVAL)

    def stop(self) -> None:
        self._watching = False
