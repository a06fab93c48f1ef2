"""What a job can know and do about itself."""

import inspect
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload
from weakref import WeakKeyDictionary

from pydantic_core import to_json

from bgtasks.engine.infos import as_datetime
from bgtasks.engine.outbox import Outbox, current_outbox
from bgtasks.engine.patience import patiently
from bgtasks.stores.rows import Report, Step
from bgtasks.tasks import units
from bgtasks.tasks.annotations import return_type
from bgtasks.tasks.parameters import without_notes
from bgtasks.tasks.results import ResultCodec

if TYPE_CHECKING:
    from bgtasks.engine.attempt import Attempt

P = ParamSpec("P")
R = TypeVar("R")

_REPORT_WITHIN = 0.02
_LONGEST_MESSAGE = 1000


class LifespanState(dict[str, Any]):
    """What the app's lifespan yielded, by key or, as on a request, by attribute."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"The app's lifespan yielded no {name!r}.")
        return self[name]


class CurrentJob:
    def __init__(self, attempt: "Attempt") -> None:
        self._attempt = attempt
        self._engine = attempt.engine
        self._step_names: set[str] = set()
        self._stored_steps: dict[str, str] | None = {} if attempt.job.run == 1 else None
        self.id = attempt.job.id
        self.task = attempt.task.name
        self.queue = attempt.job.queue
        self.attempt = attempt.job.used + 1
        """From 1. A shutdown, a crash or `Retry` does not move it."""

    @property
    def arguments(self) -> dict[str, Any]:
        return without_notes(self._attempt.task.parameters.decode(self._attempt.job.payload))

    @property
    def scheduled_at(self) -> datetime:
        """The tick of the schedule that made this job; otherwise when this attempt fell due."""
        return as_datetime(self._attempt.envelope.get("tick", self._attempt.job.run_at))

    @property
    def app(self) -> Any:
        return self._engine.app

    @property
    def state(self) -> "LifespanState":
        return LifespanState(self._engine.state)

    @property
    def stopping(self) -> bool:
        """Whether to return now, for a timeout, cancellation or shutdown. For threads to poll."""
        self._attempt.saw_stop |= self._attempt.stopped is not None
        return self._attempt.saw_stop

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Report progress. It never waits, and may be called as often as you like."""
        if not math.isfinite(done) or not math.isfinite(total or 0):
            raise ValueError("Progress needs finite numbers; leave out a total that is unknown.")
        numbers = [n if n is None or type(n) is int else float(n) for n in (done, total)]
        text = message and str(message)[:_LONGEST_MESSAGE].encode(errors="replace").decode()
        report = Report(self.id, self._attempt.job.run, to_json([*numbers, text]).decode())
        writer, loop = self._engine.writer, self._engine.loop
        if writer.report(report):
            with suppress(RuntimeError):  # A thread has outlived the loop.
                loop.call_soon_threadsafe(loop.call_later, _REPORT_WITHIN, writer.wake)

    @overload
    async def step(
        self, name: str, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    @overload
    async def step(
        self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
    async def step(
        self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """Run a function and store its result. Later attempts skip it, and get that result."""
        name = self._begin_step(name)
        if (result := await self._stored_step(name)) is None:
            with _StepOutbox(self._attempt, name) as outbox:
                if inspect.iscoroutinefunction(function):
                    value = function(*args, **kwargs)
                else:
                    value = await self._attempt.in_thread(lambda: function(*args, **kwargs))
                if inspect.isawaitable(value):
                    value = await value
            result = await self._store_step(name, function, value, outbox)
        return _codec_for(function).decode(result)

    def step_sync(
        self, name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """`step` for a `def` task."""
        if self._engine.on_own_loop() or inspect.iscoroutinefunction(function):
            raise TypeError("In async code, and for an async function, use `await job.step(...)`.")
        name = self._begin_step(name)
        if (result := self._engine.block_on(self._stored_step(name))) is None:
            with _StepOutbox(self._attempt, name) as outbox:
                value = function(*args, **kwargs)
            result = self._engine.block_on(self._store_step(name, function, value, outbox))
        stored: R = _codec_for(function).decode(result)
        return stored

    def _begin_step(self, name: str) -> str:
        name = units.label("A step's name", name)
        if name in self._step_names:
            raise ValueError(
                f"The step {name!r} has already run in this attempt. Give each step its own "
                f"name, such as f'{name}-{{index}}' in a loop."
            )
        self._step_names.add(name)
        return name

    async def _stored_step(self, name: str) -> str | None:
        if self._stored_steps is None:
            self._stored_steps = await patiently(lambda: self._engine.store.steps(self.id))
        return self._stored_steps.get(name)

    async def _store_step(
        self, name: str, function: Callable[..., Any], value: object, outbox: Outbox
    ) -> str:
        # Even a result that cannot be stored is recorded, so that the work is not done again.
        result = _codec_for(function).encode(value, self._engine.settings.max_payload)
        made = outbox.close()
        step = Step(self.id, self._attempt.job.run, name, result, [call.job for call in made])
        await self._engine.send(made, step=step).stored()
        return result


class _StepOutbox:
    def __init__(self, attempt: "Attempt", name: str) -> None:
        self._outbox = Outbox(attempt.engine, current_outbox.get(), attempt)
        self._name = name

    def __enter__(self) -> Outbox:
        self._token = current_outbox.set(self._outbox)
        return self._outbox

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        current_outbox.reset(self._token)
        if kind:
            self._outbox.drop(f"the step {self._name!r} that made them did not succeed")


def _codec_for(function: Callable[..., Any]) -> ResultCodec:
    plain = getattr(function, "__func__", function)
    if not inspect.isfunction(plain):
        return _codec_for_type(return_type(function))
    # Reading a signature costs more than all the rest of a step.
    if (codec := _codecs.get(plain)) is None:
        codec = _codecs[plain] = _codec_for_type(return_type(function))
    return codec


def _codec_for_type(annotation: Any) -> ResultCodec:
    try:
        return _cached_codec(annotation)
    except TypeError:  # An annotation that cannot be hashed.
        return ResultCodec(annotation)


_codecs: WeakKeyDictionary[Callable[..., Any], ResultCodec] = WeakKeyDictionary()
_cached_codec = lru_cache(maxsize=256)(ResultCodec)


def running_job() -> CurrentJob | None:
    outbox = current_outbox.get()
    return outbox.attempt.public if outbox and outbox.attempt else None


def current_job() -> CurrentJob:
    """The job whose attempt is running this code."""
    if job := running_job():
        return job
    raise RuntimeError(
        "current_job() works only inside a job. This code was called directly, through "
        "task.now(), in a thread without the job's context, or with executor='process'."
    )
