"""The handle that calling a task returns."""

import asyncio
from collections.abc import AsyncIterator, Callable, Generator, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, cast

from pydantic import ValidationError
from pydantic_core import from_json

from bgtasks.engine import calls
from bgtasks.engine.gridlock import Wait
from bgtasks.engine.infos import job_info, row_of
from bgtasks.engine.locate import open_engine
from bgtasks.engine.log import logger
from bgtasks.engine.outbox import Outbox, current_outbox
from bgtasks.errors import Conflict, JobFailed, NotFound, PayloadTooLarge, StoreUnavailable
from bgtasks.records import JobInfo, State
from bgtasks.stores.rows import JobRow, NewJob, Status
from bgtasks.tasks import units
from bgtasks.tasks.codec import explain
from bgtasks.tasks.definition import Definition, registry
from bgtasks.tasks.options import Options
from bgtasks.tasks.results import untyped_result

if TYPE_CHECKING:
    from bgtasks.engine.engine import Engine
    from bgtasks.engine.write import Write

R_co = TypeVar("R_co", covariant=True)

_FIRST_POLL = 0.01
_LONGEST_POLL = 0.2


class Call:
    """A job that this process made, and how far it has come on its way to the store."""

    __slots__ = ("dropped", "job", "task", "write")

    def __init__(self, task: Definition, job: NewJob) -> None:
        self.task = task
        self.job = job
        self.write: Write | None = None
        self.dropped: str | None = None


def schedule(
    task: Definition,
    options: Options,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    envelope: dict[str, Any] | None = None,
    token: str | None = None,
) -> "Job[Any]":
    outbox = current_outbox.get()
    if outbox is None or not outbox.engine.is_open:
        outbox, engine = None, open_engine(task.name)
    else:
        engine = outbox.engine
    try:
        call = Call(task, calls.new_job(engine, task, options, args, kwargs, envelope, token=token))
        if outbox and options.detached:
            _check_detachable(call, outbox)
            outbox.note_detached(engine.send([call]))
        elif not (outbox and outbox.add(call)):
            engine.send([call])
    except (PayloadTooLarge, StoreUnavailable) as error:
        if outbox:
            outbox.outermost.refusal = error
        raise
    return Job(call.job.id, engine, call)


def _check_detachable(call: Call, outbox: Outbox) -> None:
    parents = call.job.rules.after if call.job.rules else ()
    if any(id in around.calls for id in parents for around in outbox.chain()):
        raise ValueError(
            f"A detached job of {call.job.task} cannot run after a job that is not stored yet. "
            "Detach both, or neither."
        )


