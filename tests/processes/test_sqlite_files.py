"""A store that cannot be used is named and left as it is; one that can is private."""

import os
import sqlite3
import stat
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from bgtasks import StoreError, Supervisor
from tests.support.processes import Processes

_NOBODY = 65534
# Root may write anywhere. It steps down after the imports, whose files only it may be able to read.
_AS_A_USER = f"""
import asyncio, os
from bgtasks import Supervisor

with Supervisor("memory://"):
    pass
if os.geteuid() == 0:
    os.setuid({_NOBODY})

async def main():
    async with Supervisor() as supervisor:
        print("workers:", (await supervisor.health())["workers"])

asyncio.run(main())
"""


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(statement)


def make_store(path):
    with Supervisor(f"sqlite:///{path}"):
        pass


def make_newer_store(path):
    make_store(path)
    run_sql(path, "PRAGMA user_version = 1000")


def make_damaged_store(path):
    make_store(path)
    os.truncate(path, 5000)


@pytest.fixture
def users_folder():
    with tempfile.TemporaryDirectory() as name:
        give_to_user(Path(name))
        yield Path(name)


def give_to_user(folder):
    if os.geteuid() == 0:
        for path in (folder, *folder.rglob("*")):
            os.chown(path, _NOBODY, -1)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("jobs.db", "no scheme.*sqlite:///jobs.db"),
        ("sqllite:///jobs.db", "Did you mean 'sqlite'"),
        ("sqlite://jobs.db", "three slashes"),
        ("sqlite:///", "names no file"),
        ("sqlite:///jobs.db?synchronous=off", "synchronous=normal"),
        ("sqlite:///jobs.db?timeout=3", "timeout=3"),
    ],
)
def test_a_bad_url_is_refused(url, message):
    with pytest.raises(ValueError, match=message):
        Supervisor(url)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("a shopping list\n" * 100), "not a bgtasks store"),
        (lambda path: run_sql(path, "CREATE TABLE jobs (title)"), "not a bgtasks store"),
        (
            lambda path: run_sql(path, "PRAGMA journal_mode = WAL; CREATE TABLE users (name)"),
            "not a bgtasks store",
        ),
        (Path.mkdir, "is a folder"),
        (make_newer_store, "version 1000.*Upgrade"),
        (make_damaged_store, "is damaged.*backup"),
    ],
)
def test_a_file_that_is_not_ours_is_left_as_it_is(tmp_path, make, message):
    make(tmp_path / "jobs.db")
    before = contents(tmp_path)
    with pytest.raises(StoreError, match=f"jobs.db.*{message}"):
        make_store(tmp_path / "jobs.db")
    assert contents(tmp_path) == before


@pytest.mark.parametrize("read_only", ["empty folder", "folder", "file"])
def test_a_read_only_place_is_named_and_left_as_it_is(users_folder, read_only):
    store = users_folder / "bgtasks.db"
    if read_only != "empty folder":
        make_store(store)
        give_to_user(users_folder)
    (store if read_only == "file" else users_folder).chmod(0o500)
    before = contents(users_folder)
    with Processes(users_folder) as processes:
        output = processes.run("-c", _AS_A_USER).output
    assert f"StoreError: Cannot open the store {store.resolve()}" in output
    assert "must be writable" in output
    assert contents(users_folder) == before


def test_a_command_run_as_root_does_not_lock_the_app_out(users_folder):
    make_store(users_folder / "bgtasks.db")
    give_to_user(users_folder)
    with (
        Supervisor(f"sqlite:///{users_folder}/bgtasks.db", run_jobs=False),
        Processes(users_folder) as processes,
    ):
        assert processes.run("-c", _AS_A_USER).output == "workers: 1\n"


@pytest.mark.parametrize("touched", [False, True])
def test_only_the_owner_can_read_the_stores_files(tmp_path, touched):
    if touched:
        (tmp_path / "jobs.db").touch(0o644)
    with Supervisor(f"sqlite:///{tmp_path}/jobs.db"):
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert {"jobs.db", "jobs.db-wal", "jobs.db-shm", "jobs.db-locks"} < modes.keys()
    assert set(modes.values()) == {0o600, 0o700}
