"""`@background`, which turns a function into a task."""

import functools
import sys
from collections.abc import Callable, Coroutine
from inspect import Signature
from types import FrameType
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from starlette.requests import Request

from bgtasks.engine.job import Job, schedule
from bgtasks.tasks.definition import Definition, definition_of, registry
from bgtasks.tasks.inline import run_inline
from bgtasks.tasks.options import CallOptions, Options, TaskOptions
from bgtasks.web import endpoint

P = ParamSpec("P")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
Inline_co = TypeVar("Inline_co", covariant=True)


class Task(Protocol[P, R_co, Inline_co]):
    """A decorated function. Calling it schedules a job; `now` runs the function itself."""

    __name__: str

    @property
    def name(self) -> str:
        """The name that its jobs are stored under."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Job[R_co]: ...

    def now(self, *args: P.args, **kwargs: P.kwargs) -> Inline_co:
        """Run the function here and now, with no job."""

    def using(self, **options: Unpack[CallOptions]) -> "Task[P, R_co, Inline_co]":
        """The same task with other options."""


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Task[P, R, Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Task[P, R, R]: ...


@overload
def background(
    function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[TaskOptions]
) -> Task[P, R, Coroutine[Any, Any, R]]: ...
@overload
def background(function: Callable[P, R], /, **options: Unpack[TaskOptions]) -> Task[P, R, R]: ...
@overload
def background(**options: Unpack[TaskOptions]) -> _Decorator: ...
def background(function: Any = None, /, **options: Any) -> Any:
    """Make a function a task: `@background`, `@background(...)` or `background(function)`."""
    checked = Options.declared(options)

    def decorate(function: Any, caller: FrameType | None = None) -> Any:
        if not callable(function):
            raise TypeError(
                f"@background takes a function, not {function!r}. Its options are keywords, as "
                "in @background(name=...)."
            )
        if definition_of(function):
            raise TypeError(f"{function.name} is a task already. For other options, use .using().")
        task = Definition(function, checked, caller or sys._getframe(1))
        registry.add(task)
        return _callable(task, checked, endpoint.signature_for_routers(task))

    return decorate if function is None else decorate(function, sys._getframe(1))


def _callable(task: Definition, options: Options, signature: Signature) -> Callable[..., Any]:
    # A real function, because Starlette takes any other callable for an ASGI app.
    @functools.wraps(task.function)
    def call(*args: Any, **kwargs: Any) -> Any:
        from_router = endpoint.CONNECTION in kwargs or (args and Request in type(args[0]).__mro__)
        if from_router and (response := endpoint.route_call(task, options, args, kwargs)):
            return response
        return schedule(task, options, args, kwargs)

    call.__name__ = getattr(task.function, "__name__", task.name)
    vars(call).update(
        __signature__=signature,
        definition=task,
        options=options,
        name=task.name,
        using=lambda **given: _callable(task, options.using(given), signature),
        now=functools.partial(run_inline, task),
    )
    return call
