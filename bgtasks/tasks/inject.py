"""Parameters that each attempt fills for itself."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncContextDecorator,
    AsyncExitStack,
    ContextDecorator,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from typing import Any, TypeVar, overload

from bgtasks.tasks.annotations import signature_of, written_as

T = TypeVar("T")


class Injection:
    def __init__(self, provider: Callable[..., Any]) -> None:
        if not callable(provider) or isinstance(provider, ContextDecorator | AsyncContextDecorator):
            raise TypeError("inject() takes the function itself: inject(get_db), not get_db().")
        written = written_as(provider)
        self.is_async = inspect.iscoroutinefunction(written) or inspect.isasyncgenfunction(written)
        if inspect.isfunction(provider):
            _check_needs_nothing(provider)
        self._provider = provider

    async def enter(self, stack: AsyncExitStack) -> Any:
        provided = self._provider()
        manager = (
            asynccontextmanager(lambda: provided)() if inspect.isasyncgen(provided) else provided
        )
        if not isinstance(manager, AbstractAsyncContextManager):
            return await provided if inspect.isawaitable(provided) else _entered(provided, stack)

        async def leave(*failure: Any) -> None:
            await manager.__aexit__(*failure)

        value = await manager.__aenter__()
        stack.push_async_exit(leave)
        return value

    def enter_sync(self, stack: ExitStack) -> Any:
        return _entered(self._provider(), stack)

    def __repr__(self) -> str:
        return f"inject({getattr(self._provider, '__name__', self._provider)})"


def _entered(provided: Any, stack: ExitStack | AsyncExitStack) -> Any:
    manager = contextmanager(lambda: provided)() if inspect.isgenerator(provided) else provided
    if not isinstance(manager, AbstractContextManager):
        return provided

    def leave(*failure: Any) -> None:
        # Its answer is ignored: `except: db.rollback()` must not turn a failure into a success.
        manager.__exit__(*failure)

    value = manager.__enter__()
    stack.push(leave)
    return value


def _check_needs_nothing(provider: Callable[..., Any]) -> None:
    for name, parameter in signature_of(provider).parameters.items():
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        required = parameter.default is parameter.empty and not hasattr(provider, "__wrapped__")
        marker = type(parameter.default).__name__ in ("Depends", "Injection")
        if marker or (required and not variadic):
            raise TypeError(
                f"inject() calls {provider.__name__} with no arguments, but it needs {name!r}. "
                "Let it get what it needs itself, from current_job().state or .app."
            )


@overload
def inject(provider: Callable[[], AbstractAsyncContextManager[T]]) -> T: ...
@overload
def inject(provider: Callable[[], AbstractContextManager[T]]) -> T: ...
@overload
def inject(provider: Callable[[], AsyncIterator[T]]) -> T: ...
@overload
def inject(provider: Callable[[], Iterator[T]]) -> T: ...
@overload
def inject(provider: Callable[[], Awaitable[T]]) -> T: ...
@overload
def inject(provider: Callable[[], T]) -> T: ...
def inject(provider: Callable[[], Any]) -> Any:
    """The default of a keyword-only parameter that `provider` fills for each attempt.

    A generator or context manager is closed before the attempt's outcome is recorded.
    """
    return Injection(provider)
