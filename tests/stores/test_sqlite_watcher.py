"""The watcher takes the WAL's size and time as a hint, and does not depend on them."""

import sqlite3
import threading
from contextlib import closing

from bgtasks.stores.sqlite import watcher


def test_commits_are_noticed_though_the_hint_never_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "_POLLS_PER_SECOND", 3)
    path, changes = tmp_path / "jobs.db", threading.Semaphore(0)
    with closing(sqlite3.connect(path, isolation_level=None)) as other:
        other.executescript("PRAGMA journal_mode = WAL; CREATE TABLE notes (note)")
        thread = watcher.Watcher(path.as_uri(), str(tmp_path / "missing"), changes.release)
        thread.start()
        try:
            for _ in range(6):
                assert changes.acquire(timeout=10)
                other.execute("INSERT INTO notes VALUES (1)")
        finally:
            thread.stop()
            thread.join()
