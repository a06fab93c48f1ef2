"""The admin site's door: it checks access, routes, and turns errors into answers."""

from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from bgtasks.errors import Conflict, NotFound, PayloadTooLarge, StoreUnavailable
from bgtasks.operations import Operations
from bgtasks.supervisor import Supervisor
from bgtasks.web.admin import api, lobby, pages, render
from bgtasks.web.admin.access import Access
from bgtasks.web.admin.routing import Visit
from bgtasks.wording import clip

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    # Under `no-referrer`, browsers would hide the origin of our own forms.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_STATUSES: Mapping[type[Exception], int] = {
    ClientDisconnect: 400,
    NotFound: 404,
    Conflict: 409,
    PayloadTooLarge: 413,
    TypeError: 422,
    ValueError: 422,
}


async def respond(
    access: Access, supervisor: Supervisor, request: Request, base: str, path: str
) -> Response:
    visit = Visit(request, Operations(supervisor), access, base, "/" + path.strip("/"))
    is_page = visit.path.split("/")[1] not in ("api", "metrics")
    try:
        response = await _route(visit, is_page)
    except HTTPException as error:
        detail = clip(error.detail, 1000) if isinstance(error.detail, str) else error.detail
        if is_page:
            response = render.page(visit, "error", error.status_code, detail=detail)
        else:
            response = JSONResponse({"detail": detail}, error.status_code)
        response.headers.update(error.headers or {})
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


async def _route(visit: Visit, is_page: bool) -> Response:
    if lobby.routes.covers(visit.path):
        routes = lobby.routes
    elif await visit.access.admits(visit.request, visit.now):
        routes = pages.routes if is_page else api.routes
    elif not visit.access.has_token:
        raise HTTPException(403, "You are not allowed to see this.")
    elif is_page:
        return lobby.to_login(visit)
    else:
        hint = "Send the admin token, as `Authorization: Bearer <token>`."
        raise HTTPException(401, hint, {"WWW-Authenticate": "Bearer"})
    try:
        return await routes.answer(visit)
    except StoreUnavailable as error:
        raise HTTPException(503, str(error), {"Retry-After": "5"}) from None
    except tuple(_STATUSES) as error:
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        raise HTTPException(status, str(error)) from None
