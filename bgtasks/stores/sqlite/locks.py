"""Operating-system locks on small files beside the database."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

from filelock import lock_descriptor, unlock_descriptor

_RETRY_INTERVAL = 0.0005

_open_locks: set["LockFile"] = set()
_open_locks_guard = threading.RLock()


class LockFile:
    """A lock that the system releases when this process ends, however it ends."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with _open_locks_guard:
            self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            _open_locks.add(self)
        match_folders_owner(self._descriptor, path.parent)

    def acquire(self, timeout: float = 0) -> bool:
        deadline = time.monotonic() + timeout
        while not lock_descriptor(self._descriptor, blocking=False):
            if time.monotonic() >= deadline:
                return False
            time.sleep(_RETRY_INTERVAL)
        return True

    def release(self) -> None:
        unlock_descriptor(self._descriptor)

    def close(self) -> None:
        with _open_locks_guard:
            if self in _open_locks:
                _open_locks.remove(self)
                os.close(self._descriptor)

    def end(self) -> None:
        """Close it and remove its file."""
        self.close()
        with suppress(OSError):
            self._path.unlink()


def is_held(path: Path) -> bool:
    """Whether anyone holds the lock on this file. If not, the file is removed."""
    lock = LockFile(path)
    if not lock.acquire():
        lock.close()
        return True
    lock.end()
    return False


def match_folders_owner(descriptor: int, folder: Path) -> None:
    """As SQLite does for its own files, so that a command run as root does not lock the app out."""
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        owner = folder.stat()
        with suppress(PermissionError):  # A container's root may lack the right.
            os.fchown(descriptor, owner.st_uid, owner.st_gid)


def _close_in_child() -> None:
    # A forked child shares its parent's locks, and would keep a dead parent looking alive.
    for lock in list(_open_locks):
        lock.close()
    _open_locks_guard.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_open_locks_guard.acquire,
        after_in_parent=_open_locks_guard.release,
        after_in_child=_close_in_child,
    )
