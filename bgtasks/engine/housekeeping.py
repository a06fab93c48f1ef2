"""The chores: recovering dead workers' jobs, following the store's clock, and retention."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING

from bgtasks.engine.log import logger
from bgtasks.engine.settings import Settings
from bgtasks.engine.verdicts import SUSPECT_AFTER
from bgtasks.errors import StoreUnavailable
from bgtasks.stores.rows import Count, Retention, Status
from bgtasks.tasks.definition import registry

if TYPE_CHECKING:
    from bgtasks.engine.engine import Engine

INTERVAL = 0.5

_PRUNE_BATCH = 1000


async def repeat(chore: Callable[[], Awaitable[object]], interval: float) -> None:
    while True:
        await asyncio.sleep(interval)
        await survive(chore)


async def survive(chore: Callable[[], Awaitable[object]]) -> None:
    """A chore that fails is simply due again. The writer reports an outage, once."""
    try:
        await chore()
    except StoreUnavailable:
        pass
    except Exception:
        logger.exception("A background chore failed, and will be tried again.")


async def recover(engine: "Engine") -> None:
    # The commit finds whatever a lost wake-up would have announced.
    engine.writer.wake()
    engine.refresh_wrappers()
    if jobs := await engine.store.recover(engine.clock.now(), SUSPECT_AFTER):
        logger.warning("Replaying %d job(s) of a process that has gone.", jobs)
        engine.writer.wake()


async def resynchronise(engine: "Engine") -> None:
    """Mend what a server that restarted, perhaps without its latest data, has forgotten."""
    engine.writer.must_reconcile = True
    await engine.align_clock()
    await engine.dispatcher.declare(replace=False)
    engine.scheduler.check_declared()


async def clear_gridlock(engine: "Engine") -> None:
    await engine.gridlock.clear()


async def restore_collector(engine: "Engine") -> None:
    engine.collector.restore()


async def sweep(engine: "Engine") -> None:
    """With no finished job to prune, spent rate buckets and empty counts must still go."""
    if engine.dispatcher.serving:
        await engine.store.prune([], engine.clock.now(), _PRUNE_BATCH)


async def take_stock(engine: "Engine") -> None:
    # A full store may refuse the tallies, and needs pruning all the more.
    await survive(engine.tallies.flush)
    counts = await engine.measure_depth()
    # A script must not prune by its own defaults what the app is set to keep.
    if not engine.dispatcher.serving:
        return
    rules = retention(engine.settings, counts, engine.clock.now())
    # Full batches mean more to do. A second of them is enough before the rules are made anew.
    deadline = engine.loop.time() + 1
    while (
        rules and await engine.store.prune(rules, engine.clock.now(), _PRUNE_BATCH) >= _PRUNE_BATCH
    ):
        if engine.loop.time() > deadline:
            await survive(engine.tallies.flush)
            rules = retention(engine.settings, await engine.measure_depth(), engine.clock.now())
            deadline = engine.loop.time() + 1


def retention(settings: Settings, counts: Iterable[Count], now: float) -> list[Retention]:
    """The rules for the finished jobs of the tasks that this process knows."""
    scopes: dict[tuple[object, float | None, int | None], set[tuple[Status, str]]] = {}
    for count in counts:
        if not count.status.state.finished or not (task := registry.by_name.get(count.task)):
            continue
        own_time, own_count = task.options.keep_for, task.options.keep_count
        rule: tuple[object, float | None, int | None]
        if count.status is Status.DEAD:
            rule = Status.DEAD, settings.keep_dead_for, settings.keep_dead_count
        elif count.status is Status.SUCCEEDED and (own_time, own_count) != (None, None):
            rule = (
                task,
                settings.keep_for if own_time is None else own_time,
                settings.keep_count if own_count is None else own_count,
            )
        else:
            rule = None, settings.keep_for, settings.keep_count
        scopes.setdefault(rule, set()).add((count.status, count.task))
    return [
        Retention(sorted(scope), None if keep_for is None else now - keep_for, keep_count)
        for (_, keep_for, keep_count), scope in scopes.items()
        if (keep_for, keep_count) != (None, None)
    ]
