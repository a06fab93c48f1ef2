"""The routes under the middleware's prefix."""

import hmac
import os
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from bgtasks.engine.calls import digest
from bgtasks.engine.infos import job_info
from bgtasks.errors import StoreUnavailable
from bgtasks.supervisor import Supervisor
from bgtasks.tasks import units

Authorize = Callable[[Request], bool | Awaitable[bool]]

_NO_STORE = {"Cache-Control": "no-store"}


class Site:
    def __init__(self, prefix: str, admin_token: str | None, authorize: Authorize | None) -> None:
        self._prefix = prefix
        if not isinstance(admin_token, str | None):
            raise TypeError(f"admin_token must be a string, not {type(admin_token).__name__}.")
        if not (authorize is None or callable(authorize)):
            raise TypeError("authorize must be a function that takes the request.")
        self._admin_token = (admin_token or os.environ.get("BGTASKS_ADMIN_TOKEN", "")).strip()
        self._authorize = authorize

    def check(self) -> None:
        if self._prefix == "/":
            raise ValueError("prefix needs a path of its own, such as '/bgtasks'.")

    def path_of(self, scope: Scope) -> str | None:
        """The request's path below the prefix, if it is there."""
        path: str = scope["path"]
        # Servers differ on whether `path` includes `root_path`.
        for base in (scope.get("root_path", "").rstrip("/") + self._prefix, self._prefix):
            if path == base or path.startswith(base + "/"):
                return path.removeprefix(base)
        return None

    async def serve(
        self, supervisor: Supervisor, path: str, scope: Scope, receive: Receive, send: Send
    ) -> None:
        request = Request(scope, receive)
        try:
            response = await self._respond(supervisor, path, request)
        except StoreUnavailable:
            response = JSONResponse(
                {"detail": "The store is unreachable."}, 503, {"Retry-After": "5"}
            )
        await response(scope, receive, send)

    async def _respond(self, supervisor: Supervisor, path: str, request: Request) -> Response:
        match request.method, path.strip("/").split("/"):
            case (("GET" | "HEAD"), ["health"]):
                health = await supervisor.health()
                return JSONResponse(health, 503 if health["status"] == "down" else 200, _NO_STORE)
            case (("GET" | "HEAD"), ["jobs", id, token]):
                return await _status(supervisor, id, token)
            case (("GET" | "HEAD"), ["jobs", _, *_]):
                return _not_found()  # A status URL without its token, which is no admin page.
        if not (self._admin_token or self._authorize):
            return _not_found()
        # Imported late, so that an app without the admin site never loads jinja2.
        from bgtasks.web.admin.access import Access
        from bgtasks.web.admin.app import respond

        base = quote(request.scope.get("root_path", "").rstrip("/") + self._prefix)
        access = Access(self._admin_token, self._authorize)
        return await respond(access, supervisor, request, base, path)


async def _status(supervisor: Supervisor, id: str, token: str) -> Response:
    engine = supervisor.engine
    row = (await engine.run(engine.store.get([id]))).get(id) if units.is_label(id) else None
    if not (
        row and row.token and hmac.compare_digest(row.token, digest(token.encode(errors="replace")))
    ):
        return _not_found()
    info = job_info(row._replace(payload="{}", failures=()))
    progress = info.progress and asdict(info.progress)
    status = {"id": id, "state": info.state, "progress": progress, "result": info.result}
    return JSONResponse(status, headers=_NO_STORE)


def _not_found() -> Response:
    return JSONResponse({"detail": "Not Found"}, 404)
