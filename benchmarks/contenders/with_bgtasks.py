"""Every setting at its default."""

from contextlib import asynccontextmanager

from benchmarks.contenders import Producer
from bgtasks import Supervisor, background, batch


@asynccontextmanager
async def open(url, ran, *, work):
    @background(name="noop")
    async def noop(number: int, text: str) -> None:
        ran()

    async def bulk(count):
        async with batch():
            for number in range(count):
                noop(number, "text")

    async with Supervisor(url, run_jobs=work):
        yield Producer(lambda number: noop(number, "text"), bulk)
