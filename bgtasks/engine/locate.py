"""Finds the supervisor for a call that is made outside any request or job."""

import os
from typing import TYPE_CHECKING

from bgtasks.engine import harness

if TYPE_CHECKING:
    from bgtasks.engine.engine import Engine

open_engines: list["Engine"] = []


def open_engine(caller: str) -> "Engine":
    engines = open_engines
    if harness.active and all(engine.on_demand for engine in engines):
        return harness.active.spare_engine()
    if len(engines) != 1 or engines[0].loop.is_closed():
        engines = [engine for engine in engines if not engine.loop.is_closed()]
        # One that a request started may simply not have been closed yet.
        engines = [engine for engine in engines if not engine.on_demand] or engines[-1:]
    if len(engines) == 1:
        return engines[0]
    if engines:
        raise RuntimeError(
            f"{caller} was called while {len(engines)} supervisors are open, and outside a "
            "request or job that would pick one. Keep one open, or choose with "
            "`with batch(supervisor=...):`."
        )
    raise RuntimeError(
        f"{caller} was called, but no supervisor is open to store the job. In an app, add "
        "`app.add_middleware(BackgroundMiddleware)`; in a script, call it inside "
        "`async with Supervisor():`; in a test, use the background_jobs fixture. To run a task's "
        "function right here, use task.now(...)."
    )


def _forget_in_child() -> None:
    # A forked child has none of its parent's threads, so a job given to these would be lost.
    for engine in open_engines:
        engine.is_open = False
    open_engines.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
