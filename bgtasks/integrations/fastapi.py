"""Stores the jobs of `background_tasks.add_task(task, ...)` before the response."""

from collections.abc import AsyncIterator
from functools import partial

from fastapi import BackgroundTasks, Depends, params
from starlette.background import BackgroundTask

from bgtasks.tasks.definition import definition_of


async def _call_tasks_early(background_tasks: BackgroundTasks) -> AsyncIterator[None]:
    yield
    added = background_tasks.tasks
    tasks = [one for one in added if _is_task(one)]
    added[:] = [one for one in added if not _is_task(one)]
    for task in tasks:
        await task()


def _is_task(added: BackgroundTask) -> bool:
    function = getattr(added, "func", None)
    return definition_of(function.func if isinstance(function, partial) else function) is not None


# The function scope ends between the handler and the response, while the outbox is open.
durable_tasks: params.Depends = Depends(_call_tasks_early, scope="function")
"""For `FastAPI(dependencies=[durable_tasks])`. Undecorated functions run as they did before."""
