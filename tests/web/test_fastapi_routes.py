"""`@background` on a FastAPI route."""

import asyncio
import functools
from datetime import date
from typing import Annotated

import pytest
from fastapi import APIRouter, Depends, FastAPI, Form, Header, HTTPException, Request, Response
from pydantic import BaseModel, Field, create_model

from bgtasks import Supervisor, background, current_job, inject
from tests.web.harness import client_of, outcome, serving, states


class Public(BaseModel):
    name: str = Field(serialization_alias="userName")
    nickname: str | None = None


class Private(Public):
    password: str


@pytest.mark.parametrize("kind", ["async def", "def"])
async def test_it_answers_202_and_then_runs_the_handler(app, install, supervisor, kind):
    def report(team: int, day: date, user: Public) -> dict[str, int]:
        return {user.name: team + day.day}

    async def async_report(team: int, day: "date", user: "Public") -> "dict[str, int]":
        return report(team, day, user)

    app.post("/teams/{team}")(background(report if kind == "def" else async_report))
    async with serving(install(app)) as client:
        accepted = await client.post("/teams/1?day=2030-01-02", json={"name": "ann"})
        status = await outcome(client, supervisor, accepted)
    id, url = status["id"], accepted.headers["location"]
    assert accepted.json() == {"id": id, "state": "queued", "status_url": url}
    assert status == {"id": id, "state": "succeeded", "progress": None, "result": {"ann": 3}}


async def test_auth_and_validation_come_first(app, install, supervisor):
    def user_id(key: Annotated[str, Header()] = "") -> int:
        if key != "right":
            raise HTTPException(401)
        return 7

    @app.post("/")
    @background
    async def report(month: int, user: Annotated[int, Depends(user_id)]):
        return user

    async with serving(install(app)) as client:
        assert (await client.post("/?month=1")).status_code == 401
        assert (await client.post("/?month=x", headers={"key": "right"})).status_code == 422
        assert await states(supervisor) == []
        app.dependency_overrides[user_id] = lambda: 8
        assert (await outcome(client, supervisor, await client.post("/?month=1")))["result"] == 8


async def test_dependencies_set_headers_but_not_ours(app, install):
    def decorate(response: Response):
        response.headers.update({"x-quota": "9", "location": "/elsewhere"})
        response.set_cookie("a", "1")
        response.set_cookie("b", "2")

    @app.post("/", dependencies=[Depends(decorate)], status_code=201)
    @background
    async def report(): ...

    async with serving(install(app)) as client:
        accepted = await client.post("/")
    assert (accepted.status_code, accepted.headers["x-quota"]) == (202, "9")
    assert dict(accepted.cookies) == {"a": "1", "b": "2"}
    assert accepted.headers["location"] == accepted.json()["status_url"]


async def test_the_status_url_needs_its_token_and_shows_no_secret(app, install, supervisor):
    @app.post("/")
    @background(attempts=1)
    async def report(secret: str):
        current_job().progress(1, 2, "half")
        raise ValueError(secret)

    async with serving(install(app)) as client:
        one, other = [await client.post("/?secret=hunter2") for _ in range(2)]
        assert await outcome(client, supervisor, one) == {
            "id": one.json()["id"],
            "state": "dead",
            "progress": {"done": 1, "total": 2, "message": "half"},
            "result": None,
        }
        base, _, token = one.headers["location"].rpartition("/")
        assert len(token) == 22
        for wrong in ("", "/", f"/{token[:-1]}", "/é", f"/{other.headers['location'][-22:]}"):
            assert (await client.get(base + wrong)).status_code == 404
        assert token not in repr(await supervisor.jobs())


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({}, {"userName": "ann", "nickname": None}),
        ({"response_model_exclude_none": True}, {"userName": "ann"}),
        ({"response_model_by_alias": False, "response_model_include": {"name"}}, {"name": "ann"}),
        ({"response_model": Private, "response_model_include": {"password"}}, {"password": "pw"}),
        ({"response_model": int}, None),
    ],
)
async def test_the_response_model_filters_the_result(app, install, supervisor, options, shown):
    @app.post("/", **options)
    @background
    async def whoami() -> Public:
        return Private(name="ann", password="pw")

    async with serving(install(app)) as client:
        status = await outcome(client, supervisor, await client.post("/"))
    assert (status["state"], status["result"]) == ("succeeded", shown)


async def test_routers_that_share_a_task_and_a_path_keep_their_models(app, install, supervisor):
    @background
    async def whoami():
        return {"name": "ann", "password": "pw"}

    for prefix, base in (("/public", Public), ("/admin", Private)):
        router, model = APIRouter(), create_model("User", __base__=base, __module__=prefix[1:])
        router.post("/me", response_model=model)(whoami)
        app.include_router(router, prefix=prefix)
    async with serving(install(app)) as client:
        await supervisor.pause()
        public, admin = await client.post("/public/me"), await client.post("/admin/me")
        await supervisor.resume()
        assert "password" not in (await outcome(client, supervisor, public))["result"]
        assert "password" in (await outcome(client, supervisor, admin))["result"]


