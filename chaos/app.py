"""The app under attack. It writes what its jobs do to a pipe, which no kill can take back."""

import asyncio
import os
import time
import zlib
from contextlib import contextmanager

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import Response
from starlette.routing import Route

from bgtasks import BackgroundMiddleware, Supervisor, background, current_job
from bgtasks.web.exchange import Exchange

JOBS_PER_REQUEST = 4
LEDGER = int(os.environ.get("CHAOS_LEDGER", 1))


def note(event, key):
    crashes = current_job()._attempt.job.crashes
    os.write(LEDGER, f"{event} {key} {os.getpid()} {time.monotonic()} {crashes}\n".encode())


@contextmanager
def noted(key):
    """Yields how long this job works for."""
    note("start", key)
    try:
        yield zlib.crc32(key.encode()) % 40 / 1000
    except BaseException:
        note("stop", key)
        raise
    note("done", key)


@background
async def on_the_loop(key: str) -> None:
    with noted(key) as seconds:
        await asyncio.sleep(seconds)


@background
def in_a_thread(key: str) -> None:
    with noted(key) as seconds:
        time.sleep(seconds)


@background(concurrency=2, per="group")
async def limited(key: str, group: int) -> None:
    await on_the_loop.now(key)


@background(every=0.25)
async def tick() -> None:
    job = current_job()
    note("tick", f"{job.scheduled_at.timestamp()}/{job.id}")


async def work(request):
    key, fate = request.path_params["key"], request.path_params["fate"]
    on_the_loop(f"{key}/0")
    on_the_loop.using(unique=True, priority=1)(f"{key}/1")
    in_a_thread(f"{key}/2")
    limited(f"{key}/3", group=int(key) % 50)
    if fate == "raise":
        raise RuntimeError("This request fails on purpose.")
    return Response(status_code=400 if fate == "refuse" else 200)


if os.environ.get("CHAOS_SABOTAGE"):
    # The wrong order, to show that the ledger can tell: answer first, and store a moment later.
    async def answer_first(exchange, calls):
        asyncio.get_running_loop().call_later(0.2, exchange.engine.send, calls)

    assert hasattr(Exchange, "_before_success")
    Exchange._before_success = answer_first

app = Starlette(
    routes=[Route("/{fate}/{key}", work, methods=["POST"])],
    middleware=[Middleware(BackgroundMiddleware, supervisor=Supervisor(shutdown_timeout=0.01))],
)
