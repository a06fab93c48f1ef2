"""What a background route cannot do is refused as early as possible, with the fix."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

import pytest
from fastapi import BackgroundTasks, Depends, Response, UploadFile
from fastapi.security import (
    APIKeyHeader,
    HTTPAuthorizationCredentials,
    HTTPBearer,
    OAuth2PasswordBearer,
)
from sqlalchemy.orm import Session

from bgtasks import Job, background
from tests.web.harness import outcome, serving, states

oauth = OAuth2PasswordBearer("token")


def get_db() -> Iterator[Session]:
    yield Session()


def untyped_db():
    yield Session()


def hand_on(token: Annotated[str, Depends(oauth)]):
    return token


async def start(site):
    async with serving(site):
        pass


@pytest.mark.parametrize(
    ("annotation", "fix"),
    [
        (Annotated[Session, Depends(untyped_db)], "inject"),
        (UploadFile, "path"),
        (list[UploadFile] | None, "path"),
        (Annotated[str, Depends(oauth)], "dependencies="),
        (Annotated[str, Depends(APIKeyHeader(name="key"))], "dependencies="),
        (Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())], "dependencies="),
        (Response, "in a dependency"),
        (BackgroundTasks, "a job already"),
    ],
)
async def test_a_parameter_that_cannot_last_stops_the_startup(app, install, annotation, fix):
    @app.post("/")
    @background
    async def report(thing: annotation): ...

    with pytest.raises(TypeError, match=f"report.*'thing'.*{fix}"):
        await start(install(app))


async def test_a_dependencys_return_type_stands_in_for_an_annotation(app, install):
    @app.post("/")
    @background
    async def report(db=Depends(get_db)): ...

    with pytest.raises(TypeError, match=r"'db'.*inject"):
        await start(install(app))


@pytest.mark.parametrize(("provider", "fix"), [(untyped_db, "inject"), (hand_on, "dependencies=")])
async def test_what_no_type_shows_is_refused_at_the_request(
    app, install, supervisor, provider, fix
):
    @app.post("/")
    @background
    async def report(thing=Depends(provider)): ...

    async with serving(install(app), raise_app_exceptions=True) as client:
        with pytest.raises(TypeError, match=f"'thing'.*{fix}"):
            await client.post("/", headers={"authorization": "Bearer " + "t" * 32})
        assert await states(supervisor) == []


async def test_a_scheme_in_dependencies_guards_the_route(app, install, supervisor):
    @app.post("/", dependencies=[Depends(oauth)])
    @background
    async def report(kind: Literal["a", "b"] = "a", page: int | None = None):
        return [kind, page]

    async with serving(install(app)) as client:
        assert (await client.post("/")).status_code == 401
        accepted = await client.post("/", headers={"authorization": "Bearer hunter2"})
        assert (await outcome(client, supervisor, accepted))["result"] == ["a", None]
        assert "hunter2" not in repr(await supervisor.jobs())


async def test_background_above_the_route_decorator_stops_the_startup(app, install):
    @background
    @app.post("/")
    async def report(): ...

    with pytest.raises(TypeError, match="above the route decorator"):
        await start(install(app))


async def test_a_task_made_from_a_handler_leaves_its_route_alone(app, install):
    @app.post("/")
    async def report():
        return "inline"

    queue_report = background(report)
    async with serving(install(app)) as client:
        assert (await client.post("/")).json() == "inline"
        assert await queue_report().result() == "inline"


@pytest.mark.parametrize("model", [None, Any, Job, Job[str]])
async def test_a_returned_job_is_sent_as_its_id(app, install, supervisor, note, model):
    @app.post("/", response_model=model)
    async def signup():
        return note("welcome")

    async with serving(install(app), raise_app_exceptions=True) as client:
        body = (await client.post("/")).json()
        assert list(body) == ["id"]
        assert await supervisor.job(body["id"]).result() == "welcome"


async def test_jobs_may_be_part_of_a_response(app, install, supervisor, note):
    @app.post("/")
    def signup() -> dict:
        return {"jobs": [note()]}

    async with serving(install(app), raise_app_exceptions=True) as client:
        body = (await client.post("/")).json()
        assert body == {"jobs": [{"id": job.id} for job in await supervisor.jobs()]}


@pytest.mark.parametrize(("annotation", "fix"), [(Job, r"job\.id"), (Any, "an id")])
async def test_a_job_is_no_argument(supervisor, note, annotation, fix):
    @background
    async def follow(job: annotation): ...

    async with supervisor:
        with pytest.raises(TypeError, match=fix):
            follow(note())
