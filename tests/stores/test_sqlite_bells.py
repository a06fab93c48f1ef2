"""A bell wakes its worker for another process's changes, and never gets in a writer's way."""

import os
import threading

from bgtasks import Supervisor, background, batch
from bgtasks.stores.sqlite import bells


def test_a_ring_wakes_its_worker_alone_and_leaves_nothing_behind(tmp_path):
    mine, theirs = threading.Event(), threading.Event()
    listening = [bells.Bell(tmp_path, "me", mine.set), bells.Bell(tmp_path, "them", theirs.set)]
    bells.ring(tmp_path, "them")
    assert theirs.wait(10)
    for bell in listening:
        bell.close()
    assert not mine.is_set()
    assert list(tmp_path.iterdir()) == []


def test_the_full_bell_of_a_frozen_worker_blocks_nobody(tmp_path):
    os.mkfifo(tmp_path / "frozen.bell")
    pipe = os.open(tmp_path / "frozen.bell", os.O_RDWR | os.O_NONBLOCK)
    filled = os.write(pipe, b"!" * 2**21)
    bells.ring(tmp_path, "frozen")
    assert len(os.read(pipe, 2**22)) == filled
    os.close(pipe)
    bells.remove(tmp_path, "frozen")
    assert list(tmp_path.iterdir()) == []


async def test_with_no_named_pipes_another_worker_finds_the_job_by_polling(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "mkfifo")
    monkeypatch.delattr(os, "O_NONBLOCK")

    @background
    async def answer() -> int:
        return 42

    url = f"sqlite:///{tmp_path}/jobs.db"
    async with Supervisor(url), Supervisor(url, run_jobs=False) as caller:
        async with batch(supervisor=caller):
            job = answer()
        assert await job.result() == 42
