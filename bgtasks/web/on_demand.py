"""Opens the supervisor at the first request, where no lifespan arrives to do it."""

import asyncio
import atexit
import threading
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context

from starlette.types import ASGIApp, Scope

from bgtasks import selection
from bgtasks.engine.engine import Engine
from bgtasks.engine.loop_thread import LoopThread
from bgtasks.errors import StoreError
from bgtasks.web.lifespan import attach

_lock = threading.Lock()
_opening: dict[Engine, tuple[Future[None], object]] = {}
_in_threads: dict[Engine, LoopThread] = {}


def loop_ends_with_request(scope: Scope) -> bool:
    """True under Starlette's `TestClient` without `with`, which alone offers this extension."""
    return "http.response.debug" in (scope.get("extensions") or ())


async def ensure_open(engine: Engine, app: ASGIApp, scope: Scope) -> None:
    with _lock:
        if engine not in _opening:
            if engine.is_open and not engine.loop.is_closed():
                return
            attach(engine, app, scope)
            opened: Future[None] = Future()
            opened.set_running_or_notify_cancel()  # So that no one request can cancel it.
            runner: object
            if loop_ends_with_request(scope):
                thread = LoopThread()
                runner = thread.submit(_live_in_thread(engine, thread, opened))
            else:
                runner = asyncio.create_task(_open(engine, opened), context=Context())
            _opening[engine] = opened, runner
        opened, _ = _opening[engine]
    await asyncio.wrap_future(opened)


async def _open(engine: Engine, opened: Future[None]) -> bool:
    failure = None
    try:
        await engine.open(on_demand=True)
        await engine.serve()
    except BaseException as error:
        failure = error
    with _lock:
        del _opening[engine]
    opened.set_exception(failure) if failure else opened.set_result(None)
    return failure is None


async def _live_in_thread(engine: Engine, thread: LoopThread, opened: Future[None]) -> None:
    try:
        # Nothing else closes these, so a test suite's earlier apps make way when they are idle.
        for other in list(_in_threads):
            with suppress(RuntimeError, StoreError):
                if await other.run(selection.is_idle(other)):
                    await other.run(other.close())
        if await _open(engine, opened):
            _in_threads[engine] = thread
            await engine.wait_closed()
    finally:
        if _in_threads.get(engine) is thread:
            del _in_threads[engine]
        asyncio.get_running_loop().call_later(0.1, thread.end)


@atexit.register
def _close_at_exit() -> None:
    for engine, thread in list(_in_threads.items()):
        if engine.is_open:
            thread.submit(engine.close()).result()
