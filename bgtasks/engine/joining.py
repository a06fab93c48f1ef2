"""How a process becomes one of a store's workers, and hears from the store afterwards."""

import os
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from bgtasks.engine.log import logger
from bgtasks.engine.verdicts import SUSPECT_AFTER
from bgtasks.records import State
from bgtasks.stores.contract import Presence
from bgtasks.stores.rows import Worker

if TYPE_CHECKING:
    from bgtasks.engine.engine import Engine


async def join(engine: "Engine") -> Presence:
    """Join the store, and line up again what dead workers left behind."""
    store, clock, queues = engine.store, engine.clock, engine.settings.queues
    await engine.align_clock()
    worker = Worker(
        secrets.token_hex(8),
        socket.gethostname(),
        os.getpid(),
        clock.now(),
        engine.settings.run_jobs,
        None if queues is None else list(queues),
    )
    presence = await store.join(worker, _Listener(engine))
    try:
        replayed = await store.recover(clock.now(), SUSPECT_AFTER)
        counts = await engine.measure_depth()
    except BaseException:
        presence.end()
        raise
    logger.info(
        "Jobs are kept in %s. Replaying %d interrupted job(s); %d queued in all.",
        store.location,
        replayed,
        sum(count.jobs for count in counts if count.status.state is State.QUEUED),
    )
    return presence


class _Listener:
    def __init__(self, engine: "Engine") -> None:
        self._loop = engine.loop
        self._dispatcher = engine.dispatcher
        self.changed = engine.writer.wake

    def cut_off(self) -> None:
        logger.error("This process has lost its lease on the store, and stops its running jobs.")
        self._on_loop(self._dispatcher.cut_off)

    def reconnected(self) -> None:
        self._on_loop(self._dispatcher.reconnected)

    def _on_loop(self, callback: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback)
