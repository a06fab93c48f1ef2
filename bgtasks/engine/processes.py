"""Runs a task in a child process, which a timeout or a cancellation kills."""

import asyncio
import importlib
import inspect
import os
import pickle
import sys
import threading
import time
import traceback
from functools import cache

import anyio.to_process

from bgtasks.tasks.definition import Definition, registry

# The engine has already waited for a free core, before the attempt's timeout began.
_NO_LIMIT = 10_000


class ChildDied(RuntimeError):
    """The child process ended without an answer."""


class ChildTraceback(Exception):
    """Carries the text of a traceback from the child process."""


async def run(task: Definition, payload: str, max_size: int) -> str | None:
    """The stored form of the task's result."""
    try:
        result, error, trace = await anyio.to_process.run_sync(
            _in_child,
            *(task.original.__module__, task.name, payload, max_size, os.getpid()),
            cancellable=True,
            limiter=anyio.CapacityLimiter(_NO_LIMIT),
        )
    except anyio.BrokenWorkerProcess as broken:
        raise ChildDied(f"The process that ran {task.name} died.") from broken.__cause__
    if error:
        raise error from ChildTraceback(trace)
    return result


def _in_child(
    module: str, name: str, payload: str, max_size: int, parent: int
) -> tuple[str | None, BaseException | None, str]:
    _die_with(parent)
    # anyio points stdout at nothing, because its own pipe is there. Prints stay visible this way.
    sys.stdout = sys.stderr
    try:
        if name not in registry.by_name:
            importlib.import_module(module)
        task = registry.by_name[name]
        args, kwargs = task.parameters.as_call(task.parameters.decode(payload))
        value = task.function(*args, **kwargs)
        if inspect.iscoroutine(value):
            value = asyncio.run(value)
        return None if value is None else task.results.encode(value, max_size), None, ""
    except BaseException as error:
        return None, _sendable(error), traceback.format_exc()


def _sendable(error: BaseException) -> BaseException:
    """The error, or a stand-in if it would not survive anyio's pipe to the parent."""
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError("".join(traceback.format_exception_only(error)).strip())
    return error


@cache
def _die_with(parent: int) -> None:
    """A child that outlived a killed parent would run on beside its job's replay."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.05)
        os._exit(1)

    if os.getppid() == parent:
        threading.Thread(target=watch, daemon=True).start()
