"""The supervisor: its settings, its life, and all that can be asked of it."""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, Self, TypeVar, Unpack

from bgtasks import selection
from bgtasks.clock import Clock
from bgtasks.engine import idleness
from bgtasks.engine.current import running_job
from bgtasks.engine.engine import Engine
from bgtasks.engine.health import Health, health
from bgtasks.engine.infos import job_info
from bgtasks.engine.job import Job
from bgtasks.engine.loop_thread import LoopThread
from bgtasks.engine.settings import Settings, Wrapper
from bgtasks.records import JobInfo
from bgtasks.schedules import Schedules
from bgtasks.selection import Action, Filters
from bgtasks.stores import store_for
from bgtasks.tasks import units
from bgtasks.tasks.definition import dead_letter_task
from bgtasks.tasks.units import Duration

W = TypeVar("W", bound=Wrapper)

DEFAULT_URL = "sqlite:///bgtasks.db"


class Supervisor:
    """Stores jobs and runs them. Constructing one opens nothing.

    Give it to `BackgroundMiddleware`, or open it yourself with `async with` or `with`.
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        concurrency: int = 100,
        queues: Mapping[str, int] | Iterable[str] | None = None,
        run_jobs: bool = True,
        shutdown_timeout: Duration = 8,
        keep_for: Duration | None = 24 * 3600,
        keep_count: int | None = 100_000,
        keep_dead_for: Duration | None = None,
        keep_dead_count: int | None = None,
        on_dead: Callable[..., object] | None = None,
        context: ContextVar[Any] | Iterable[ContextVar[Any]] = (),
        max_payload: int = 8 * 2**20,
        max_depth: int = 10_000_000,
        clock: Clock | None = None,
    ) -> None:
        if url is None:
            url = os.environ.get("BGTASKS_URL", "").strip() or DEFAULT_URL
        if not isinstance(url, str):
            raise TypeError(f"url must be a string such as {DEFAULT_URL!r}.")
        settings = Settings(
            concurrency=units.whole("concurrency", concurrency),
            queues=read_queues(queues, concurrency),
            run_jobs=units.flag("run_jobs", run_jobs),
            shutdown_timeout=units.seconds("shutdown_timeout", shutdown_timeout),
            keep_for=_optional_seconds("keep_for", keep_for),
            keep_count=_optional_count("keep_count", keep_count),
            keep_dead_for=_optional_seconds("keep_dead_for", keep_dead_for),
            keep_dead_count=_optional_count("keep_dead_count", keep_dead_count),
            on_dead=dead_letter_task(on_dead),
            context=_read_context(context),
            wrappers=[],
            max_payload=units.whole("max_payload", max_payload),
            max_depth=units.whole("max_depth", max_depth),
        )
        self.engine = Engine(store_for(url), settings, clock or Clock())
        """Internal: shared with the middleware, the command line and the test helpers."""
        self.schedules = Schedules(self.engine)

    async def __aenter__(self) -> Self:
        await self.engine.open()
        try:
            await self.engine.serve()
        except BaseException:
            await self.engine.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.engine.close()

    def __enter__(self) -> Self:
        thread = LoopThread()
        try:
            thread.submit(self.__aenter__()).result()
        except BaseException:
            thread.end()
            raise
        self._thread = thread
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._thread.submit(self.engine.close()).result()
        finally:
            self._thread.end()

    def wrap_attempts(self, wrapper: W) -> W:
        """Run every attempt inside `wrapper(job)`, a sync or async context manager."""
        kinds = inspect.isgeneratorfunction, inspect.isasyncgenfunction, inspect.iscoroutinefunction
        if not callable(wrapper) or any(is_kind(wrapper) for is_kind in kinds):
            raise TypeError(
                "wrap_attempts takes a function that returns a context manager. Write one that "
                "yields, and put @contextmanager or @asynccontextmanager on it first."
            )
        self.engine.settings.wrappers.append(wrapper)
        self.engine.refresh_wrappers()
        return wrapper

    def job(self, id: str) -> Job[Any]:
        return Job(selection.read_id(id), self.engine)

    async def jobs(
        self, *, limit: int = 100, before: str | None = None, **filters: Unpack[Filters]
    ) -> list[JobInfo]:
        """Jobs that match, newest first. For the next page, pass the last id as `before`."""
        engine, limit = self.engine, units.whole("limit", limit)
        before = selection.read_before(before)

        async def find() -> list[JobInfo]:
            where = await selection.read_filters(engine, filters)
            if engine.writer.unsent:
                await selection.catch_up(engine)
            return [job_info(row) for row in await engine.store.find(where, limit, before)]

        return await engine.run(find())

    async def retry(self, **filters: Unpack[Filters]) -> int:
        """Queue again the dead jobs that match, or with `state="cancelled"` those; count them."""
        return await self._apply("retry", filters)

    async def cancel(self, **filters: Unpack[Filters]) -> int:
        """Cancel the unfinished jobs that match, and count them."""
        return await self._apply("cancel", filters)

    async def delete(self, **filters: Unpack[Filters]) -> int:
        """Delete the jobs that match, except running and held ones, and count them."""
        return await self._apply("delete", filters)

    async def pause(self, queue: str = "default") -> None:
        """Stop every process from starting this queue's jobs. Running ones go on."""
        await self.engine.run(self.engine.store.pause(units.label("queue", queue), True))

    async def resume(self, queue: str = "default") -> None:
        await self.engine.run(self.engine.store.pause(units.label("queue", queue), False))
        self.engine.writer.wake()

    async def health(self) -> Health:
        return await self.engine.run(health(self.engine))

    async def wait_idle(self) -> None:
        """Wait until nothing is running or queued, apart from jobs that nobody could start."""
        engine = self.engine
        if (job := running_job()) and engine.is_open and job.id in engine.dispatcher.attempts:
            raise RuntimeError("wait_idle() in a job would wait for that job. Use job.result().")
        await engine.run(idleness.wait_idle(engine))

    async def _apply(self, action: Action, filters: Filters) -> int:
        return await self.engine.run(selection.apply(self.engine, action, filters))


def read_queues(
    queues: Mapping[str, int] | Iterable[str] | None, concurrency: int
) -> dict[str, int] | None:
    if queues is None:
        return None
    if not isinstance(queues, Mapping):
        queues = dict.fromkeys([queues] if isinstance(queues, str) else queues, concurrency)
    if not queues:
        raise ValueError("queues is empty. Leave it out to serve all, or use run_jobs=False.")
    return {
        units.label("A queue's name", name): units.whole(f"The limit of queue {name!r}", limit)
        for name, limit in queues.items()
    }


def _read_context(
    variables: ContextVar[Any] | Iterable[ContextVar[Any]],
) -> dict[str, ContextVar[Any]]:
    by_name: dict[str, ContextVar[Any]] = {}
    for variable in [variables] if isinstance(variables, ContextVar) else variables:
        if not isinstance(variable, ContextVar):
            raise TypeError(f"context takes ContextVar objects, not {variable!r}.")
        if by_name.setdefault(variable.name, variable) is not variable:
            raise ValueError(f"Two context variables are called {variable.name!r}. Rename one.")
    return by_name


def _optional_seconds(name: str, value: Duration | None) -> float | None:
    return None if value is None else units.seconds(name, value)


def _optional_count(name: str, value: int | None) -> int | None:
    return None if value is None else units.whole(name, value, least=0)
