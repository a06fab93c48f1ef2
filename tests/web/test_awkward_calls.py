"""Calls that cannot work say why, to whoever can mend them."""

from contextlib import asynccontextmanager, suppress

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from pydantic import BaseModel

from bgtasks import BackgroundMiddleware, Supervisor, background


class Note(BaseModel):
    content: list


@pytest.mark.parametrize("content", ["[" * 150 + "]" * 150, '["\\ud800"]'])
def test_a_valid_body_that_cannot_be_stored_gets_422(content):
    app = FastAPI()
    app.add_middleware(BackgroundMiddleware, supervisor=Supervisor("memory://"))

    @app.post("/notes")
    @background
    async def keep(note: Note) -> None: ...

    with TestClient(app) as client:
        headers = {"Content-Type": "application/json"}
        response = client.post("/notes", content=f'{{"content": {content}}}', headers=headers)
        assert response.status_code == 422
        assert response.json()["detail"].startswith("note cannot be kept")
        assert client.get("/bgtasks/health").json()["queues"] == {}


def test_waiting_for_a_job_during_startup_warns(caplog):
    @background
    async def warm_up() -> None: ...

    @asynccontextmanager
    async def lifespan(app):
        with suppress(TimeoutError):
            await warm_up().result(timeout=0)
        yield

    app = BackgroundMiddleware(FastAPI(lifespan=lifespan), supervisor=Supervisor("memory://"))
    with TestClient(app):
        assert "during the app's startup" in caplog.text
