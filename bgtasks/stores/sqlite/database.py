"""Where a SQLite store lives, how it is set up, and the transaction around each write."""

import errno
import os
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from bgtasks.errors import StoreError, StoreUnavailable
from bgtasks.stores.contract import TIMEOUT
from bgtasks.stores.sqlite.locks import LockFile

APPLICATION_ID = int.from_bytes(b"bgtk")
SCHEMA_VERSION = 1

_OLDEST_SQLITE = (3, 35)
_LARGEST_WAL = 64 * 2**20
_WRITES_BETWEEN_WAL_CHECKS = 128


class Database:
    def __init__(self, url: str) -> None:
        address, _, query = url.partition("?")
        scheme, _, rest = address.partition("://")
        settings = {name.lower(): value.strip().upper() for name, value in parse_qsl(query)}
        self._synchronous = settings.pop("synchronous", "FULL")
        if settings or self._synchronous not in ("FULL", "NORMAL"):
            raise ValueError(
                f"The store URL has the setting {query!r}. The only one for SQLite is "
                "?synchronous=normal, or its default, full."
            )
        self.path: Path | None = None
        if scheme == "memory" or rest == "/:memory:":
            self.uri = f"file:bgtasks-{uuid.uuid4().hex}?mode=memory&cache=shared"
        elif rest.startswith("/") and rest.strip("/"):
            self.path = Path(unquote(rest[1:])).expanduser().resolve()
            self.uri = f"{self.path.as_uri()}?mode=rw"
        else:
            raise ValueError(
                f"The store URL {url!r} names no file. Write sqlite:///jobs.db, with three "
                "slashes, or four for an absolute path: sqlite:////var/lib/app/jobs.db."
            )
        self.wal = f"{self.path}-wal"
        self.locks = Path(f"{self.path}-locks")
        self._write_lock: LockFile | None = None
        self._syncing: str | None = None
        self._writes = 0

    def lock_path(self, name: str) -> Path:
        return self.locks / Path(name).name

    def create_file(self, *, allowed: bool) -> None:
        path = self.path
        if path is None:
            return
        if path.is_file():
            # SQLite would open it for reading, and complain only at the first write.
            if not os.access(path, os.R_OK | os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            return
        if path.is_dir():
            raise StoreError(f"{path} is a folder. Name a file in it, such as {path / 'jobs.db'}.")
        if not allowed:
            raise StoreError(
                f"There is no store at {path}. Check the URL and the working folder, or start "
                "the app or a worker once to create it."
            )
        if not path.parent.is_dir():
            raise StoreError(f"The folder {path.parent} does not exist. Create it for the store.")
        # Never open a database that exists: closing it would drop this process's SQLite locks.
        with suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))

    def set_up(self, connection: sqlite3.Connection, *, create: bool) -> None:
        """Check that the database is ours before changing anything; if it is empty, fill it."""
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            raise StoreError(
                f"This Python has SQLite {sqlite3.sqlite_version}; use one with 3.35 or later."
            )
        if self._is_empty(connection) and self.path and not create:
            raise StoreError(f"{self.path} holds no store yet. Start the app or a worker first.")
        if self.path:
            self.lock_path("write").parent.mkdir(mode=0o700, exist_ok=True)
            self._write_lock = LockFile(self.lock_path("write"))
        self._syncing = None
        if self._is_empty(connection):
            with self._locked():
                self._create_schema(connection)
        connection.execute(f"PRAGMA journal_size_limit = {_LARGEST_WAL // 2}")
        connection.execute("PRAGMA cache_size = -8000")
        connection.execute("PRAGMA secure_delete = FAST")
        connection.execute("PRAGMA temp_store = MEMORY")
        # macOS flushes the drive's own cache only when asked like this.
        connection.execute("PRAGMA fullfsync = ON")

    def close(self) -> None:
        if self._write_lock:
            self._write_lock.close()

    @contextmanager
    def transaction(self, connection: sqlite3.Connection, *, durable: bool) -> Iterator[None]:
        synchronous = self._synchronous if durable else "NORMAL"
        if synchronous != self._syncing:
            connection.execute(f"PRAGMA synchronous = {synchronous}")
            self._syncing = synchronous
        with self._locked():
            self._writes += 1
            if self._writes % _WRITES_BETWEEN_WAL_CHECKS == 0:
                self._bound_wal(connection)
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                yield

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # Before 3.51.3, SQLite can corrupt a database when one connection's checkpoint races
        # another's commit. Its own write lock does not cover the checkpoint; this one does.
        lock = self._write_lock
        if lock and not lock.acquire(TIMEOUT):
            raise StoreUnavailable(
                f"Another process has held the write lock of {self.path} too long"
            )
        try:
            yield
        finally:
            if lock:
                lock.release()

    def _bound_wal(self, connection: sqlite3.Connection) -> None:
        # Readers that always overlap never let an automatic checkpoint start the WAL over.
        if self.path and Path(self.wal).stat().st_size > _LARGEST_WAL:
            connection.execute("PRAGMA busy_timeout = 100")
            try:
                connection.execute("PRAGMA wal_checkpoint(RESTART)").fetchall()
            finally:
                connection.execute(f"PRAGMA busy_timeout = {TIMEOUT * 1000:.0f}")

    def _is_empty(self, connection: sqlite3.Connection) -> bool:
        foreign = StoreError(
            f"{self.path} is not a bgtasks store, and was left as it is. Give the jobs a file "
            "of their own, such as sqlite:///jobs.db."
        )
        try:
            [(application, version, objects)] = connection.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master)"
                " FROM pragma_application_id, pragma_user_version"
            )
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
                raise foreign from None
            if error.sqlite_errorcode == sqlite3.SQLITE_CORRUPT:
                raise StoreError(
                    f"{self.path} is damaged, and was left as it is. Restore it from a backup, "
                    "or move it away to start with an empty store."
                ) from error
            raise
        if not application and not objects:
            return True
        if application != APPLICATION_ID:
            raise foreign
        if version > SCHEMA_VERSION:
            raise StoreError(
                f"{self.path} has schema version {version}, newer than this release's "
                f"{SCHEMA_VERSION}. Upgrade bgtasks-asgi."
            )
        return False

    def _create_schema(self, connection: sqlite3.Connection) -> None:
        if not self._is_empty(connection):
            return
        if self.path:
            # Someone may have made the empty file for us, readable by all. The WAL copies its mode.
            with suppress(PermissionError):
                self.path.chmod(0o600)
        connection.execute("PRAGMA journal_mode = WAL").fetchall()
        schema = files("bgtasks.stores.sqlite").joinpath("schema.sql").read_text(encoding="utf-8")
        with connection:
            sqlite3.Connection.executescript(
                connection,
                f"BEGIN IMMEDIATE; {schema}; PRAGMA application_id = {APPLICATION_ID};"
                f" PRAGMA user_version = {SCHEMA_VERSION};",
            )
