"""Each job says when it starts, waits for a file of its name, and says when it ends."""

import asyncio
import os
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import FastAPI

from bgtasks import BackgroundMiddleware, Supervisor, background


def say(line):
    os.write(1, f"<{line}>\n".encode())


@asynccontextmanager
async def lifespan(app):
    say("startup")
    yield
    say("shutdown")


supervisor = Supervisor(shutdown_timeout=20)
app = FastAPI(lifespan=lifespan)
app.add_middleware(BackgroundMiddleware, supervisor=supervisor)


@background
async def work(name: str, gate: str) -> None:
    say(f"started {name}")
    # The gate "drain" opens when the shutdown has begun.
    while not (
        Path(gate).exists() or (gate == "drain" and not supervisor.engine.dispatcher.serving)
    ):
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.05)
    say(f"finished {name}")


@app.post("/work")
async def start(name: str, gate: str = ".") -> str:
    return work(name, gate).id


@app.get("/workers")
async def workers() -> list[tuple[str, int]]:
    return [(one.id, one.pid) for one in (await supervisor.engine.store.census()).workers]
