"""What can be reached before logging in: the login itself, and the files that pages need."""

from urllib.parse import urlencode

from starlette.exceptions import HTTPException
from starlette.responses import Response

from bgtasks.web.admin import render
from bgtasks.web.admin.access import COOKIE, LOGIN_LASTS, refuse_cross_site
from bgtasks.web.admin.routing import Routes, Visit

routes = Routes()


def to_login(visit: Visit) -> Response:
    back = render.here(visit) if visit.request.method == "GET" else "/"
    return render.redirect(
        visit, "/login" if back == "/" else f"/login?{urlencode({'back': back})}"
    )


@routes.add("GET", "/static/([^/]+)")
async def static(visit: Visit, name: str) -> Response:
    if not (asset := render.ASSETS.get(name)):
        raise HTTPException(404)
    # Pages link to it by the hash of its content.
    headers = {"Cache-Control": "max-age=31536000, immutable"}
    return Response(asset.content, headers=headers, media_type=asset.media_type)


@routes.add("GET", "/login")
async def login_form(visit: Visit) -> Response:
    if not visit.access.has_token:
        return render.redirect(visit, "/")
    return render.page(visit, "login", back=visit.request.query_params.get("back"), wrong=False)


@routes.add("POST", "/login")
async def log_in(visit: Visit) -> Response:
    refuse_cross_site(visit.request)
    form = await visit.form()
    if not visit.access.is_token(form.get("token", "").encode()):
        return render.page(visit, "login", 403, back=form.get("back"), wrong=True)
    response = render.redirect(visit, form.get("back"))
    render.set_cookie(visit, response, COOKIE, visit.access.new_login(visit.now), LOGIN_LASTS)
    return response


@routes.add("POST", "/logout")
async def log_out(visit: Visit) -> Response:
    refuse_cross_site(visit.request)
    response = render.redirect(visit, "/login")
    render.set_cookie(visit, response, COOKIE, "", 0)
    return response
