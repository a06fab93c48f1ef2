import subprocess
import sys

import pytest
from starlette.exceptions import HTTPException
from starlette.responses import Response

from bgtasks import Supervisor
from bgtasks.testing import ManualClock
from bgtasks.web.admin.access import COOKIE, LOGIN_LASTS
from bgtasks.web.admin.standalone import standalone
from tests.admin.site import TOKEN, client_of, fails_once, site

GUARDED = ["/", "/jobs", "/job/1", "/workers", "/schedules", "/api/jobs", "/metrics", "/nothing"]
FROM_ELSEWHERE = [
    {"Sec-Fetch-Site": "cross-site", "Origin": "http://other.test"},
    {"Sec-Fetch-Site": "same-site", "Origin": "http://blog.app.test"},
    {"Origin": "http://app.test:8080"},
    {"Origin": "null"},
    {"Origin": "http://["},
]


async def logged_in(app, **options):
    browser = client_of(app, token=None, **options)
    await browser.post("/login", data={"token": f" {TOKEN}\n"})
    return browser


@pytest.mark.parametrize("token", [None, "", "  "])
async def test_it_is_closed_by_default(supervisor, token):
    client = client_of(site(supervisor, token))
    for path in [*GUARDED, "/login", "/static/dashboard.js"]:
        assert (await client.get(path)).status_code == 404
    assert (await client.get("/health")).status_code == 200


def test_a_closed_site_imports_none_of_it():
    program = """
import sys
from starlette.applications import Starlette
from starlette.testclient import TestClient
from bgtasks import BackgroundMiddleware, Supervisor
before = set(sys.modules) & {"jinja2"}  # The test client may bring it.
with TestClient(BackgroundMiddleware(Starlette(), supervisor=Supervisor("memory://"))) as client:
    client.get("/bgtasks/")
print({"bgtasks.web.admin", "jinja2", "prometheus_client"} & set(sys.modules) - before)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize("token", [None, "wrong", TOKEN[:-1], TOKEN.upper()])
async def test_only_the_token_opens_it(supervisor, token):
    client = client_of(site(supervisor), token)
    for path in GUARDED:
        response = await client.get(path)
        if path in ("/api/jobs", "/metrics"):
            assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
        else:
            assert response.headers["location"].startswith("/bgtasks/login")
    assert (await client.post("/login", data={"token": token or ""})).status_code == 403
    assert not client.cookies


async def test_the_token_may_come_from_the_environment(supervisor, monkeypatch):
    monkeypatch.setenv("BGTASKS_ADMIN_TOKEN", "sésame\n")
    client = client_of(site(supervisor, None), token=None)
    headers = {"Authorization": "bearer  sésame".encode()}
    assert (await client.get("/api/jobs", headers=headers)).status_code == 200


async def test_the_login_cookie_is_guarded_and_is_not_the_token(supervisor):
    browser = client_of(site(supervisor), None, "https://app.test/bgtasks")
    cookie = (await browser.post("/login", data={"token": TOKEN})).headers["set-cookie"]

    assert {"HttpOnly", "Secure", "SameSite=lax", "Path=/bgtasks"} <= set(cookie.split("; "))
    assert "horse" not in cookie


async def test_a_login_ends_with_time_a_new_token_or_logging_out():
    clock = ManualClock()
    async with Supervisor("memory://", clock=clock) as supervisor:
        browser = await logged_in(site(supervisor))
        cookie = browser.cookies[COOKIE]

        async def opens(cookie, token=TOKEN):
            client = client_of(site(supervisor, token), token=None)
            return (await client.get("/", headers={"Cookie": f"{COOKIE}={cookie}"})).is_success

        assert await opens(cookie)
        assert not await opens(cookie, "a new token")
        assert not await opens("9" + cookie)
        assert not await opens("9" * 5000)
        clock.advance(LOGIN_LASTS)
        assert not await opens(cookie)
        await browser.post("/logout")
        assert not browser.cookies


@pytest.mark.parametrize(
    "back", ["//other.test", "https://other.test", "\\other.test", "/\r\nA: b"]
)
async def test_a_login_leads_only_into_the_site(supervisor, back):
    browser = client_of(site(supervisor), token=None)
    response = await browser.post("/login", data={"token": TOKEN, "back": back})
    assert response.headers["location"].startswith("/bgtasks/")
    assert "\n" not in response.headers["location"]


@pytest.mark.parametrize("by", ["login", "the app's cookie"])
async def test_another_site_cannot_use_a_cookie(supervisor, by):
    if by == "login":
        browser = await logged_in(site(supervisor))
    else:
        app = site(supervisor, None, authorize=lambda request: "staff" in request.cookies)
        browser = client_of(app, token=None)
        browser.cookies["staff"] = "yes"

    for headers in FROM_ELSEWHERE:
        for path in ("/queues/pause", "/api/queues/mail/pause", "/login", "/logout"):
            form = {"queue": "mail", "token": TOKEN}
            assert (await browser.post(path, data=form, headers=headers)).status_code == 403
        assert (await browser.get("/api/jobs", headers=headers)).status_code == 403
    assert (await supervisor.health())["queues"] == {}

    assert (await browser.get("/", headers={"Sec-Fetch-Site": "cross-site"})).is_success
    behind_proxy = {"Sec-Fetch-Site": "same-origin", "Origin": "https://public.test"}
    for own in ({"Origin": "http://app.test"}, behind_proxy):
        assert (await browser.post("/api/queues/mail/pause", headers=own)).is_success


async def test_authorize_may_be_async_and_may_raise(supervisor):
    async def authorize(request):
        if "user" not in request.headers:
            raise HTTPException(303, headers={"Location": "/signin"})
        return request.headers["user"] == "ann"

    client = client_of(site(supervisor, None, authorize=authorize), token=None)

    assert (await client.get("/")).headers["location"] == "/signin"
    assert (await client.get("/", headers={"User": "ann"})).status_code == 200
    bob = {"User": "bob", "Authorization": "Bearer "}
    assert (await client.get("/", headers=bob)).status_code == 403
    assert (await client.post("/login", data={"token": ""})).status_code == 403


async def test_a_truthy_refusal_admits_nobody(supervisor):
    client = client_of(site(supervisor, None, authorize=lambda _: Response(status_code=403)))
    with pytest.raises(TypeError, match="True or False, not Response"):
        await client.get("/api/jobs")


async def test_standalone_leads_to_the_site(supervisor):
    client = client_of(standalone(supervisor, TOKEN), base_url="http://app.test")
    assert "<h1>Overview</h1>" in (await client.get("/", follow_redirects=True)).text
    with pytest.raises(ValueError, match="token"):
        standalone(supervisor, " ")


async def test_a_status_url_without_its_token_is_missing_even_beside_the_dashboard(supervisor):
    job = await fails_once()("a")
    client = client_of(site(supervisor), token=None)
    for path in (f"/jobs/{job.id}", f"/jobs/{job.id}/guess", f"/jobs/{job.id}/a/b"):
        assert (await client.get(path)).status_code == 404
