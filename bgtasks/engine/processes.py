"""Runs a task in a child process, which a timeout or a cancellation kills.

anyio's `to_process` would discard the task's output, hang once C code had filled its unread
stderr pipe, and leave a child behind if cancelled while that child starts.
"""

import asyncio
import json
import os
import pickle
import sys
from contextvars import Context

import anyio
from anyio.abc import Process
from anyio.streams.buffered import BufferedByteReceiveStream

from bgtasks.engine.child import HEADER, Failure, Order, framed, kill
from bgtasks.tasks.definition import Definition

_IDLE_FOR = 300
_BOOTSTRAP = """\
import json, os, sys
parent, sys.path[:], sys.argv[:] = json.loads(os.environ.pop("BGTASKS_PARENT"))
from bgtasks.engine.child import serve
serve(parent)
"""

_idle: dict[Process, asyncio.Task[None]] = {}
"""Children that wait for another job, each with the task that will end it."""


class ChildDied(RuntimeError):
    """The child process ended without an answer."""


class ChildTraceback(Exception):
    """Carries the text of a traceback from the child process."""


async def run(task: Definition, payload: str, max_size: int) -> str | None:
    """The stored form of the task's result."""
    child = _take_idle() or await _start()
    try:
        answer = await _ask(child, Order(task.name, task.sources, payload, max_size))
    except (anyio.IncompleteRead, anyio.BrokenResourceError):
        await _end(child)
        raise ChildDied(
            f"The process that ran {task.name} died with exit code {child.returncode}."
        ) from None
    except BaseException:
        await _end(child)
        raise
    _idle[child] = asyncio.create_task(_retire(child), context=Context())
    if isinstance(answer, Failure):
        raise answer.rebuilt() from ChildTraceback(answer.trace)
    return answer


async def _start() -> Process:
    inherited = json.dumps([os.getpid(), list(map(str, sys.path)), sys.argv])
    return await anyio.open_process(
        [sys.executable, "-u", "-c", _BOOTSTRAP],
        stderr=None,
        env={**os.environ, "BGTASKS_PARENT": inherited},
        start_new_session=True,  # Out of reach of Ctrl-C, so that its job can drain.
    )


async def _ask(child: Process, order: Order) -> str | Failure | None:
    assert child.stdin and child.stdout
    await child.stdin.send(framed(order))
    answers = BufferedByteReceiveStream(child.stdout)
    size = int.from_bytes(await answers.receive_exactly(HEADER))
    answer: str | Failure | None = pickle.loads(await answers.receive_exactly(size))
    return answer


def _take_idle() -> Process | None:
    loop = asyncio.get_running_loop()
    for child, retiring in reversed(list(_idle.items())):
        if retiring.get_loop() is loop and child.returncode is None:
            _idle.pop(child).cancel()
            return child
    return None


async def _retire(child: Process) -> None:
    """End a child that has had no job for a while, or whose event loop is closing."""
    try:
        await asyncio.sleep(_IDLE_FOR)
    finally:
        if _idle.pop(child, None):
            await _end(child)


async def _end(child: Process) -> None:
    if child.returncode is None:
        kill(child.pid)
    await child.aclose()
