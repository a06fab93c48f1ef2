"""A server with little memory to spare refuses what is too large or too deep, and goes on."""

import sys

import pytest

from tests.support.processes import Processes, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the cap.")

SPARE = 96 * 2**20
APP = """
import resource

import psutil
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from bgtasks import BackgroundMiddleware, PayloadTooLarge, background

app = FastAPI()
app.add_middleware(BackgroundMiddleware, admin_token="a-token-for-this-test-only")


class Note(BaseModel):
    content: list


def wrapped(times, width):
    value = [0]
    for _ in range(times):
        value = [value] * width
    return value


ARGUMENTS = {
    "long": lambda: ["x" * 2**20] * 2**12,
    "shared": lambda: wrapped(60, 20),
    "rows": lambda: [{"text": text} for text in ["x" * 2**20] * 2**12],
    "deep": lambda: wrapped(50_000, 1),
}


@background(name="keep")
async def keep(value):
    return value


@app.post("/cap")
async def cap(spare: int):
    limit = psutil.Process().memory_info().data + spare
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    try:
        bytes(2 * spare)
    except MemoryError:
        return "enforced"


@app.post("/call/{name}")
async def call(name: str):
    try:
        keep(ARGUMENTS[name]())
    except (PayloadTooLarge, TypeError) as error:
        return JSONResponse([type(error).__name__, str(error)])


@app.post("/raw")
@background
async def raw(request: Request):
    return len(await request.body())


@app.post("/typed")
@background
async def typed(note: Note):
    return note.content
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capped")
    with Processes(folder, {"BGTASKS_URL": f"sqlite:///{folder / 'jobs.db'}"}) as processes:
        processes.write("main.py", APP)
        server = processes.serve("main:app")
        server.client.headers["Authorization"] = "Bearer a-token-for-this-test-only"
        server.client.headers["Content-Type"] = "application/json"
        assert_runs_jobs(server)
        assert server.client.post("/cap", params={"spare": SPARE}).json() == "enforced"
        yield server


def assert_runs_jobs(server):
    url = server.client.post("/typed", json={"content": [1]}).headers["Location"]
    wait_until(lambda: server.client.get(url).json().get("result") == [1])
    assert "MemoryError" not in server.output


def nested(key, depth):
    return f'{{"{key}": {"[" * depth}{"]" * depth}}}'


@pytest.mark.parametrize(
    ("name", "error", "cause"),
    [
        ("long", "PayloadTooLarge", "max_payload"),
        ("shared", "PayloadTooLarge", "max_payload"),
        ("rows", "PayloadTooLarge", "max_payload"),
        ("deep", "TypeError", "nested more than 100 deep"),
    ],
)
def test_an_argument_is_refused(server, name, error, cause):
    kind, message = server.client.post(f"/call/{name}").json()
    assert kind == error and cause in message
    assert_runs_jobs(server)


@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize("path", ["/raw", "/bgtasks/api/tasks/keep"])
def test_a_body_larger_than_the_spare_memory_is_refused(server, path, declared):
    chunks = [b" " * (SPARE // 100)] * 150
    headers = {"Content-Length": str(sum(map(len, chunks)))} if declared else {}
    assert server.client.post(path, content=iter(chunks), headers=headers).status_code == 413
    assert_runs_jobs(server)


def test_a_parsed_body_past_max_payload_is_refused(server):
    assert server.client.post("/typed", json={"content": ["x" * 2**23]}).status_code == 413
    assert_runs_jobs(server)


@pytest.mark.parametrize(
    ("path", "key", "depth", "status"),
    [
        ("/typed", "content", 150, 422),
        ("/typed", "content", 1_000_000, 400),
        ("/bgtasks/api/tasks/keep", "value", 150, 422),
        ("/bgtasks/api/tasks/keep", "value", 1_000_000, 422),
    ],
)
def test_a_deeply_nested_body_is_refused(server, path, key, depth, status):
    assert server.client.post(path, content=nested(key, depth)).status_code == status
    assert_runs_jobs(server)
