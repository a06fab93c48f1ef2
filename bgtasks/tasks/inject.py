"""Parameters that each attempt fills for itself."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    contextmanager,
)
from typing import Any, TypeVar, overload

T = TypeVar("T")


class Injection:
    def __init__(self, provider: Callable[..., Any]) -> None:
        if not callable(provider):
            raise TypeError("inject() takes the function itself: inject(get_db), not get_db().")
        original = inspect.unwrap(provider)
        self.is_async = inspect.iscoroutinefunction(original) or inspect.isasyncgenfunction(
            original
        )
        if inspect.isfunction(provider):
            _check_needs_nothing(provider)
        if inspect.isasyncgenfunction(provider):
            provider = asynccontextmanager(provider)
        elif inspect.isgeneratorfunction(provider):
            provider = contextmanager(provider)
        self._provider = provider

    async def enter(self, stack: AsyncExitStack) -> Any:
        provided = self._provider()
        if isinstance(provided, AbstractAsyncContextManager):
            return await stack.enter_async_context(provided)
        if inspect.isawaitable(provided):
            return await provided
        return _entered(provided, stack)

    def enter_sync(self, stack: ExitStack) -> Any:
        return _entered(self._provider(), stack)

    def __repr__(self) -> str:
        return f"inject({getattr(self._provider, '__name__', self._provider)})"


def _entered(provided: Any, stack: ExitStack | AsyncExitStack) -> Any:
    is_manager = isinstance(provided, AbstractContextManager)
    return stack.enter_context(provided) if is_manager else provided


def _check_needs_nothing(provider: Callable[..., Any]) -> None:
    for name, parameter in inspect.signature(provider).parameters.items():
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
