"""What a test can list, assert, drain and advance."""

import asyncio
from datetime import UTC, datetime, timedelta
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, SecretStr

from bgtasks import Abort, JobInfo, NotFound, Retry, Supervisor, background, current_job
from bgtasks.testing import BackgroundJobs

MONDAY = datetime(2030, 1, 7, 12, tzinfo=UTC)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def send(ran):
    @background(name="mail.send")
    async def send(to: str, subject: str = "Hello"):
        ran.append(to)
        return to.upper()

    return send


def test_nothing_runs_until_it_is_drained(background_jobs, send, ran):
    send("a")
    send("b")
    assert [job.arguments for job in background_jobs.enqueued()] == [{"to": "a"}, {"to": "b"}]
    assert ran == []
    background_jobs.drain()
    assert ran == ["a", "b"]
    assert background_jobs.enqueued() == []
    assert [job.result for job in background_jobs.all(send, state="Succeeded")] == ["A", "B"]
    send("c")
    assert background_jobs.assert_enqueued("send", "c").state == "queued"
    assert ran == ["a", "b"]


def test_arguments_match_by_position_name_default_or_omission(background_jobs, send):
    job = send("a")
    assert background_jobs.assert_enqueued(send).id == job.id
    background_jobs.assert_enqueued(send, "a", "Hello")
    background_jobs.assert_enqueued(send, to="a")
    background_jobs.assert_not_enqueued(send, subject="Bye")


def test_arguments_match_as_the_values_that_were_passed(background_jobs):
    class Order(BaseModel):
        id: UUID

    @background
    def ship(order: Order, key: SecretStr, **labels: str): ...

    order = Order(id=uuid4())
    ship(order, SecretStr("hunter2"), task="x", size="L")
    background_jobs.assert_enqueued(ship, order, SecretStr("hunter2"), task="x")
    with pytest.raises(AssertionError) as failure:
        background_jobs.assert_enqueued(ship, size="S")
    assert "hunter2" not in str(failure.value)


def test_a_failed_assertion_shows_what_was_there(background_jobs, send):
    with pytest.raises(AssertionError, match="No job was made at all"):
        background_jobs.assert_enqueued(send)
    send("a")
    background_jobs.drain()
    send("b")
    with pytest.raises(AssertionError) as failure:
        background_jobs.assert_enqueued(send, "a")
    assert str(failure.value).splitlines() == [
        "No job of mail.send(to='a') is enqueued. These jobs were made:",
        "  succeeded  mail.send(to='a')",
        "  queued     mail.send(to='b')",
    ]
    with pytest.raises(AssertionError, match=r"any task, but found:\n.*to='b'"):
        background_jobs.assert_not_enqueued()


def test_a_mistaken_assertion_cannot_pass(background_jobs, send):
    with pytest.raises(TypeError, match="too"):
        background_jobs.assert_not_enqueued(send, too="a")
    with pytest.raises(TypeError, match="not a task"):
        background_jobs.assert_not_enqueued(print)
    with pytest.raises(NotFound, match="sned"):
        background_jobs.assert_not_enqueued("sned")
    with pytest.raises(TypeError, match="Name the task"):
        background_jobs.assert_not_enqueued(to="a")


def test_a_drain_runs_the_jobs_that_jobs_make_or_wait_for(background_jobs, send, ran):
    @background
    async def countdown(n: int):
        if n:
            countdown(n - 1)
        else:
            ran.append(await send("lift-off").result())

    send.using(after=[countdown(20)])("dependant")
    background_jobs.drain()
    assert ran == ["dependant", "lift-off", "LIFT-OFF"]


@pytest.mark.parametrize("error", [KeyError("x"), Abort("no"), SystemExit(3), AssertionError()])
def test_a_drain_raises_the_jobs_own_error(background_jobs, send, ran, error):
    @background(name="broken")
    def broken():
        raise error

    job = broken()
    send("a")
    with pytest.raises(type(error)) as raised:
        background_jobs.drain()
    assert raised.value is error
    assert error.__notes__ == [f"Raised by job {job.id} of broken."]
    assert raised.traceback[-1].name == "broken"
    assert ran == ["a"]
    background_jobs.drain()


def test_a_drain_raises_a_timeout(background_jobs):
    @background(timeout=0.01)
    async def slow():
        await asyncio.Event().wait()

    slow()
    with pytest.raises(TimeoutError, match="past its timeout"):
        background_jobs.drain()


@pytest.mark.background_jobs(timeout=1)
def test_a_drain_that_cannot_end_names_the_task(background_jobs):
    released = asyncio.Event()

    @background(name="stuck")
    async def stuck():
        await released.wait()

    with Supervisor(shutdown_timeout=0):
        stuck()
        with pytest.raises(TimeoutError, match="still running after 1 s: stuck"):
            background_jobs.drain()


