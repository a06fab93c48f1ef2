"""One run of a job, as a native asyncio task in a clean context."""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from contextvars import Context
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from bgtasks.engine import processes, verdicts
from bgtasks.engine.current import CurrentJob
from bgtasks.engine.outbox import Outbox, current_outbox
from bgtasks.engine.verdicts import SUSPECT_AFTER, Stop
from bgtasks.engine.write import Write
from bgtasks.errors import Abort, Retry
from bgtasks.stores.rows import Claimed, NewJob, Outcome, Status
from bgtasks.tasks import units
from bgtasks.tasks.definition import Definition
from bgtasks.tasks.inline import call_async, call_sync
from bgtasks.tasks.results import ResultCodec, unstorable

if TYPE_CHECKING:
    from bgtasks.engine.engine import Engine

_NO_ENVELOPE: Mapping[str, Any] = {}
_PLAIN_JSON = ResultCodec(Any)
_SUCCEEDED = Status.SUCCEEDED  # Before Python 3.12, reading an enum's member costs a whole call.


class Attempt:
    def __init__(self, engine: "Engine", task: Definition, job: Claimed, now: float) -> None:
        self.engine = engine
        self.task = task
        self.job = job
        self.is_suspect = job.crashes >= SUSPECT_AFTER
        self.envelope = from_json(job.envelope) if job.envelope else _NO_ENVELOPE
        self.started_at = now
        self.stopped: Stop | None = None
        self.saw_stop = False
        """Whether the job's own code has been told to stop, so that it may have returned early."""
        self.began = False
        self.abandoned = False
        self.has_slot = True
        self.waits = 0
        """How many waits for other jobs are under way."""
        self.threads = 0
        """How many threads run for this attempt."""
        self._cancellable = False
        self._timer: asyncio.TimerHandle | None = None
        self._public: CurrentJob | None = None
        self._context = Context()
        self.runner = engine.loop.create_task(self._run(), context=self._context)

    @property
    def public(self) -> CurrentJob:
        self._public = self._public or CurrentJob(self)
        return self._public

    def stop(self, reason: Stop) -> None:
        # A timeout still ends as a failure if the process shuts down while a thread lingers.
        if self.stopped is None or (reason is Stop.CANCELLED and self.stopped is not reason):
            self.stopped = reason
            if self._cancellable:
                self.saw_stop |= self.task.is_async or not self.threads
                self.runner.cancel()

    def abandon(self) -> None:
        """End a coroutine that ignores cancellation, which would keep its loop from closing."""
        self.abandoned = True
        coroutine = self.runner.get_coro()
        with suppress(BaseException):
            self._context.run(coroutine.close)
        self.runner.add_done_callback(lambda runner: runner.cancelled() or runner.exception())
        self.runner.cancel()

    async def _run(self) -> None:
        engine, outbox = self.engine, Outbox(self.engine, None, self)
        current_outbox.set(outbox)
        try:
            outcome = await self._succeed(outbox)
        except BaseException as error:
            if self.abandoned:
                raise
            outcome = await self._judge(error, outbox)
        # The context is ours and would point back at us: a cycle for the collector, job by job.
        current_outbox.set(None)
        engine.tallies.count(self, outcome)
        engine.dispatcher.finished(self, outcome)

    async def _succeed(self, outbox: Outbox) -> Outcome:
        engine, task, job = self.engine, self.task, self.job
        if self.stopped:
            raise asyncio.CancelledError
        if (job.crashes or job.orphan) and (refusal := verdicts.refusal(task, job)):
            raise refusal
        try:
            values = task.parameters.decode(job.payload)
        except TypeError as error:
            raise Abort(f"The stored arguments no longer fit {task.name}: {error}.") from None
        self.began = self._cancellable = True
        try:
            if task.is_plain and not (self.envelope or engine.wrappers):
                args, kwargs = task.parameters.as_call(values)
                value = await task.function(*args, **kwargs)
            else:
                value = await self._call_in_full(values)
        finally:
            self._cancellable = False
            if self._timer:
                self._timer.cancel()
        if self.stopped and (self.saw_stop or self.stopped in (Stop.TIMEOUT, Stop.CANCELLED)):
            raise asyncio.CancelledError
        result = None if value is None else self._encode_result(value)
        jobs: Sequence[NewJob] = ()
        outbox.is_open = False
        if outbox.calls:
            engine.depth.admit(len(outbox.calls))
            made = outbox.close()
            jobs = [call.job for call in made]
            engine.depth.settled += len(jobs)
            # They travel with the outcome; an empty write beside it tells their handles when.
            receipt = engine.writer.submit(Write(()))
            for call in made:
                call.write = receipt
        return Outcome._make(
            (job.id, self.job.run, _SUCCEEDED, job.used + 1, None, result, None, None, jobs)
        )

    async def _call_in_full(self, values: dict[str, Any]) -> Any:
        """Call the function with all that a plain `async def` task does without."""
        engine, task = self.engine, self.task
        for name, value in self.envelope.get("context", _NO_ENVELOPE).items():
            if variable := engine.settings.context.get(name):
                variable.set(value)
        if (name := task.parameters.request_name) and name in values:
            values[name] = values[name].rebuild(engine.app, engine.state)
        async with AsyncExitStack() as stack:
            if task.options.executor == "process":
                await stack.enter_async_context(engine.cores)
            if timeout := self.envelope.get("timeout", task.options.timeout):
                self._timer = engine.loop.call_later(timeout, self.stop, Stop.TIMEOUT)
            for wrapper in engine.wrappers:
                if isinstance(manager := wrapper(self.public), AbstractAsyncContextManager):
                    await stack.enter_async_context(manager)
                else:
                    stack.enter_context(manager)
            if task.options.executor == "process":
                return await processes.run(task, self.job.payload, engine.settings.max_payload)
            args, kwargs = task.parameters.as_call(values)
            if task.is_async:
                return await call_async(task, args, kwargs)
            for name, injection in task.parameters.injections.items():
                if injection.is_async:
                    kwargs[name] = await injection.enter(stack)
            value = await self.in_thread(lambda: call_sync(task, args, kwargs))
            if not inspect.iscoroutine(value):
                return value
            # A plain `def` decorator around an `async def` function hands back its coroutine.
            if self.stopped:
                value.close()
                raise asyncio.CancelledError
            return await value

    async def in_thread(self, function: Callable[[], Any]) -> Any:
        """A thread cannot be killed, so this waits for it through any cancellation."""
        running = self.engine.threads.run(function)
        cancellation = None
        self.threads += 1
        try:
            while not running.done:
                try:
                    await running.wait()
                except asyncio.CancelledError as error:
                    cancellation = error
        finally:
            self.threads -= 1
        # Only async code has more to do after a thread, which the cancellation must cut short.
        if cancellation and self.task.is_async:
            raise cancellation
        return running.result()

    def _encode_result(self, value: Any) -> str:
        max_size = self.engine.settings.max_payload
        if self.task.options.executor == "process" and "route" not in self.envelope:
            return str(value)
        if (route := self.envelope.get("route")) is None:
            return self.task.results.encode(value, max_size)
        try:
            if self.task.options.executor == "process":
                value = self.task.results.decode(value)
            return _PLAIN_JSON.encode(self.task.result_filters[route](value), max_size)
        except Exception as error:
            # Unfiltered, it could show the client more than the route's response model allows.
            return unstorable(f"the response model of {route} failed with {type(error).__name__}.")

    async def _judge(self, error: BaseException, outbox: Outbox) -> Outcome:
        engine, job = self.engine, self.job
        outbox.drop(f"the attempt of job {job.id} that made them did not succeed")
        if engine.loop_is_closing:
            self.stopped = self.stopped or Stop.SHUTDOWN
        if self.stopped is Stop.TIMEOUT:
            timeout = self.envelope.get("timeout", self.task.options.timeout)
            late = TimeoutError(f"The attempt ran past its timeout of {timeout:g} s.")
            late.__cause__ = None if isinstance(error, asyncio.CancelledError) else error
            error = late.with_traceback(error.__traceback__)
        elif self.stopped:
            verdict = verdicts.interrupted(self, self.stopped)
            if isinstance(verdict, Outcome):
                return verdict
            error = verdict
        elif isinstance(error := _ungrouped(error), Retry):
            try:
                run_at = engine.clock.now() + units.seconds("Retry(after=)", error.after)
                return Outcome(job.id, job.run, Status.SCHEDULED, job.used, run_at)
            except Exception as mistake:
                error = mistake
        await self._absorb_cancellation()
        return await verdicts.failed(self, error, ran=self.began)

    async def _absorb_cancellation(self) -> None:
        """One that was meant for the job's code must not cut short the verdict on it."""
        if self.runner.cancelling():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0)
            while self.runner.uncancel():
                pass


def _ungrouped(error: BaseException) -> BaseException:
    """`Retry` and `Abort` mean the same when they come out of a task group."""
    inner = error
    while isinstance(inner, BaseExceptionGroup) and len(inner.exceptions) == 1:
        inner = inner.exceptions[0]
    return inner if isinstance(inner, Retry | Abort) else error
