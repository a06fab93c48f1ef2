"""Read by type checkers, never run. They must reject each line marked `wrong`, and no other."""

from collections.abc import AsyncIterator, Iterator
from typing import assert_type

from bgtasks import Job, background, current_job, inject


def get_db() -> Iterator[bytes]:
    yield b""


async def get_client() -> AsyncIterator[float]:
    yield 0.0


@background
async def bare_async(n: int) -> str:
    return ""


@background
def bare_sync(n: int) -> str:
    return ""


@background(attempts=2, timeout="5m")
async def options_async(n: int, *, client: float = inject(get_client)) -> str:
    return ""


@background(queue="cpu")
def options_sync(n: int, *, db: bytes = inject(get_db)) -> str:
    return ""


async def flow(n: int) -> str:
    return ""


queue_flow = background(flow, priority=1)


async def right() -> None:
    assert_type(bare_async(1), Job[str])
    assert_type(await bare_sync(1), Job[str])
    assert_type(await bare_async(1).result(), str)
    assert_type(await bare_sync(1).result(), str)
    assert_type(await options_async(n=1).result(), str)
    assert_type(await options_sync.using(delay=1, after=bare_sync(1))(1).result(), str)
    assert_type(await queue_flow(1).result(), str)
    assert_type(await options_async.using(tag="a").now(1), str)
    assert_type(options_sync.now(1), str)
    assert_type(await current_job().step("name", flow, 1), str)


async def mistaken() -> None:
    bare_async("1")  # wrong
    bare_sync("1")  # wrong
    options_async("1")  # wrong
    options_sync()  # wrong
    queue_flow(m=1)  # wrong
    bare_async.using(delay=1)("1")  # wrong
    options_sync.using(delay=1)("1")  # wrong
    await bare_async.now("1")  # wrong
    options_sync.now(1, db="")  # wrong
    bare_async.using(dealy=1)  # wrong
    bare_async.using(priority="high")  # wrong
    background(attempts="3")  # wrong


def wrongly_injected(*, db: int = inject(get_db)) -> None: ...  # wrong
