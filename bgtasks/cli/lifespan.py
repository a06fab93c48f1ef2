"""The server's side of the ASGI lifespan, for a worker that serves no HTTP."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from starlette.types import ASGIApp, Message

from bgtasks.cli.apps import Target
from bgtasks.cli.output import CommandError, describe
from bgtasks.engine.log import logger
from bgtasks.errors import StoreError
from bgtasks.web.lifespan import attach


@asynccontextmanager
async def running(target: Target) -> AsyncIterator[None]:
    """Start the app and its supervisor as a server would, and stop them as the block ends."""
    engine = target.supervisor.engine
    async with AsyncExitStack() as stack:
        state = await stack.enter_async_context(_lifespan(target.app)) if target.app else {}
        if not engine.is_open:
            # The middleware is somewhere that no lifespan reaches, such as in a mounted app.
            if target.inner:
                attach(engine, target.inner, {"state": state})
            await stack.enter_async_context(target.supervisor)
        yield


@asynccontextmanager
async def _lifespan(app: ASGIApp) -> AsyncIterator[dict[str, Any]]:
    state: dict[str, Any] = {}
    scope = {"type": "lifespan", "asgi": {"version": "3.0", "spec_version": "2.0"}, "state": state}
    questions: asyncio.Queue[Message] = asyncio.Queue()
    answers: asyncio.Queue[Message | None] = asyncio.Queue()
    life = asyncio.ensure_future(app(scope, questions.get, answers.put))
    life.add_done_callback(lambda _: answers.put_nowait(None))

    async def go_through(phase: str) -> None:
        questions.put_nowait({"type": f"lifespan.{phase}"})
        answer = await answers.get()
        if answer and answer["type"] == f"lifespan.{phase}.complete":
            return
        await asyncio.wait([life], timeout=1)
        error = life.exception() if life.done() and not life.cancelled() else None
        if answer is None and phase == "startup" and not questions.empty():
            answers.put_nowait({"type": "lifespan.shutdown.complete"})  # It knows no lifespan.
        elif isinstance(error, StoreError):
            raise error
        else:
            logger.debug("The app's %s failed.", phase, exc_info=error)
            said = (answer or {}).get("message", "").strip().rpartition("\n")[2]
            raise CommandError(f"The app's {phase} failed. {describe(error) if error else said}")

    try:
        await go_through("startup")
        try:
            yield state
        finally:
            await go_through("shutdown")
    finally:
        life.cancel()
        await asyncio.wait([life])
