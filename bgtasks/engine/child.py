"""The child process of `executor="process"`: it answers its parent's orders, one at a time.

Only these two processes read the pickles that they exchange; none is ever stored.
"""

import asyncio
import importlib
import inspect
import os
import pickle
import runpy
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from typing import NamedTuple

from bgtasks.errors import Abort, Retry
from bgtasks.tasks.definition import Definition, registry

HEADER = 8


class Order(NamedTuple):
    task: str
    sources: list[str]
    """Modules that may define the task: their names, or the path of a script."""
    payload: str
    max_size: int


class Failure(NamedTuple):
    """An error on its way to the parent, which may be unable to rebuild it."""

    pickled: bytes
    stand_in: Exception
    trace: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        pickled = b""
        with suppress(Exception):
            pickled = pickle.dumps(error)
        text = f"{type(error).__name__}: {traceback.TracebackException.from_exception(error)}"
        stand_in: Exception = Abort(text) if isinstance(error, Abort) else RuntimeError(text)
        if isinstance(error, Retry):
            stand_in = Retry(error.after)
        return cls(pickled, stand_in, "".join(traceback.format_exception(error)))

    def rebuilt(self) -> BaseException:
        try:
            error: BaseException = pickle.loads(self.pickled)
        except Exception:
            return self.stand_in
        return error


def framed(message: object) -> bytes:
    body = pickle.dumps(message)
    return len(body).to_bytes(HEADER) + body


def kill(pid: int) -> None:
    """End a child, and on POSIX the processes that it started."""
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            os.kill(pid, signal.SIGTERM)
        else:
            os.killpg(pid, signal.SIGKILL)


def serve(parent: int) -> None:
    # A service manager signals every process, but when a job stops is the parent's decision.
    signal.signal(signal.SIGTERM, lambda *_: None)
    if sys.platform != "win32":  # Windows keeps the id of a dead parent.
        threading.Thread(target=_die_with, args=[parent], daemon=True).start()
    with os.fdopen(os.dup(0), "rb") as orders, os.fdopen(os.dup(1), "wb") as answers:
        # Nothing that a task reads or prints, from Python or from C, may touch those pipes.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        while header := orders.read(HEADER):
            answers.write(framed(_answer(pickle.loads(orders.read(int.from_bytes(header))))))
            answers.flush()


def _die_with(parent: int) -> None:
    """A child that outlived a killed parent would run on beside its job's replay."""
    while os.getppid() == parent:
        time.sleep(0.05)
    kill(os.getpid())


def _answer(order: Order) -> str | Failure | None:
    try:
        task = _find(order)
        values = task.parameters.decode(order.payload)
        if (request := task.parameters.request_name) and request in values:
            values[request] = values[request].rebuild(None, {})
        args, kwargs = task.parameters.as_call(values)
        value = task.function(*args, **kwargs)
        if inspect.iscoroutine(value):
            value = asyncio.run(value)
        return None if value is None else task.results.encode(value, order.max_size)
    except BaseException as error:
        return Failure.of(error)


def _find(order: Order) -> Definition:
    for source in order.sources:
        if order.task in registry.by_name:
            break
        if os.sep in source:
            runpy.run_path(source, run_name="__mp_main__")  # As multiprocessing names it.
        else:
            importlib.import_module(source)
    if order.task not in registry.by_name:
        raise Abort(
            f"A child process cannot come by {order.task} by importing its module. Make it a "
            "task at the top of a module, outside any function or `if __name__` block."
        )
    return registry.by_name[order.task]
