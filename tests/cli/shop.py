"""The app that the commands are tried on. Tests copy it into their folder as main.py."""

import asyncio
import os
import time
from contextlib import asynccontextmanager, suppress
from datetime import date
from pathlib import Path
from typing import Literal

from fastapi import FastAPI
from pydantic import SecretStr

from bgtasks import Abort, BackgroundMiddleware, Supervisor, background, current_job

print("The shop is imported.")


@asynccontextmanager
async def lifespan(app):
    if os.environ.get("STARTUP") == "fails":
        raise ConnectionError("No database at postgresql://shop:hunter2@db/shop")
    if os.environ.get("STARTUP") == "hangs":
        print("Startup hangs.")
        await asyncio.Event().wait()
    yield {"greeting": "Hello"}
    print("The shop has shut down.")


supervisor = Supervisor(run_jobs=False, shutdown_timeout=float(os.environ.get("GRACE", 60)))
app = FastAPI(lifespan=lifespan)
app.add_middleware(BackgroundMiddleware, supervisor=supervisor)


@background
async def greet(name: str) -> str:
    current_job().progress(1, 2, "[/red]")
    assert current_job().app is app
    return f"{current_job().state.greeting}, {name}"


@background(queue="mail")
async def mail() -> None: ...


@background
async def fail(reason: str = "no luck") -> None:
    raise Abort(reason)


@background(cron="0 0 1 1 *")
async def yearly() -> None: ...


@background
async def typed(
    text: str = "",
    maybe: str | None = None,
    count: int | None = 0,
    flag: bool = False,
    day: date | None = None,
    size: Literal[1, 2] = 1,
    ids: list[int] | None = None,
    one_or_many: str | list[str] = "",
    secret: SecretStr | None = None,
    untyped=None,
    **rest: str,
) -> None: ...


@background
async def gated() -> None:
    print("The gated job runs.")
    while not Path("gate").exists():
        await asyncio.sleep(0.01)


@background
async def stubborn() -> None:
    print("The stubborn job runs.")
    while True:
        with suppress(asyncio.CancelledError):
            await asyncio.to_thread(time.sleep, 600)
