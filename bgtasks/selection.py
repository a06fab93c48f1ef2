"""Choosing jobs by filter, to read them or to change them all."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from typing import Literal, TypedDict

from bgtasks.engine.engine import Engine
from bgtasks.errors import NotFound, StoreUnavailable, did_you_mean
from bgtasks.records import State
from bgtasks.stores.rows import STATUSES, Filter
from bgtasks.tasks import units
from bgtasks.tasks.definition import definition_of, is_short_for, registry

Action = Literal["retry", "cancel", "delete"]

_PAGE = 500
_APPLIES_TO: dict[Action, Collection[State]] = {
    "retry": (State.DEAD, State.CANCELLED),
    "cancel": (State.SCHEDULED, State.QUEUED, State.RUNNING),
    "delete": tuple(state for state in State if state is not State.RUNNING),
}


class Filters(TypedDict, total=False):
    state: State | str | None
    task: Callable[..., object] | str | None
    queue: str | None
    tag: str | None


def read_id(id: str) -> str:
    if not isinstance(id, str):
        raise TypeError(f"A job's id is a string, as in job.id, not a {type(id).__name__}.")
    return id.strip().lower()


def read_before(before: str | None) -> str | None:
    return None if before is None else read_id(units.label("before", before))


def read_state(state: State | str) -> State:
    text = str(state).strip().lower()
    synonyms = {"canceled": "cancelled", "failed": "dead"}
    return State(units.choice("state", synonyms.get(text, text), tuple(map(str, State))))


async def read_filters(engine: Engine, filters: Filters, action: Action | None = None) -> Filter:
    """The store's filter for the jobs that match and, with an action, that it applies to."""
    if unknown := [name for name in filters if name not in Filters.__annotations__]:
        hint = did_you_mean(unknown[0], Filters.__annotations__)
        raise TypeError(f"There is no filter {unknown[0]!r}.{hint} Use state, task, queue or tag.")
    states = _APPLIES_TO[action] if action else tuple(State)
    if (given := filters.get("state")) is not None:
        if (state := read_state(given)) not in states:
            raise ValueError(f"Cannot {action} {state} jobs, only {' or '.join(states)} ones.")
        states = (state,)
    elif action == "retry":
        states = (State.DEAD,)  # A cancelled job was stopped on purpose, so it must be asked for.
    task, queue, tag = filters.get("task"), filters.get("queue"), filters.get("tag")
    return Filter(
        [status for state in states for status in STATUSES[state]],
        None if task is None else await _task_name(engine, task),
        None if queue is None else units.label("queue", queue),
        None if tag is None else units.label("tag", tag),
    )


async def _task_name(engine: Engine, task: Callable[..., object] | str) -> str:
    if definition := definition_of(task):
        return definition.name
    if (name := units.label("task", task)) in registry.by_name:
        return name
    # The store may hold jobs of tasks that this process does not know.
    stored = {count.task for count in (await engine.store.census()).counts}
    return full_name(name, {*stored, *registry.by_name})


def full_name(name: str, task_names: Collection[str]) -> str:
    """The only one of these that ends with `name`; `name` itself if it is whole, or unknown."""
    if name in task_names:
        return name
    matches = sorted(one for one in task_names if is_short_for(name, one))
    if len(matches) > 1:
        raise NotFound(f"{name!r} could be {' or '.join(matches)}.")
    return matches[0] if matches else name


async def apply(
    engine: Engine, action: Action, filters: Filters, on_page: Callable[[int], object] | None = None
) -> int:
    """Retry, cancel or delete all that match, a page at a time, and count the jobs changed."""
    if action != "retry" and all(value is None for value in filters.values()):
        raise ValueError(f"Say which jobs to {action}, by state, task, queue or tag.")
    where = await read_filters(engine, filters, action)
    operation: Callable[[Sequence[str], float], Awaitable[int]] = getattr(engine.store, action)
    # A job that a cancellation missed would run; the other actions are how a full store is freed.
    await (engine.writer.flush() if action == "cancel" else catch_up(engine))
    changed = 0
    # A dependant must go before the job that it waits for, and come back after it.
    async for ids in (_oldest_first if action == "retry" else _newest_first)(engine, where):
        changed += await engine.change(operation, ids)
        if on_page:
            on_page(len(ids))
    await engine.measure_depth()
    return changed


async def catch_up(engine: Engine) -> None:
    """Let a read see this process's own calls, unless the store will not take them."""
    with suppress(StoreUnavailable):
        await engine.writer.flush()


async def _newest_first(engine: Engine, where: Filter) -> AsyncIterator[list[str]]:
    before = None
    while rows := await engine.store.find(where, _PAGE, before, brief=True):
        before = rows[-1].id
        yield [row.id for row in rows]


async def _oldest_first(engine: Engine, where: Filter) -> AsyncIterator[list[str]]:
    for ids in reversed([ids async for ids in _newest_first(engine, where)]):
        yield ids
