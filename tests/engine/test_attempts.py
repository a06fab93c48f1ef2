"""Whatever a job raises or returns harms nothing else, and each attempt starts clean."""

import asyncio
import sys
import time
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import pytest

from bgtasks import Abort, JobInfo, Retry, background, current_job, inject
from tests.engine.helpers import logged, reaches, recorder, settle, state, until


class Speechless(Exception):
    def __str__(self):
        sys.exit(1)


class Falsy(Exception):
    def __len__(self):
        return 0


class Grabby(Exception):
    def __getattr__(self, name):
        raise KeyError(name)


@dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Forgetful(Retry):
    def __init__(self):
        pass


ERRORS = {
    "SystemExit": lambda: SystemExit(3),
    "KeyboardInterrupt": KeyboardInterrupt,
    "CancelledError": asyncio.CancelledError,
    "GeneratorExit": GeneratorExit,
    "StopIteration": StopIteration,
    "Speechless": Speechless,
    "Falsy": Falsy,
    "Grabby": Grabby,
    "Frozen": lambda: Frozen(1),
    "AttributeError": Forgetful,
    "Retry(after=)": lambda: Retry(after=-1),
    "ExceptionGroup": lambda: ExceptionGroup("two", [KeyError(), Abort()]),
    "a\\x00b\\ud800": lambda: ValueError("a\0b\ud800"),
    "[...]": lambda: ValueError("x" * 1_000_000),
}


@pytest.mark.parametrize("kind", ["async", "def"])
async def test_whatever_a_job_raises_is_its_own_failure(url, start, kind):
    letters = []

    @background
    async def handler(info: JobInfo):
        letters.append(info.id)

    def in_thread(name):
        raise ERRORS[name]()

    async def on_loop(name):
        raise ERRORS[name]()

    task = background(attempts=1)(in_thread if kind == "def" else on_loop)
    supervisor = await start(url, on_dead=handler)
    jobs = {name: task(name) for name in ERRORS}
    await asyncio.wait_for(supervisor.wait_idle(), 20)
    for name, job in jobs.items():
        info = await job.info()
        assert info.state == "dead", name
        assert name in info.error and len(info.error) < 3000
    assert sorted(letters) == sorted(job.id for job in jobs.values())


async def test_a_job_that_cancels_its_own_task_still_gets_its_verdict(start):
    handler, _ = recorder()

    @background(attempts=1, on_dead=handler)
    async def sabotage():
        asyncio.current_task().cancel()
        raise KeyError

    await start()
    assert (await reaches(sabotage(), "dead")).error == "KeyError"


async def test_a_value_that_cannot_be_stored_fails_only_result(url, start):
    loop = []
    loop.append(loop)
    values = [object(), loop, "x" * 2000, "\ud800"]

    @background
    async def give(index: int):
        return values[index]

    await start(url, max_payload=1000)
    for index in range(len(values)):
        job = give(index)
        await reaches(job, "succeeded")
        with pytest.raises((TypeError, ValueError)):
            await job.result()


async def test_awkward_text_survives_the_store(supervisor):
    text = "a\0b\\u0000'\"\n\U0001f600"

    @background
    async def echo(value: str) -> str:
        current_job().progress(1, message=value)
        return await current_job().step("same", lambda: value)

    job = echo(text)
    assert await job.result() == text == (await job.info()).progress.message


async def test_retry_uses_no_attempt_and_abort_uses_them_all(supervisor, clock):
    attempts = []

    @background(attempts=5)
    async def steer():
        attempts.append(current_job().attempt)
        raise Retry(after=30) if len(attempts) < 3 else Abort("why")

    job = steer()
    await settle(supervisor, clock, 29)
    assert (attempts, await state(job)) == ([1], "scheduled")
    await settle(supervisor, clock, 2)
    await settle(supervisor, clock, 31)
    info = await job.info()
    assert (attempts, info.state, info.error) == ([1, 1, 1], "dead", "Abort: why")
    assert len(info.failures) == 1


async def test_abort_works_from_inside_a_task_group(in_memory):
    async def part():
        raise Abort("why")

    @background
    async def whole():
        async with asyncio.TaskGroup() as group:
            group.create_task(part())

    assert (await reaches(whole(), "dead")).error == "Abort: why"


async def test_each_failure_is_logged_once_without_arguments(in_memory, caplog):
    caplog.set_level("DEBUG", "bgtasks")

    @background(name="charge", backoff=0)
    async def charge(card: str):
        raise ValueError("declined")

    job = charge("-".join("4242"))
    await in_memory.wait_idle()
    records = logged(caplog, f"Job {job.id} of charge")
    assert [record.levelname for record in records] == ["WARNING", "WARNING", "ERROR"]
    assert "attempt 3 of 3" in records[2].getMessage()
    assert records[0].exc_info[2].tb_frame.f_code.co_name == "charge"
    assert "4-2-4-2" not in caplog.text


@pytest.mark.parametrize("kind", ["async", "def"])
async def test_injections_are_made_for_each_attempt_and_closed_before_its_outcome(in_memory, kind):
    events = []

    def session():
        events.append("open")
        yield "session"
        events.append("commit")
        if events.count("commit") == 1:
            raise OSError("The commit failed.")

    async def client():
        yield "client"

    def in_thread(*, db=inject(session), http=inject(client), n=inject(lambda: 1)):
        return [db, http, n]

    async def on_loop(*, db=inject(session), http=inject(client), n=inject(lambda: 1)):
        return [db, http, n]

    job = background(backoff=0)(in_thread if kind == "def" else on_loop)()
    assert await job.result() == ["session", "client", 1]
    assert (events, (await job.info()).attempt) == (["open", "commit"] * 2, 2)


async def test_only_the_named_context_variables_come_along(url, start):
    tenant, other = ContextVar("tenant", default=None), ContextVar("other", default=None)

    @background
    def look():
        seen = [tenant.get(), other.get()]
        tenant.set("leak"), other.set("leak")
        return seen

    other.set("from before the start")
    await start(url, context=[tenant])
    assert await look().result() == [None, None]
    tenant.set("acme")
    assert await look().result() == ["acme", None]


async def test_wrappers_surround_every_attempt_in_order(in_memory):
    events = []

    @in_memory.wrap_attempts
    @contextmanager
    def outer(job):
        events.append(f"outer {job.attempt}")
        try:
            yield
        except KeyError:
            events.append("saw the error")
            raise

    @in_memory.wrap_attempts
    @asynccontextmanager
    async def inner(job):
        events.append("inner")
        yield

    @background(backoff=0)
    async def second_time():
        return {2: "done"}[current_job().attempt]

    assert await second_time().result() == "done"
    assert events == ["outer 1", "inner", "saw the error", "outer 2", "inner"]


async def test_a_job_knows_itself_and_other_code_does_not(in_memory, clock):
    @background(name="me", queue="q")
    async def me(n: int, unit: str = "m"):
        job = current_job()
        return [job.id, job.task, job.queue, job.arguments["n"], job.scheduled_at.timestamp()]

    job = me(1)
    assert await job.result() == [job.id, "me", "q", 1, clock.now()]
    with pytest.raises(RuntimeError, match="only inside a job"):
        await me.now(1)


async def test_a_job_that_blocks_the_loop_is_named(in_memory, caplog):
    @background(name="blocker")
    async def blocker():
        deadline = time.monotonic() + 20
        while not logged(caplog, "blocked the event loop") and time.monotonic() < deadline:
            time.sleep(0.01)

    job = blocker()
    await until(lambda: logged(caplog, f"Job {job.id} of blocker has blocked"))
