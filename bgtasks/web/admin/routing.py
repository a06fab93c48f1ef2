"""A request to the admin site: reading it within bounds, and finding what answers it."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from bgtasks.errors import PayloadTooLarge, did_you_mean
from bgtasks.operations import Operations
from bgtasks.web.admin.access import Access

FILTERS = ("state", "task", "queue", "tag")
ACTION = "(retry|cancel|delete)"

_LONGEST_FORM = 64 * 1024


@dataclass(frozen=True, slots=True)
class Visit:
    request: Request
    operations: Operations
    access: Access
    base: str
    """The site's path as the client sees it: `root_path` and the prefix, quoted."""
    path: str
    """The request's path below that, with a leading slash and no trailing one."""

    @property
    def now(self) -> float:
        return self.operations.supervisor.engine.clock.now()

    def query(self, *names: str) -> dict[str, Any]:
        """The query's values. A misspelt filter must not widen an action, so others are refused."""
        query = self.request.query_params
        for name in query:
            if name not in names:
                takes = f" This takes {', '.join(names)}." if names else ""
                raise ValueError(
                    f"There is no query parameter {name!r}.{did_you_mean(name, names) or takes}"
                )
            if len(query.getlist(name)) > 1:
                raise ValueError(f"The query has {name} more than once. Give it one value.")
        return dict(query)

    async def body(self, limit: int) -> bytes:
        refusal = PayloadTooLarge(f"The request's body is past the limit of {limit:,} bytes.")
        declared = self.request.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > limit:
            raise refusal
        body = bytearray()
        async for chunk in self.request.stream():
            body += chunk
            if len(body) > limit:
                raise refusal
        return bytes(body)

    async def form(self) -> QueryParams:
        text = (await self.body(_LONGEST_FORM)).decode(errors="replace")
        return QueryParams(parse_qsl(text))


Handler = Callable[..., Awaitable[Response]]


class Routes:
    """Handlers by method and pattern. Each gets the visit, then its pattern's groups."""

    def __init__(self) -> None:
        self._routes: list[tuple[str, re.Pattern[str], Handler]] = []

    def add(self, method: str, pattern: str) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self._routes.append((method, re.compile(pattern), handler))
            return handler

        return register

    def covers(self, path: str) -> bool:
        return any(pattern.fullmatch(path) for _, pattern, _ in self._routes)

    async def answer(self, visit: Visit) -> Response:
        wanted = "GET" if visit.request.method == "HEAD" else visit.request.method
        allowed = set()
        for method, pattern, handler in self._routes:
            if match := pattern.fullmatch(visit.path):
                if method == wanted:
                    return await handler(visit, *match.groups())
                allowed.add(method)
        if not allowed:
            raise HTTPException(404)
        methods = sorted(allowed)
        raise HTTPException(405, f"Use {' or '.join(methods)}.", {"Allow": ", ".join(methods)})