@pytest.mark.background_jobs(timeout=0.05)
async def test_waiting_for_a_job_that_nobody_runs_names_the_fix(background_jobs, send):
    with pytest.raises(RuntimeError, match=r"Call background_jobs\.drain"):
        await send("a").result(timeout=10)


def test_retries_run_at_their_times_and_end_in_a_dead_letter(background_jobs, ran):
    @background
    def bury(job: JobInfo):
        ran.append(job.error)

    @background(attempts=3, backoff=lambda attempt: 60 * attempt, on_dead=bury)
    async def flaky():
        ran.append((background_jobs.now - start).total_seconds())
        raise OSError("down")

    start = background_jobs.now
    flaky()
    background_jobs.advance("1h", raise_errors=False)
    assert ran == [0, 60, 180, "OSError: down"]
    assert background_jobs.now == start + timedelta(hours=1)
    assert len(background_jobs.all(flaky, state="dead")) == 1


def test_an_error_stops_the_clock_but_retry_is_no_error(background_jobs):
    start = background_jobs.now

    @background
    async def poll():
        if background_jobs.now < start + timedelta(seconds=30):
            raise Retry(after=10)
        raise LookupError

    poll()
    with pytest.raises(LookupError):
        background_jobs.advance(3600)
    assert background_jobs.now == start + timedelta(seconds=30)


def test_a_delay_ends_exactly(background_jobs, send, ran):
    send.using(delay=60)("a")
    background_jobs.advance(59)
    assert ran == []
    background_jobs.advance(timedelta(seconds=1))
    assert ran == ["a"]


def test_a_rate_limit_follows_the_clock(background_jobs, ran):
    @background(rate="2/m")
    async def limited():
        ran.append(1)

    for _ in range(5):
        limited()
    background_jobs.drain()
    assert len(ran) == 2
    background_jobs.advance("3m")
    assert len(ran) == 5


@pytest.mark.background_jobs(now=MONDAY)
def test_every_tick_runs_at_its_time_and_is_kept(background_jobs, ran):
    @background(cron="0 9 * * mon-fri")
    async def digest():
        ran.append((current_job().scheduled_at, background_jobs.now))

    @background(every="1d")
    def sweep(): ...

    background_jobs.advance(MONDAY + timedelta(weeks=1))
    assert len(background_jobs.all(sweep)) == 7
    with pytest.raises(ValueError, match="cannot go back"):
        background_jobs.advance(MONDAY)
    mornings = [MONDAY.replace(day=day, hour=9) for day in (8, 9, 10, 11, 14)]
    assert ran == list(zip(mornings, mornings, strict=True))


def test_a_tick_runs_once_when_a_call_came_before_the_app(background_jobs, send, ran):
    @background(every=60)
    def tick():
        ran.append("tick")

    send("a")
    with Supervisor():
        background_jobs.advance(60)
    assert ran == ["a", "tick"]


async def test_an_async_test_runs_jobs_on_its_own_loop(background_jobs):
    loop = asyncio.get_running_loop()

    @background(delay=5)
    async def where() -> bool:
        return asyncio.get_running_loop() is loop

    job = where()
    with pytest.raises(RuntimeError, match="await drain_async"):
        background_jobs.drain()
    await background_jobs.advance_async(5)
    assert await job.result() is True


async def test_listing_needs_no_turn_of_the_supervisors_loop(background_jobs, send, ran):
    async with Supervisor() as supervisor:
        for _ in range(3):
            send.using(unique=True)("a")
        assert len(background_jobs.enqueued()) == 1
        await supervisor.schedules.upsert("hourly", send, every="1h", kwargs={"to": "b"})
        await background_jobs.advance_async("2h")
    assert ran == ["a", "b", "b"]


async def test_it_is_a_context_manager_that_leaves_no_trace(send, ran):
    with pytest.raises(RuntimeError, match="async with"), BackgroundJobs():
        pass
    async with BackgroundJobs() as jobs:
        send("a")
        await jobs.drain_async()
        with pytest.raises(RuntimeError, match="in use already"):
            await BackgroundJobs().__aenter__()
    assert ran == ["a"]
    with pytest.raises(RuntimeError, match="no supervisor is open"):
        send("b")
    with pytest.raises(RuntimeError, match="inside `with"):
        jobs.enqueued()


def test_a_supervisor_that_was_open_already_gets_its_own_store_back(send, ran):
    with Supervisor() as supervisor:
        real = send.using(delay=60)("real")
        with BackgroundJobs() as jobs:
            send("test")
            assert [job.arguments["to"] for job in jobs.all()] == ["test"]
        assert asyncio.run(send("after").result()) == "AFTER"
        assert [job.id for job in asyncio.run(supervisor.jobs(state="scheduled"))] == [real.id]
    assert ran == ["after"]
