"""A supervisor's settings, once checked."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bgtasks.tasks.definition import Definition

if TYPE_CHECKING:
    from bgtasks.engine.current import CurrentJob

Wrapper = Callable[["CurrentJob"], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]


@dataclass(slots=True)
class Settings:
    concurrency: int
    queues: Mapping[str, int] | None
    run_jobs: bool
    shutdown_timeout: float
    keep_for: float | None
    keep_count: int | None
    keep_dead_for: float | None
    keep_dead_count: int | None
    on_dead: Definition | None
    context: Mapping[str, ContextVar[Any]]
    wrappers: list[Wrapper]
    max_payload: int
    max_depth: int