# As a dataclass of one field, a job that a handler returns is sent as `{"id": ...}`.
@dataclass(init=False, repr=False, eq=False)
class Job(Generic[R_co]):
    """One call of a task. Awaiting it waits for the store, unless an outbox holds it."""

    __slots__ = ("_call", "_engine", "id")

    id: str

    def __init__(self, id: str, engine: "Engine", call: Call | None = None) -> None:
        self.id = id
        self._engine = engine
        self._call = call

    def __post_init__(self) -> None:
        """Only pydantic calls this, on a copy that it has read from JSON, with no supervisor."""
        raise ValueError("a Job cannot be read from JSON, so keep job.id for supervisor.job(id)")

    def __repr__(self) -> str:
        return f"<Job {self.id}{f' of {self._call.job.task}' if self._call else ''}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Job) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __await__(self) -> Generator[Any, None, Self]:
        if self._call and self._call.write:
            yield from self._call.write.stored()
        return self

    async def info(self) -> JobInfo:
        """The job as it is now. Raises `NotFound` if it does not exist, or no longer."""
        return job_info(await self._engine.run(self._row()))

    async def result(self, timeout: units.Duration | None = None) -> R_co:
        """Wait for the job's return value. Raises `JobFailed` if it is dead or cancelled."""
        seconds = None if timeout is None else units.seconds("timeout", timeout)
        row = await self._engine.run(self._wait(lambda row: row.status.state.finished, seconds))
        if row.status is not Status.SUCCEEDED:
            raise JobFailed(job_info(row))
        task = self._call.task if self._call else registry.by_name.get(row.task)
        if task is None or "route" in from_json(row.envelope or "{}"):
            return cast(R_co, untyped_result(row.result))
        try:
            return cast(R_co, task.results.decode(row.result))
        except ValidationError as error:
            raise TypeError(
                f"The stored result no longer fits the return type of {task.name}: "
                f"{explain(error, skip=1)}. Read it as JSON with info().result."
            ) from None

    async def watch(self) -> AsyncIterator[JobInfo]:
        """The job now and after each change that is seen, ending with its finished state."""
        seen: JobRow | None = None
        while seen is None or not seen.status.state.finished:
            seen = await self._engine.run(self._wait(_differs_from(seen), None))
            yield job_info(seen)

    async def cancel(self) -> bool:
        """Cancel the job, unless it has finished. If it is running, it ends with its attempt."""
        outbox = current_outbox.get()
        if outbox and _cancel_unsent(self.id, outbox):
            return True
        return await self._engine.run(self._cancel())

    async def retry(self) -> None:
        """Queue a dead or cancelled job again, with all its attempts."""
        await self._engine.run(self._retry())

    async def _stored(self) -> None:
        if self._call and self._call.write:
            await self._call.write.stored(withdraw=False)

    async def _row(self) -> JobRow:
        call = self._call
        if call and call.dropped:
            return row_of(call.job, Status.CANCELLED, call.dropped)
        if call and not call.write:
            return row_of(call.job, Status.HELD)
        await self._stored()
        if units.is_label(self.id) and (rows := await self._engine.store.get([self.id])):
            return rows[self.id]
        outbox = current_outbox.get()
        for around in outbox.chain() if outbox else ():
            if call := around.calls.get(self.id):
                return row_of(call.job, Status.HELD)
        raise NotFound(f"There is no job {self.id!r}. Retention may have removed it.")

    async def _wait(self, wanted: Callable[[JobRow], bool], timeout: float | None) -> JobRow:
        engine, outbox = self._engine, current_outbox.get()
        if engine.is_starting and not engine.harness:
            logger.warning(
                "Waiting for job %s during the app's startup, but this process starts jobs only "
                "after it. Unless another process runs the job, use task.now(...) instead.",
                self.id,
            )
        wait = None
        async with AsyncExitStack() as stack:
            if engine.harness and not (outbox and outbox.attempt):
                await stack.enter_async_context(engine.harness.waiting_for(self.id))
            if outbox and outbox.engine is engine:
                outbox.detach(self.id)
                if outbox.attempt:
                    await stack.enter_async_context(engine.dispatcher.slot_lent(outbox.attempt))
                    if timeout is None:
                        wait = stack.enter_context(engine.gridlock.watching(outbox.attempt))
            try:
                async with asyncio.timeout(timeout or None):
                    return await self._poll(wanted, timeout, wait)
            except TimeoutError:
                raise TimeoutError(f"Job {self.id} has not finished in {timeout:g} s.") from None

    async def _poll(
        self, wanted: Callable[[JobRow], bool], timeout: float | None, wait: Wait | None
    ) -> JobRow:
        """This process's own commits wake the wait; another's are found by polling."""
        pause, id = _FIRST_POLL, self.id
        while True:
            with self._engine.changes.to(id) as changed:
                try:
                    if wanted(row := await self._row()):
                        return row
                    id = row.id
                    if wait:
                        wait.go_on(row)
                except StoreUnavailable:
                    if self._call and self._call.write and self._call.write.error:
                        raise
                if timeout == 0:
                    raise TimeoutError
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await changed.wait()
            self._engine.check_open()
            pause = min(pause * 1.5, _LONGEST_POLL)

    async def _cancel(self) -> bool:
        await self._stored()
        if units.is_label(self.id) and await self._engine.change(
            self._engine.store.cancel, [self.id]
        ):
            return True
        if (await self._row()).status is Status.HELD:
            raise Conflict(f"Job {self.id} is not stored yet. Cancel it where it was made.")
        return False

    async def _retry(self) -> None:
        if self._call and self._call.dropped:
            raise Conflict(f"Job {self.id} was never stored. Call its task again.")
        row = await self._row()
        if row.status.state not in (State.DEAD, State.CANCELLED):
            raise Conflict(
                f"Job {self.id} is {row.status.state}; only a dead or cancelled job can be retried."
            )
        if not await self._engine.change(self._engine.store.retry, [row.id]):
            raise Conflict(
                f"Job {self.id} was not retried: another job of {row.task} holds its unique key, "
                "or someone else has just retried it."
            )


def _cancel_unsent(id: str, outbox: Outbox) -> bool:
    """Cancel a job that is still in an outbox, and those in it that are `after` that job."""
    holder = next((around for around in outbox.chain() if id in around.calls), None)
    if not (holder and (call := holder.calls.pop(id, None))):
        return False
    call.dropped = "Cancelled before it was stored."
    doomed = {id}
    # From the outside in, which is oldest first: a job can only be after an older one.
    for around in reversed(list(outbox.chain())):
        for other in list(around.calls.values()):
            parents = other.job.rules.after if other.job.rules else ()
            if doomed.isdisjoint(parents):
                continue
            if around.calls.pop(other.job.id, None):
                other.dropped = call.dropped
                doomed.add(other.job.id)
    return True


def _differs_from(seen: JobRow | None) -> Callable[[JobRow], bool]:
    return lambda row: row != seen
