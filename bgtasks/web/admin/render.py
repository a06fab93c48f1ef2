"""Makes the dashboard's responses: pages from templates, redirects, and notices between them."""

import hashlib
import json
from functools import partial
from http import HTTPStatus
from importlib.resources import files
from typing import NamedTuple
from urllib.parse import quote, unquote, urlencode

import jinja2
from starlette.responses import HTMLResponse, RedirectResponse, Response

from bgtasks import wording
from bgtasks.web.admin.access import COOKIE
from bgtasks.web.admin.routing import Visit

_NOTICE = "bgtasks_notice"
_LONGEST_VALUE = 4000


class Asset(NamedTuple):
    content: bytes
    media_type: str
    version: str


def _asset(name: str, media_type: str) -> Asset:
    content = (files("bgtasks.web.admin") / "static" / name).read_bytes()
    return Asset(content, media_type, hashlib.sha256(content).hexdigest()[:12])


ASSETS = {
    name: _asset(name, media_type)
    for name, media_type in {
        "dashboard.css": "text/css",
        "dashboard.js": "text/javascript",
        "icon.svg": "image/svg+xml",
    }.items()
}


def _pretty(value: object) -> str:
    """Indented JSON, of which no more is made than is shown."""
    text = ""
    for piece in json.JSONEncoder(indent=2, ensure_ascii=False).iterencode(value):
        text += piece
        if len(text) > _LONGEST_VALUE:
            return f"{text[:_LONGEST_VALUE]}\n… cut short. The JSON link has all of it."
    return text


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("bgtasks.web.admin"),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    clip=wording.clip,
    counted=wording.counted,
    duration=wording.duration,
    number=wording.number,
    pretty=_pretty,
    progress=wording.progress,
    relative=wording.relative,
)


def page(visit: Visit, name: str, status: int = 200, **values: object) -> Response:
    cookies = visit.request.cookies
    html = _templates.get_template(f"{name}.html").render(
        values,
        url=partial(_url, visit.base),
        assets=ASSETS,
        here=here(visit),
        now=visit.now,
        notice=unquote(cookies.get(_NOTICE, "")),
        logged_in=COOKIE in cookies,
        status=HTTPStatus(status),
    )
    response = HTMLResponse(html, status)
    if _NOTICE in cookies:
        set_cookie(visit, response, _NOTICE, "", 0)
    return response


def redirect(visit: Visit, to: str | None, notice: str | None = None) -> Response:
    """To a path below the site. It may come from a form, so nothing else can be named."""
    response = RedirectResponse(f"{visit.base}/{(to or '').lstrip('/')}", 303)
    if notice:
        # In the URL, a link from anywhere could put words in the dashboard's mouth.
        set_cookie(visit, response, _NOTICE, quote(wording.clip(notice, 300), safe=""), 60)
    return response


def set_cookie(visit: Visit, response: Response, name: str, value: str, seconds: int) -> None:
    # Behind a proxy that ends TLS, only the browser's own header may show the scheme.
    origin = visit.request.headers.get("origin", "")
    secure = visit.request.scope.get("scheme") == "https" or origin.startswith("https:")
    response.set_cookie(name, value, seconds, path=visit.base, secure=secure, httponly=True)


def here(visit: Visit) -> str:
    """This page as a path below the site, to come back to."""
    query = str(visit.request.query_params)
    return quote(visit.path) + (query and f"?{query}")


def _url(base: str, path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return base + quote(path) + (given and f"?{given}")
