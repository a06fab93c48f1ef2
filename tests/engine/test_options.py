"""What each option does to a job at run time."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta

import pytest

from bgtasks import Abort, JobFailed, JobInfo, Supervisor, background, batch, current_job
from bgtasks.tasks.definition import registry
from tests.engine.helpers import Gate, reaches, recorder, settle, state, until


def failing(**options):
    @background(name="failing", **options)
    async def fail(value=None):
        raise ValueError(f"attempt {current_job().attempt}")

    return fail


async def delays(supervisor, clock, job):
    """Run a failing job to its death, and list the waits between its attempts."""
    waits = []
    await supervisor.wait_idle()
    while (info := await job.info()).state == "scheduled":
        waits.append(info.scheduled_at.timestamp() - clock.now())
        await settle(supervisor, clock, waits[-1] + 0.001)
    return waits


async def test_higher_priority_runs_first_and_then_the_oldest(url, start):
    record, seen = recorder(priority=1)
    supervisor = await start(url, concurrency=1)
    async with batch():
        record.using(priority=-5)("last")
        record("second"), record("third")
        record.using(priority=9)("first")
    await supervisor.wait_idle()
    assert seen == ["first", "second", "third", "last"]


async def test_only_the_named_queues_are_served_each_to_its_limit(url, start):
    gate = Gate()
    supervisor = await start(url, queues={"mail": 2, "video": 1})
    async with batch():
        for queue in ["mail", "video", "default"] * 3:
            gate.task.using(queue=queue)(queue)
    await gate.holds(3)
    assert sorted(gate.inside) == ["mail", "mail", "video"]
    gate.open()
    await supervisor.wait_idle()
    assert [job.queue for job in await supervisor.jobs(state="queued")] == ["default"] * 3


async def test_concurrency_is_counted_for_each_queue(url, start):
    gate = Gate()
    await start(url, concurrency=2)
    async with batch():
        for queue in "ababab":
            gate.task.using(queue=queue)(queue)
    await gate.holds(4)
    assert sorted(gate.inside) == list("aabb")


async def test_a_job_is_dead_after_three_attempts_with_doubling_delays(supervisor, clock):
    job = failing()()
    first, second = await delays(supervisor, clock, job)
    assert 0.999 < first < 1.201 and 1.999 < second < 2.401
    info = await job.info()
    assert (info.state, info.attempt, info.error) == ("dead", 3, "ValueError: attempt 3")
    assert [failure.attempt for failure in info.failures] == [1, 2, 3]
    assert "in fail\n" in info.failures[0].traceback
    with pytest.raises(JobFailed, match="attempt 3") as caught:
        await job.result()
    assert caught.value.info == info


@pytest.mark.parametrize(
    ("backoff", "expected"),
    [
        (timedelta(minutes=50), [pytest.approx(3300, abs=301), 3600, 3600]),
        (lambda attempt: attempt * 7, [7, 14, 21]),
        (lambda attempt: "soon", [pytest.approx(n * 1.1, rel=0.1) for n in (1, 2, 4)]),
    ],
    ids=["capped", "function", "broken function"],
)
async def test_backoff(in_memory, clock, backoff, expected):
    job = failing(backoff=backoff).using(attempts=4)()
    assert [round(wait, 3) for wait in await delays(in_memory, clock, job)] == expected


async def test_a_timeout_cancels_an_async_attempt(supervisor):
    gate = Gate(backoff=0, attempts=2)
    info = await reaches(gate.task.using(timeout=0.01)(), "dead")
    assert (len(gate.entered), gate.inside) == (2, [])
    assert info.error == "TimeoutError: The attempt ran past its timeout of 0.01 s."


async def test_a_thread_past_its_timeout_keeps_its_job_and_its_slot(url, start):
    told, let_go, runs = threading.Event(), threading.Event(), []
    record, seen = recorder()

    @background(timeout=0.02, backoff=0, attempts=2)
    def slow():
        runs.append(current_job().attempt)
        while not current_job().stopping:
            told.wait(0.002)
        told.set()
        let_go.wait()

    supervisor = await start(url, concurrency=1)
    job = slow()
    await until(told.is_set)
    await record()
    assert (await state(job), runs, seen) == ("running", [1], [])
    let_go.set()
    await supervisor.wait_idle()
    assert (await state(job), runs, seen) == ("dead", [1, 2], [None])


@pytest.mark.parametrize("replay", [True, False])
async def test_a_shutdown_requeues_a_job_unless_it_must_not_replay(shared_url, start, replay):
    gate = Gate(replay=replay)
    async with Supervisor(shared_url, shutdown_timeout=0):
        id = gate.task().id
        await gate.holds(1)
    info = await (await start(shared_url, run_jobs=False)).job(id).info()
    assert (info.state, info.attempt, info.crashes) == (("dead", 1, 0), ("queued", 0, 0))[replay]


async def test_on_dead_gets_the_dead_job_and_its_own_death_calls_nobody(url, start):
    letters = []

    @background
    async def default_handler(info: JobInfo):
        letters.append(("default", info))

    @background
    async def own_handler(info: JobInfo):
        letters.append(("own", info))
        raise Abort("The handler fails too.")

    @background
    async def aborts():
        raise Abort("no")

    supervisor = await start(url, on_dead=default_handler)
    jobs = [failing(attempts=1, on_dead=own_handler)("x"), aborts()]
    await supervisor.wait_idle()
    assert len(letters) == 2
    assert dict(letters) == {"own": await jobs[0].info(), "default": await jobs[1].info()}


async def test_delay_and_at(supervisor, clock):
    record, seen = recorder(delay=10)
    job = record("declared")
    record.using(delay=timedelta(seconds=20))("using")
    record.using(at=datetime.fromtimestamp(clock.now() + 30, UTC))("at")
    record.using(at=datetime(2000, 1, 1, tzinfo=UTC))("past")
    await settle(supervisor, clock, 9.9)
    assert (seen, await state(job)) == (["past"], "scheduled")
    for expected in "declared", "using", "at":
        seen.clear()
        await settle(supervisor, clock, 10)
        assert seen == [expected]


async def test_a_task_limit_holds_across_supervisors_for_each_key(shared_url, start):
    gate = Gate(concurrency=2, per="value")
    first, _ = await start(shared_url), await start(shared_url)
    async with batch(supervisor=first):
        for key in "aaaaab":
            gate.task(key)
    await gate.holds(3)
    health = await first.health()
    assert (sorted(gate.inside), health["running"], health["depth"]) == (list("aab"), 3, 3)
    gate.open()
    await first.wait_idle()
    assert len(gate.entered) == 6


async def test_a_rate_lets_so_many_start_in_each_period(supervisor, clock):
    record, seen = recorder(rate="2/m")
    async with batch():
        jobs = [record(n) for n in range(5)]
    for started in 2, 4, 5:
        await jobs[started - 1].result()
        assert (await supervisor.health())["depth"] == 5 - started
        clock.advance(61)
    assert seen == [0, 1, 2, 3, 4]


async def kept(supervisor, *expected):
    async def only_those():
        return {info.id for info in await supervisor.jobs()} == {job.id for job in expected}

    await until(only_those)


async def test_retention_by_count(url, start, clock):
    (plain, _), (own, _), fail = recorder(), recorder("own", keep_count=1), failing(attempts=1)
    supervisor = await start(url, keep_count=2, keep_dead_count=1)
    rounds = []
    for _ in range(3):
        rounds.append((plain(), own(), fail()))
        await settle(supervisor, clock, 1)
    await kept(supervisor, rounds[1][0], *rounds[2])


async def test_retention_by_age_spares_what_is_still_needed(url, start, clock):
    (plain, _), (own, _), fail = recorder(), recorder("own", keep_for=500), failing(attempts=1)
    supervisor = await start(url, keep_for=10, keep_dead_for=100)
    plain()
    await plain.using(delay=1)().cancel()
    longer, window, dead, awaited = own(), plain.using(unique_for=300)(), fail(), fail()
    dependant = plain.using(after=awaited)()
    await settle(supervisor, clock, 11)
    await kept(supervisor, longer, window, dead, awaited, dependant)
    await settle(supervisor, clock, 500)
    await kept(supervisor, awaited, dependant)


async def left_by_older_code(url, clock, name):
    """The id of a stored job whose task is then forgotten."""
    before = registry.by_name
    async with Supervisor(url, run_jobs=False, clock=clock):
        job = recorder(name)[0]("text")
    registry.by_name = before
    return job.id


async def test_an_unknown_task_waits_for_a_worker_that_knows_it(shared_url, start, clock):
    id = await left_by_older_code(shared_url, clock, "old")
    supervisor = await start(shared_url)
    await supervisor.wait_idle()
    health = await supervisor.health()
    assert (health["status"], health["unknown"]) == ("degraded", 1)
    recorder("new", aliases=["old"])
    assert await supervisor.job(id).result() == "text"


async def test_arguments_that_no_longer_fit_kill_only_their_job(shared_url, start, clock, caplog):
    id = await left_by_older_code(shared_url, clock, "changed")

    @background(name="changed")
    async def changed(value: int):
        await asyncio.sleep(0)

    job = (await start(shared_url, concurrency=1)).job(id)
    assert await changed(1).result() is None
    info = await reaches(job, "dead")
    assert "no longer fit" in info.error and "value" in info.error
    assert "'text'" not in caplog.text
    await job.retry()
    assert len((await reaches(job, "dead")).failures) == 2
