"""Opens the supervisor at the first request, where no lifespan arrives to do it.

It lives on that request's loop, where the app's resources are, and closes when the loop cancels
its tasks. If the loop stops without doing so, the next request moves the supervisor to its own.
"""

import asyncio
import atexit
import os
import threading
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

from starlette.types import ASGIApp, Scope

from bgtasks.engine.engine import Engine
from bgtasks.engine.idleness import is_idle
from bgtasks.engine.locate import open_engines
from bgtasks.engine.loop_thread import LoopThread
from bgtasks.errors import StoreError
from bgtasks.web.lifespan import attach


class _Opening(NamedTuple):
    loop: asyncio.AbstractEventLoop
    outcome: Future[None]

    @property
    def is_under_way(self) -> bool:
        return self.loop.is_running() and not self.outcome.done()


_lock = threading.Lock()
_openings: WeakKeyDictionary[Engine, _Opening] = WeakKeyDictionary()


def _loop_ends_with_request(scope: Scope) -> bool:
    """True under Starlette's `TestClient` without `with`, which alone offers this extension."""
    return "http.response.debug" in (scope.get("extensions") or ())


async def ensure_open(engine: Engine, app: ASGIApp, scope: Scope) -> None:
    """Requests that arrive together, on any loops, wait for one opening."""
    with _lock:
        opening = _openings.get(engine)
        if opening is None or not opening.is_under_way:
            if engine.is_open and engine.loop.is_running():
                return
            attach(engine, app, scope)
            opening = _openings[engine] = _begin_opening(engine, scope)
    # No one request may cancel what the others wait for.
    await asyncio.shield(asyncio.wrap_future(opening.outcome))


def _begin_opening(engine: Engine, scope: Scope) -> _Opening:
    lasting = _loop_ends_with_request(scope)
    loop = _lasting_loop() if lasting else asyncio.get_running_loop()
    work = _open(engine, replacing=_engines_on(loop) if lasting else [])
    return _Opening(loop, Context().run(lambda: asyncio.run_coroutine_threadsafe(work, loop)))


async def _open(engine: Engine, replacing: list[Engine]) -> None:
    # A test suite's earlier apps are never shut down, and would take this one's jobs.
    for earlier in replacing:
        with suppress(RuntimeError, StoreError):
            if await is_idle(earlier):
                await earlier.close()
    await engine.open(on_demand=True)
    await engine.serve()


def _engines_on(loop: asyncio.AbstractEventLoop) -> list[Engine]:
    return [engine for engine in open_engines if engine.loop is loop and not engine.harness]


@cache
def _lasting_loop() -> asyncio.AbstractEventLoop:
    """A loop that runs until the process exits, and closes its supervisors then."""
    thread = LoopThread()

    @atexit.register
    def close_engines() -> None:
        for engine in _engines_on(thread.loop):
            thread.submit(engine.close()).result()

    return thread.loop


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lasting_loop.cache_clear)
