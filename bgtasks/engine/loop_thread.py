"""Other event loops: one in a thread, for where no loop lasts, and a way to reach any."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


async def run_on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on a loop: this one, another thread's, or one that nobody runs now."""
    if loop is asyncio.get_running_loop():
        return await work
    if loop.is_running():
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
    return await asyncio.to_thread(loop.run_until_complete, work)


class LoopThread:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._ended = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="bgtasks-loop", daemon=True)
        self._thread.start()
        self.submit(asyncio.sleep(0)).result()  # From here on, the loop is seen to be running.

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    def end(self) -> None:
        self.loop.call_soon_threadsafe(self._ended.set)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._ended.wait())
