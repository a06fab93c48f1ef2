"""`executor="process"`, with real child processes."""

import asyncio
import os
import sys
from uuid import UUID

import psutil
import pytest

from bgtasks import JobFailed, State, background
from tests.tasks.in_child import Order, delegate, fail, hang, identify, queue_price

ID = UUID(int=7)
SCRIPT = """
import asyncio, socket, sys
from dataclasses import dataclass
from bgtasks import Supervisor, background

@dataclass
class Answer:
    n: int

class Oops(Exception): ...

@background(executor="process", attempts=1)
def double(answer: Answer) -> Answer:
    if not answer.n:
        raise Oops("zero")
    return Answer(2 * answer.n)

@background(executor="process")
def hang(port: int):
    socket.create_connection(("127.0.0.1", port)).recv(1)

async def main():
    async with Supervisor("memory://") as supervisor:
        if sys.argv[1:]:
            await hang(int(sys.argv[1])).result()
        print(await double(Answer(21)).result())
        job = double(Answer(0))
        await supervisor.wait_idle()
        print((await job.info()).error)

if __name__ == "__main__":
    asyncio.run(main())
"""


class Line:
    """A connection that a child holds open for as long as it lives."""

    def __init__(self):
        self.opened, self.closed = asyncio.Event(), asyncio.Event()

    async def answer(self, reader, writer):
        self.opened.set()
        try:
            await reader.read()
            self.closed.set()
        finally:
            writer.close()


@pytest.fixture
async def line():
    line = Line()
    async with await asyncio.start_server(line.answer, "127.0.0.1", 0) as server:
        line.port = server.sockets[0].getsockname()[1]
        yield line


def unimportable(): ...


async def test_arguments_and_results_are_typed_and_output_is_kept(supervisor, capfd):
    assert await queue_price(Order(ID), 1).result(60) == Order(ID)
    id, pid = await identify(ID).result(60)
    assert (id, pid != os.getpid()) == (ID, True)
    assert "from print\nfrom C code\n" in capfd.readouterr().err


async def test_errors_come_back_with_the_childs_traceback(supervisor):
    for how, error, attempt in [
        ("error", "ValueError: broken", 2),
        ("exit", "SystemExit: 3", 2),
        ("unpicklable", "Unpicklable: broken", 2),
        ("abort", "Abort: broken", 1),
        ("unrebuildable", "Unrebuildable: broken", 1),
    ]:
        with pytest.raises(JobFailed, match=error) as failed:
            await fail.using(attempts=2)(how).result(60)
        assert failed.value.info.attempt == attempt
        assert 'in_child.py", line' in failed.value.info.failures[0].traceback


async def test_retry_uses_no_attempt(supervisor):
    job = fail("retry")
    await supervisor.wait_idle()
    info = await job.info()
    assert (info.state, info.attempt) == (State.SCHEDULED, 0)


async def test_a_child_that_dies_fails_only_its_own_job(supervisor):
    doomed, neighbour = fail("die"), identify(ID)
    with pytest.raises(JobFailed, match=r"ChildDied.*exit code 1"):
        await doomed.result(60)
    assert (await neighbour.result(60))[0] == (await identify(ID).result(60))[0] == ID


async def test_a_timeout_kills_the_child(supervisor, line):
    _, pid = await identify(ID).result(60)  # The next job gets the same child.
    with pytest.raises(JobFailed, match="timeout"):
        await hang.using(timeout=0.2)(line.port).result(60)
    assert not psutil.pid_exists(pid)


@pytest.mark.parametrize("task", [hang, delegate])
async def test_a_cancellation_kills_the_child_and_its_own(supervisor, line, task):
    job = task(line.port)
    await asyncio.wait_for(line.opened.wait(), 60)
    await job.cancel()
    await asyncio.wait_for(line.closed.wait(), 30)
    with pytest.raises(JobFailed, match="cancelled"):
        await job.result(30)


async def test_a_timeout_while_the_child_starts_leaves_no_process(supervisor):
    before = psutil.Process().children()
    with pytest.raises(JobFailed, match="timeout"):
        await identify.using(timeout=0.01)(ID).result(60)
    await identify(ID).result(60)
    assert len(psutil.Process().children()) <= len(before) + 1


async def test_a_task_that_no_import_defines_is_explained(supervisor):
    with pytest.raises(JobFailed, match="top of a module"):
        await background(unimportable, executor="process")().result(60)


async def start_script(folder, *arguments):
    (folder / "script.py").write_text(SCRIPT)
    return await asyncio.create_subprocess_exec(
        sys.executable, "script.py", *arguments, cwd=folder, stdout=asyncio.subprocess.PIPE
    )


async def test_a_scripts_own_task_runs(tmp_path):
    printed, _ = await (await start_script(tmp_path)).communicate()
    assert printed.decode().splitlines()[0] == "Answer(n=42)"
    assert "Oops: zero" in printed.decode()


@pytest.mark.skipif(os.name != "posix", reason="Windows does not tell a child of the death.")
async def test_a_killed_parent_takes_its_child_along(tmp_path, line):
    parent = await start_script(tmp_path, str(line.port))
    try:
        await asyncio.wait_for(line.opened.wait(), 60)
    finally:
        parent.kill()
        await parent.communicate()
    await asyncio.wait_for(line.closed.wait(), 30)
