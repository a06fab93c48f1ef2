import pytest
from fastapi import FastAPI

from bgtasks import BackgroundMiddleware, Supervisor, background


@pytest.fixture
def supervisor():
    return Supervisor("memory://")


@pytest.fixture
def app():
    return FastAPI()


@pytest.fixture(params=["added", "wrapped"])
def install(request, supervisor):
    """Gives an app the middleware, in each of the two ways, and returns what a server calls."""

    def install(app, **options):
        options = {"supervisor": supervisor, **options}
        if request.param == "wrapped":
            return BackgroundMiddleware(app, **options)
        app.add_middleware(BackgroundMiddleware, **options)
        return app

    return install


@pytest.fixture
def ran():
    return []


@pytest.fixture
def note(ran):
    @background(name="note")
    async def note(text: str = "job") -> str:
        ran.append(text)
        return text

    return note
