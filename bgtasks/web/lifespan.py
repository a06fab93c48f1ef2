"""Fits the supervisor's life around the app's own startup and shutdown."""

import traceback
from collections.abc import Callable
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bgtasks.engine.engine import Engine
from bgtasks.supervisor import Supervisor
from bgtasks.web.inspection import inspect_routes


def attach(engine: Engine, app: ASGIApp, scope: Scope) -> None:
    """Let jobs see the app and its lifespan state, and check its background routes."""
    # Quart is wrapped at a bound method of its app.
    outermost: Any = scope.get("app") or getattr(app, "__self__", app)
    inspect_routes(outermost)
    engine.app, engine.state = outermost, scope.get("state", {})


class Lifespan:
    def __init__(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        self._app = app
        self._scope = scope
        self._receive = receive
        self._send = send
        self._app_listens = False
        self._started = False
        self._stopping = False
        self._ended = False
        self._owns_engine = False

    async def run(self, get_supervisor: Callable[[], Supervisor]) -> None:
        self._startup = await self._receive()
        try:
            supervisor = self._scope["bgtasks"] = get_supervisor()
            engine = self._engine = supervisor.engine
            attach(engine, self._app, self._scope)
            # A supervisor that someone has opened is theirs to close.
            if engine.on_demand or not engine.is_open:
                await engine.open()
                self._owns_engine = True
            await self._run_app()
        except BaseException as error:
            await self._close()
            if isinstance(error, Exception) and not self._ended:
                # Servers heed only the message, and test clients only the exception.
                phase = "shutdown" if self._started else "startup"
                await self._send(
                    {"type": f"lifespan.{phase}.failed", "message": traceback.format_exc()}
                )
            raise
        await self._close()

    async def _run_app(self) -> None:
        try:
            await self._app(self._scope, self._receive_for_app, self._send_for_app)
        except Exception:
            if self._app_listens:
                raise
        # An app that knows no lifespan, such as Django, raises or returns. We answer for it.
        if not (self._started or self._ended):
            self._app_listens = True
            await self._send_for_app({"type": "lifespan.startup.complete"})
        if not (self._stopping or self._ended):
            await self._receive_for_app()
        if not self._ended:
            await self._send_for_app({"type": "lifespan.shutdown.complete"})

    async def _receive_for_app(self) -> Message:
        if not self._app_listens:
            self._app_listens = True
            return self._startup
        message = await self._receive()
        self._stopping = message["type"] == "lifespan.shutdown"
        if self._stopping and self._owns_engine:
            await self._engine.drain()
        return message

    async def _send_for_app(self, message: Message) -> None:
        if message["type"] == "lifespan.startup.complete":
            # The app's startup may have added routes, and has filled the state.
            attach(self._engine, self._app, self._scope)
            if self._owns_engine:
                await self._engine.serve()
            self._started = True
        else:
            await self._close()
            self._ended = True
        await self._send(message)

    async def _close(self) -> None:
        if self._owns_engine:
            self._owns_engine = False
            await self._engine.close()
