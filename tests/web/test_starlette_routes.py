"""`@background` on a Starlette route, and the `Request` that its job gets."""

import functools
from uuid import UUID, uuid4

import pytest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse
from starlette.routing import Mount, Route

from bgtasks import background
from tests.web.harness import outcome, serving


@pytest.fixture
def post(install, supervisor):
    """Serve one endpoint, post to it, and return the job's status and its record."""

    async def post(endpoint, url="/in/", path="/", **request):
        app = Starlette(routes=[Mount("/in", routes=[Route(path, endpoint, methods=["POST"])])])
        async with serving(install(app), raise_app_exceptions=True) as client:
            status = await outcome(client, supervisor, await client.post(url, **request))
            return status["result"], await supervisor.job(status["id"]).info()

    return post


async def test_the_request_is_rebuilt(post):
    @background(headers=["X-Signature"])
    async def hook(request: Request):
        assert isinstance(request.path_params["id"], UUID)
        return JSONResponse(
            {
                "line": f"{request.method} {request.url}",
                "page": request.path_params["page"],
                "tags": request.query_params.getlist("tag"),
                "body": (await request.body()).hex(),
                "headers": [request.headers.get(name) for name in ("accept", "x-signature", "no")],
            }
        )

    url = f"/in/{uuid4()}/3?tag=a&tag=%C3%A9"
    headers = {"accept": "text/csv", "x-signature": "hunter2", "authorization": "Bearer hunter3"}
    result, info = await post(
        hook, url, "/{id:uuid}/{page:int}", content=b"\xff\0", headers=headers
    )
    assert result == {
        "line": f"POST http://test{url}",
        "page": 3,
        "tags": ["a", "é"],
        "body": "ff00",
        "headers": ["text/csv", "hunter2", None],
    }
    assert "hunter" not in repr(info.arguments)


@pytest.mark.parametrize(
    "read",
    [
        lambda request: request.headers["Cookie"],
        lambda request: request.headers.get("cookie"),
        lambda request: "cookie" in request.headers,
        lambda request: request.cookies,
    ],
)
async def test_reading_a_header_that_was_not_kept_raises(post, read):
    @background(attempts=1)
    async def hook(request):
        read(request)

    _, info = await post(hook, headers={"cookie": "a=1"})
    assert "headers=['cookie']" in info.error


async def test_a_def_endpoint_needs_no_annotation(post):
    @background
    def hello(incoming, /):
        return PlainTextResponse(incoming.query_params["name"])

    result, _ = await post(hello, "/in/?name=ann")
    assert result == "ann"


async def test_a_job_can_read_an_upload_and_a_retry_reads_it_again(post, ran):
    @background(backoff=0.001)
    async def upload(request: Request):
        async with request.form() as form:
            ran.append(await form["file"].read())
        if len(ran) == 1:
            raise OSError

    await post(upload, files={"file": b"\x89PNG"})
    assert ran == [b"\x89PNG"] * 2


async def test_decorators_may_pass_arguments_by_position(post):
    def with_user(function):
        @functools.wraps(function)
        async def wrapper(request):
            return await function(request, "ann")

        return wrapper

    def by_position(function):
        @functools.wraps(function)
        async def wrapper(*args):
            return await function(*args)

        return wrapper

    @with_user
    @background
    @by_position
    async def greet(request: Request, user: str):
        return [request.method, user]

    result, _ = await post(greet)
    assert result == ["POST", "ann"]


async def test_an_endpoint_without_the_request_stops_the_startup(post):
    @background
    async def hook(): ...

    with pytest.raises(TypeError, match="must take the request"):
        await post(hook)
