"""The middleware: an outbox around each request, and the supervisor around the app's life."""

from contextlib import suppress
from functools import cached_property
from inspect import signature
from typing import Never

from starlette.types import ASGIApp, Receive, Scope, Send

from bgtasks.engine.engine import Engine
from bgtasks.engine.outbox import Outbox, current_outbox
from bgtasks.errors import StoreUnavailable, did_you_mean
from bgtasks.supervisor import Supervisor
from bgtasks.web import on_demand
from bgtasks.web.exchange import Exchange
from bgtasks.web.lifespan import Lifespan, attach
from bgtasks.web.site import Authorize, Site


class BackgroundMiddleware:
    """Stores each request's jobs before its response, and runs them after it.

    It serves health and job status under `prefix`; the dashboard, API and metrics as well once
    `admin_token` (or `$BGTASKS_ADMIN_TOKEN`) or `authorize` says who may see them.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        supervisor: Supervisor | None = None,
        prefix: str = "/bgtasks",
        admin_token: str | None = None,
        authorize: Authorize | None = None,
        **unknown: Never,
    ) -> None:
        self.app = app
        self._given = supervisor
        self._prefix = "/" + prefix.strip().strip("/")
        self._admin_token = admin_token
        self._authorize = authorize
        self._unknown = list(unknown)
        # Around `FastAPI(root_path=...)`, we see a request before the app has put that in it.
        self._root_path: str = getattr(app, "root_path", "")

    @cached_property
    def supervisor(self) -> Supervisor:
        # Frameworks construct us inside the lifespan call, where servers ignore what is raised.
        # So settings are checked here, where a mistake can stop the startup.
        if self._unknown:
            raise _no_such_option(self._unknown[0])
        if not isinstance(self._given, Supervisor | None):
            raise TypeError("supervisor= takes a Supervisor: write supervisor=Supervisor(url).")
        return self._given or Supervisor()

    @cached_property
    def _site(self) -> Site:
        return Site(self._prefix, self._admin_token, self._authorize)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        outer: Supervisor | None = scope.get("bgtasks")
        if outer and self._given in (None, outer) and not self._unknown and _is_inside_outer(scope):
            # A parent app has the middleware too, and its outbox already covers this request.
            if scope["type"] == "http" and (path := self._site.path_of(scope)) is not None:
                return await self._site.serve(outer, path, scope, receive, send)
            return await self.app(scope, receive, send)
        if scope["type"] == "lifespan":
            return await Lifespan(self.app, scope, receive, send).run(self._checked_supervisor)

        supervisor = scope["bgtasks"] = self.supervisor
        engine = supervisor.engine
        if engine.on_demand or not engine.is_open:
            await on_demand.ensure_open(engine, self.app, scope)
        elif engine.app is None:  # Its owner opened it, and no lifespan has come.
            attach(engine, self.app, scope)
        if scope["type"] != "http":
            return await self._without_outbox(engine, scope, receive, send)
        if self._root_path:
            scope["root_path"] = self._root_path
        if self._prefix in scope["path"] and (path := self._site.path_of(scope)) is not None:
            return await self._site.serve(supervisor, path, scope, receive, send)

        exchange = Exchange(engine, send, scope.get("root_path", ""), self._prefix)
        try:
            await self.app(scope, receive, exchange.send)
        except BaseException as error:
            if not await exchange.raised(error):
                if isinstance(error, Exception):
                    await _flush_if_unattended(exchange)
                raise
        else:
            if exchange.held or exchange.is_open:
                exchange.returned()
        finally:
            exchange.end()
        if engine.on_demand or engine.harness:
            await _flush_if_unattended(exchange)
        return None

    def _checked_supervisor(self) -> Supervisor:
        self._site.check()
        return self.supervisor

    async def _without_outbox(
        self, engine: Engine, scope: Scope, receive: Receive, send: Send
    ) -> None:
        """A WebSocket has no one outcome: its calls find this supervisor and are stored at once."""
        outbox = Outbox(engine)
        outbox.close()
        token = current_outbox.set(outbox)
        try:
            await self.app(scope, receive, send)
        finally:
            current_outbox.reset(token)


def _no_such_option(name: str) -> TypeError:
    if name in signature(Supervisor).parameters:
        advice = f" It is the supervisor's: write supervisor=Supervisor({name}=...)."
    else:
        own = [one for one in signature(BackgroundMiddleware).parameters if one != "unknown"][1:]
        advice = did_you_mean(name, own) or f" It takes {', '.join(own)}."
    return TypeError(f"BackgroundMiddleware has no option {name!r}.{advice}")


def _is_inside_outer(scope: Scope) -> bool:
    """A middleware that retries a request hands us a scope which we marked the first time."""
    return scope["type"] == "lifespan" or current_outbox.get() is not None


async def _flush_if_unattended(exchange: Exchange) -> None:
    """With no lifespan the loop may end next, and a test looks for the jobs right away."""
    engine = exchange.engine
    unattended = engine.is_open and (engine.on_demand or engine.harness)
    if unattended and not exchange.answered and (exchange.has_held or engine.writer.unsent):
        with suppress(StoreUnavailable):
            await engine.writer.flush()
