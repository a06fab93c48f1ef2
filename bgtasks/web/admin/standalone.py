"""The site with no app around it, for `bgtasks dashboard`."""

from urllib.parse import quote

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from bgtasks.supervisor import Supervisor
from bgtasks.web.middleware import BackgroundMiddleware

_PREFIX = "/bgtasks"


def standalone(supervisor: Supervisor, token: str) -> ASGIApp:
    """A supervisor that is open already is left open. `/#token=...` logs a browser in."""
    if not token.strip():
        raise ValueError("The dashboard needs a token that is not empty.")
    app = Starlette(routes=[Route("/", _to_site)])
    return BackgroundMiddleware(app, supervisor=supervisor, prefix=_PREFIX, admin_token=token)


async def _to_site(request: Request) -> Response:
    return RedirectResponse(f"{quote(request.scope.get('root_path', '').rstrip('/'))}{_PREFIX}/")
