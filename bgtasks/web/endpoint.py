"""A task that a router calls as its endpoint: it answers 202, and the handler runs as a job."""

import inspect
import secrets
from collections.abc import Generator, Mapping, Sequence
from typing import Any, Self
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from bgtasks.engine.calls import digest
from bgtasks.engine.job import schedule
from bgtasks.engine.log import logger
from bgtasks.engine.outbox import current_outbox
from bgtasks.errors import PayloadTooLarge
from bgtasks.records import State
from bgtasks.tasks.annotations import evaluate
from bgtasks.tasks.codec import Unstorable
from bgtasks.tasks.definition import Definition
from bgtasks.tasks.options import Options
from bgtasks.tasks.request_snapshot import RequestSnapshot
from bgtasks.web import inspection
from bgtasks.web.exchange import Exchange
from bgtasks.web.openapi import Accepted
from bgtasks.web.refusals import refuse_credentials

CONNECTION = "bgtasks_connection"
_RESPONSE = "bgtasks_response"


def signature_for_routers(task: Definition) -> inspect.Signature:
    """The task's parameters without the injected ones, and two more that only FastAPI fills.

    Their arrival is what tells a route's call from any other, even through other decorators.
    """
    # Older FastAPI would look a quoted annotation up in our module, not in the user's.
    own = [
        one.replace(annotation=evaluate(one.annotation, task.function, one.annotation))
        for one in task.parameters.signature.parameters.values()
    ]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in ((CONNECTION, HTTPConnection), (_RESPONSE, Response))
    ]
    parameters = sorted(own + added, key=lambda parameter: parameter.kind)
    return inspect.Signature(parameters, return_annotation=Accepted)


def route_call(
    task: Definition, options: Options, args: Sequence[Any], kwargs: dict[str, Any]
) -> "Acceptance | None":
    """The response, if a router made this call. FastAPI's two extra arguments are taken out."""
    connection, prepared = kwargs.pop(CONNECTION, None), kwargs.pop(_RESPONSE, None)
    if connection is None:
        connection = args[0]
    scope = connection.scope
    if scope["type"] != "http" or inspection.task_behind(scope.get("endpoint")) is not task:
        return None
    if prepared is not None:
        refuse_credentials(task, scope["route"], connection, kwargs)
        return Acceptance(task, options, scope["route"], args, kwargs, prepared.raw_headers)
    if hasattr(scope.get("route"), "dependant"):  # FastAPI would have sent its two arguments.
        return None
    return Acceptance(task, options, None, args, kwargs, [])


class Acceptance(Response):
    """Makes the job when it is sent, which is the first chance to await the request's body."""

    def __init__(
        self,
        task: Definition,
        options: Options,
        route: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        headers: list[tuple[bytes, bytes]],
    ) -> None:
        self.status_code = 202
        self.background = None
        self.raw_headers = list(headers)
        self._task = task
        self._options = options
        self._route = inspection.prepare(task, route)
        self._args = args
        self._kwargs = kwargs
        self._dependencies = route.dependant.dependencies if route else ()

    def __await__(self) -> Generator[Any, None, Self]:
        """Whoever calls an `async def` endpoint awaits what it returns."""
        yield from ()
        return self

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        task, outbox = self._task, current_outbox.get()
        if not (outbox and isinstance(exchange := outbox.outermost, Exchange)):
            raise RuntimeError(
                f"The route {task.name} needs `app.add_middleware(BackgroundMiddleware)`."
            )
        args = [await self._lasting(value, exchange) for value in self._args]
        kwargs = {name: await self._lasting(one, exchange) for name, one in self._kwargs.items()}
        token = secrets.token_urlsafe(16)
        try:
            job = schedule(
                task, self._options, args, kwargs, {"route": self._route}, digest(token.encode())
            )
        except TypeError as error:
            cause = error.__context__
            if isinstance(cause, Unstorable) and self._is_from_client(cause.name):
                logger.warning("Answered a request with 422: %s", error)
                raise HTTPException(422, f"{cause.name} cannot be kept: {cause.reason}.") from None
            raise
        url = quote(f"{exchange.root_path.rstrip('/')}{exchange.prefix}/jobs/{job.id}/{token}")
        response = JSONResponse(
            {"id": job.id, "state": State.QUEUED, "status_url": url},
            self.status_code,
            {"Location": url},
            background=self.background,
        )
        own = {name for name, _ in response.raw_headers}
        response.raw_headers += [header for header in self.raw_headers if header[0] not in own]
        await response(scope, receive, send)

    def _is_from_client(self, name: str) -> bool:
        return name in self._kwargs and all(one.name != name for one in self._dependencies)

    async def _lasting(self, value: object, exchange: Exchange) -> object:
        if not isinstance(value, Request):
            return value
        max_size = exchange.engine.settings.max_payload
        try:
            return await RequestSnapshot.take(value, self._options.headers, max_size)
        except PayloadTooLarge as error:
            exchange.refusal = error
            raise
