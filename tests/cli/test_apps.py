"""`--app` finds the supervisor, and a worker starts it, however the middleware was attached."""

import pytest

PREAMBLE = """
from starlette.applications import Starlette
from starlette.middleware.gzip import GZipMiddleware
from starlette.routing import Mount
from bgtasks import BackgroundMiddleware, Supervisor, background

supervisor = Supervisor("sqlite:///own.db")
wrapped = BackgroundMiddleware(Starlette(), supervisor=supervisor)

@background
async def task(): ...
"""
SHAPES = {
    "supervisor": "app = supervisor",
    "wrapped": "app = wrapped",
    "added": """
app = Starlette()
app.add_middleware(BackgroundMiddleware, supervisor=supervisor)
app.add_middleware(GZipMiddleware)
app = GZipMiddleware(app)""",
    "mounted": "app = Starlette(routes=[Mount('/shop', wrapped)])",
    "factory": "def app(): return wrapped",
    "function": "async def app(scope, receive, send): await wrapped(scope, receive, send)",
    "no lifespan": """
class Router:
    def __init__(self, **apps): self._apps = apps
    async def __call__(self, scope, receive, send): await self._apps[scope["type"]](scope)
app = Router(http=wrapped)""",
    "litestar": """
from litestar import Litestar
app = GZipMiddleware(BackgroundMiddleware(Litestar(logging_config=None), supervisor=supervisor))""",
    "quart": """
from quart import Quart
app = Quart(__name__)
app.asgi_app = BackgroundMiddleware(app.asgi_app, supervisor=supervisor)""",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_app(bgtasks, folder, shape):
    (folder / "main.py").write_text(PREAMBLE + SHAPES[shape])
    work = ("worker", "--app", "main:app", "--burst")
    assert bgtasks(*work).code == 0
    id = bgtasks("enqueue", "--app", "main:app", "task").out.strip()
    assert bgtasks(*work).code == 0
    assert bgtasks("show", id, "--url", "sqlite:///own.db", "--json").json["state"] == "succeeded"


def test_a_middleware_with_no_supervisor_of_its_own(bgtasks, folder):
    source = "app = Starlette()\napp.add_middleware(BackgroundMiddleware)"
    (folder / "main.py").write_text(PREAMBLE + source)
    assert bgtasks("worker", "--app", "main", "--url", "sqlite:///other.db", "--burst").code == 0
    assert [path.name for path in folder.glob("*.db")] == ["other.db"]


@pytest.mark.parametrize("reference", ["main", "main.py", "./main.py:app", " main : supervisor "])
def test_other_spellings(bgtasks, store, reference):
    assert bgtasks("status", "--app", reference, "--json").json["status"] == "ok"


@pytest.mark.parametrize(
    ("source", "reference", "cause"),
    [
        ("", "mian:app", "There is no module 'mian'"),
        ("", ":app", "such as main:app"),
        ("api = 1", "main:app", "main has no 'app'. Did you mean 'api'?"),
        ("\nimport absent", "main:app", "No module named 'absent' (main.py, line 2)"),
        ("def app(): 1 / 0", "main:app()", "Calling app() failed. ZeroDivisionError"),
        ("import fastapi; app = fastapi.FastAPI()", "main:app", "no BackgroundMiddleware"),
    ],
)
def test_a_wrong_app_is_explained(bgtasks, folder, source, reference, cause):
    (folder / "main.py").write_text(source)
    result = bgtasks("status", "--app", reference)
    assert result.code == 1
    assert cause in result.err