async def test_a_request_parameter_sits_beside_a_body_or_a_form(app, install, supervisor):
    @app.post("/json")
    @background
    async def with_body(user: Public, request: Request):
        return [user.name, await request.json()]

    @app.post("/form")
    @background
    async def with_form(name: Annotated[str, Form()], request: Request):
        return [name, request.method]

    async with serving(install(app)) as client:
        accepted = await client.post("/json", json={"name": "ann"})
        assert (await outcome(client, supervisor, accepted))["result"] == ["ann", {"name": "ann"}]
        accepted = await client.post("/form", data={"name": "ann"})
        assert (await outcome(client, supervisor, accepted))["result"] == ["ann", "POST"]


async def test_it_works_between_other_decorators(app, install, supervisor, ran):
    def traced(label):
        def decorate(function):
            @functools.wraps(function)
            async def wrapper(*args, **kwargs):
                ran.append(label)
                return await function(*args, **kwargs)

            return wrapper

        return decorate

    @app.post("/")
    @traced("request")
    @background
    @traced("job")
    async def double(number: int, *, factor: int = inject(lambda: 2)):
        return number * factor

    async with serving(install(app)) as client:
        accepted = await client.post("/?number=4&factor=100")
        assert (await outcome(client, supervisor, accepted))["result"] == 8
    assert ran == ["request", "job"]


@pytest.mark.parametrize("middleware_on", ["parent", "child", "both"])
async def test_in_a_router_of_a_mounted_app(app, install, supervisor, middleware_on):
    child, router = FastAPI(), APIRouter(prefix="/inner")

    @router.post("/{number}")
    @background
    async def echo(number: int):
        return number

    child.include_router(router, prefix="/outer")
    app.mount("/child", child if middleware_on == "parent" else install(child))
    site = app if middleware_on == "child" else install(app)
    async with supervisor, serving(site) as client:
        accepted = await client.post("/child/outer/inner/5")
        assert (await outcome(client, supervisor, accepted))["result"] == 5
        schema = (await client.get("/child/openapi.json")).json()
    assert list(schema["paths"]["/outer/inner/{number}"]["post"]["responses"]) == ["202", "422"]


@pytest.mark.filterwarnings("ignore:The `root_path` parameter is deprecated")
@pytest.mark.parametrize("set_by", ["server", "app"])
async def test_the_status_url_follows_root_path_and_prefix(install, supervisor, set_by):
    app = FastAPI(root_path="/api" if set_by == "app" else "")

    @app.post("/report")
    @background
    async def report(): ...

    site = install(app, prefix="work/")
    async with serving(site, root_path="/api" if set_by == "server" else "") as client:
        accepted = await client.post("/api/report")
        assert accepted.headers["location"].startswith("/api/work/jobs/")
        assert (await outcome(client, supervisor, accepted))["state"] == "succeeded"


async def test_any_other_caller_gets_a_job(app, install, supervisor, ran):
    async def also_call():
        ran.append(type(double(2)).__name__)

    @app.post("/double", dependencies=[Depends(also_call)])
    @background
    async def double(number: int) -> int:
        return number * 2

    @app.post("/other")
    async def other():
        return await double(3).result()

    async with serving(install(app)) as client:
        assert await double(5).result() == 10
        assert (await client.post("/other")).json() == 6
        accepted = await client.post("/double?number=1")
        assert (await outcome(client, supervisor, accepted))["result"] == 2
        assert await states(supervisor) == ["succeeded"] * 4
    assert ran == ["Job"]
    assert await double.now(4) == 8


async def test_each_caller_of_a_unique_route_can_follow_the_one_job(app, install, url, ran):
    supervisor, finish = Supervisor(url), asyncio.Event()

    @app.post("/")
    @background(unique=True)
    async def report(month: int):
        await finish.wait()
        ran.append(month)
        return month

    async with serving(install(app, supervisor=supervisor)) as client:
        answers = [await client.post(f"/?month={month}") for month in (1, 1, 2)]
        await supervisor.engine.writer.flush()
        finish.set()
        results = [(await outcome(client, supervisor, one)).get("result") for one in answers]
    assert results == [1, 1, 2]
    assert sorted(ran) == [1, 2]


async def test_openapi_says_202_and_hides_our_parameters(app, install):
    @app.post("/", response_model=Public, responses={409: {"description": "Busy"}})
    @background
    async def report(month: int, *, db: object = inject(object)):
        """Build a report."""

    async with serving(install(app)) as client:
        operation = (await client.get("/openapi.json")).json()["paths"]["/"]["post"]
    assert operation["description"] == "Build a report."
    assert [parameter["name"] for parameter in operation["parameters"]] == ["month"]
    assert list(operation["responses"]) == ["202", "409", "422"]
    accepted = operation["responses"]["202"]
    assert "Location" in accepted["headers"]
    assert "status_url" in accepted["content"]["application/json"]["schema"]["properties"]


def test_a_schema_exported_before_startup_follows_status_code(app):
    @app.post("/", status_code=202)
    @background
    async def report() -> Public: ...

    [(status, response)] = app.openapi()["paths"]["/"]["post"]["responses"].items()
    assert status == "202"
    assert response["content"]["application/json"]["schema"]["$ref"].endswith("/Accepted")


async def test_without_the_middleware_the_error_says_to_add_it(app):
    @app.post("/")
    @background
    async def report(): ...

    async with client_of(app, raise_app_exceptions=True) as client:
        with pytest.raises(RuntimeError, match="add_middleware"):
            await client.post("/")
