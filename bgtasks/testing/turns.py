"""One engine's turn to run what is due. All of this runs on that engine's loop."""

import asyncio
from typing import NamedTuple

from bgtasks.engine.engine import Engine
from bgtasks.engine.schedule import Schedule
from bgtasks.engine.scheduler import fires_here


class Turn(NamedTuple):
    ran_jobs: bool
    next_due: float | None
    """The next time at which a job or a schedule falls due."""


async def take_turn(engine: Engine, schedules_since: float | None, timeout: float | None) -> Turn:
    """Run jobs, and the jobs that they make, until none can start at the clock's present time."""
    claimed = engine.depth.claimed
    engine.refresh_wrappers()
    engine.scheduler.awake_since, engine.dispatcher.serving = schedules_since, True
    try:
        async with asyncio.timeout(timeout):
            while await _round(engine):
                pass
    except TimeoutError:
        running = sorted({attempt.task.name for attempt in engine.dispatcher.attempts.values()})
        raise TimeoutError(
            f"Jobs were still running after {timeout:g} s: {', '.join(running) or 'ever new ones'}."
            " The test's clock stands still meanwhile, so a job cannot wait for a delayed one. "
            "If they are only slow, use @pytest.mark.background_jobs(timeout=...)."
        ) from None
    finally:
        engine.scheduler.awake_since, engine.dispatcher.serving = None, False
    times = [engine.next_due, *([] if schedules_since is None else await _next_ticks(engine))]
    ahead = [time for time in times if time is not None and time > engine.clock.now()]
    return Turn(engine.depth.claimed > claimed, min(ahead, default=None))


async def _round(engine: Engine) -> bool:
    """Whether any job has started. If none has, all earlier outcomes have had their effect."""
    claimed = engine.depth.claimed
    await engine.dispatcher.idle.wait()
    await engine.writer.flush()
    await engine.scheduler.fire()
    await engine.writer.flush()
    return engine.depth.claimed > claimed


async def _next_ticks(engine: Engine) -> list[float]:
    schedules = map(Schedule.from_row, await engine.store.schedules())
    return [one.next_run for one in schedules if fires_here(one) and not one.paused]
