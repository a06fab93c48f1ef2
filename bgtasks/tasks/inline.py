"""Calls a task's function with its injected parameters filled."""

import inspect
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack, ExitStack
from typing import Any

from bgtasks.tasks.definition import Definition


def run_inline(task: Definition, /, *args: Any, **kwargs: Any) -> Any:
    """`task.now(...)`. The caller may pass an injected parameter itself, as a test would."""
    return call_async(task, args, kwargs) if task.is_async else call_sync(task, args, kwargs)


async def call_async(task: Definition, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    async with AsyncExitStack() as stack:
        for name, injection in task.parameters.injections.items():
            if name not in kwargs:
                kwargs[name] = await injection.enter(stack)
        return await task.function(*args, **kwargs)


def call_sync(task: Definition, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    with ExitStack() as stack:
        for name, injection in task.parameters.injections.items():
            if name in kwargs:
                continue
            if injection.is_async:
                raise TypeError(f"{task.name}.now() cannot await {injection!r}: pass {name}=.")
            kwargs[name] = injection.enter_sync(stack)
        value = task.function(*args, **kwargs)
        # Under a plain `def` decorator, an `async def` function has not begun yet.
        if task.parameters.injections and inspect.iscoroutine(value):
            return _then_close(value, stack.pop_all())
        return value


async def _then_close(work: Awaitable[Any], stack: ExitStack) -> Any:
    with stack:
        return await work
