"""How a process stops: running jobs get time to finish, and the rest go back to the store."""

from contextlib import suppress
from typing import TYPE_CHECKING

import anyio

from bgtasks.engine import housekeeping, verdicts
from bgtasks.engine.attempt import Attempt
from bgtasks.engine.log import logger
from bgtasks.engine.verdicts import Stop
from bgtasks.errors import StoreUnavailable
from bgtasks.stores.rows import Outcome

if TYPE_CHECKING:
    from bgtasks.engine.engine import Engine

_TIME_TO_UNWIND = 0.4


async def drain(engine: "Engine", timeout: float) -> None:
    dispatcher = engine.dispatcher
    was_serving, dispatcher.serving = dispatcher.serving, False
    engine.scheduler.awake_since = None
    if was_serving:
        await _wait_until_idle(engine, timeout)
    if not (running := [one for one in dispatcher.attempts.values() if not one.abandoned]):
        return
    logger.warning("Shutting down, and interrupting %s.", _names(running))
    dispatcher.stop_all(Stop.SHUTDOWN)
    await _wait_until_idle(engine, _TIME_TO_UNWIND)
    if stuck := list(dispatcher.attempts.values()):
        logger.warning("Not waiting any longer for %s.", _names(stuck))
    for attempt in stuck:
        # A job whose thread still runs stays ours, so that no replay overlaps it.
        keep = attempt.threads > 0
        attempt.abandon()
        verdict = verdicts.interrupted(attempt, attempt.stopped or Stop.SHUTDOWN)
        if not isinstance(verdict, Outcome):
            with anyio.move_on_after(_TIME_TO_UNWIND):
                dispatcher.finished(attempt, await verdicts.failed(attempt, verdict))
        elif not keep:
            dispatcher.finished(attempt, verdict)


async def flush_and_leave(engine: "Engine") -> None:
    """Store all that is left. Raises `StoreUnavailable` if any job could not be stored."""
    writer, fault = engine.writer, None
    await drain(engine, 0)
    engine.stop_accepting()
    async with anyio.create_task_group() as group:
        group.start_soon(writer.run)
        try:
            await writer.flush()
        except StoreUnavailable as error:
            fault = error
        group.cancel_scope.cancel()
    if fault is None:
        await housekeeping.survive(engine.tallies.flush)
        lingering = bool(engine.dispatcher.attempts)
        with suppress(StoreUnavailable):  # Recovery will do it.
            await engine.store.leave(engine.clock.now(), lingering=lingering)
    elif unsent := writer.unsent:
        tasks = ", ".join(sorted({job.task for job in unsent}))
        loss = StoreUnavailable(f"Closed with {len(unsent)} job(s) of {tasks} not stored. {fault}")
        writer.give_up(loss)
        logger.error("%s", loss)
        raise loss


async def _wait_until_idle(engine: "Engine", timeout: float) -> None:
    with anyio.move_on_after(timeout):
        await engine.dispatcher.idle.wait()


def _names(attempts: list[Attempt]) -> str:
    return ", ".join(f"job {attempt.job.id} of {attempt.task.name}" for attempt in attempts)
