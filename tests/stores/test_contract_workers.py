"""Opening a store, and workers that join, compete, leave and die."""

import asyncio
import time

import pytest

from bgtasks.errors import StoreError
from bgtasks.stores import store_for
from bgtasks.stores.rows import Outcome, ScheduleRow, Status, Swap
from tests.stores.driver import NOW, dumped, ids, job, room

PATIENCE = 30


async def until_alone(worker):
    """Wait for every other presence to end. On a server, that can take a lease's length."""
    async with asyncio.timeout(PATIENCE):
        while (await worker.store.census()).workers != [worker.worker]:
            await asyncio.sleep(0.05)


async def recover(worker, jobs):
    """A store may hold back from judging others while its own lease is late, so keep asking."""
    async with asyncio.timeout(PATIENCE):
        while (jobs := jobs - await worker.store.recover(worker.now, 2)) > 0:
            await asyncio.sleep(0.05)
    assert jobs == 0


async def test_a_store_is_not_created_unless_that_is_asked_for(shared_url, join):
    store = store_for(shared_url)
    with pytest.raises(StoreError):
        await store.open(create=False)
    await (await join(shared_url)).insert(job("a"))
    await store.open(create=False)
    try:
        assert await store.cancel(["a"], NOW) == 1
    finally:
        await store.close()


async def test_a_closed_store_opens_again_on_another_loop(worker):
    async def visit():
        await worker.store.open(create=False)
        try:
            return await worker.cancel("a")
        finally:
            await worker.store.close()

    await worker.insert(job("a"))
    await worker.store.close()
    assert await asyncio.to_thread(asyncio.run, visit()) == 1
    await worker.start()
    assert await worker.statuses() == {"a": "cancelled"}


async def test_two_stores_share_nothing(worker, url, join):
    await worker.insert(job("a"))
    assert await (await join(url if url == "memory://" else f"{url}2")).statuses() == {}


async def test_a_store_says_where_it_is_and_what_time_it_is_there(worker):
    assert worker.store.location
    assert await worker.store.time() in (None, pytest.approx(time.time(), abs=PATIENCE))


@pytest.mark.parametrize("fields", [{}, {"runs_jobs": False, "queues": []}, {"queues": ["é", "b"]}])
async def test_the_census_lists_a_worker_until_it_leaves(url, join, fields):
    worker = await join(url, **fields)
    assert (await worker.store.census()).workers == [worker.worker]
    await worker.store.leave(NOW, lingering=False)
    assert (await worker.store.census()).workers == []


async def test_owned_lists_held_and_running_jobs(worker):
    await worker.finished(job("a"), "scheduled", run_at=NOW)
    await worker.claim()
    await worker.commit(hold=[job("b"), job("c")], insert=[job("d")])
    await worker.cancel("c")
    assert sorted(await worker.store.owned()) == [("a", "running", 2, 1), ("b", "held", 0, 0)]


async def test_leaving_hands_jobs_back_and_counts_no_crash(worker):
    await worker.limit(2)
    await worker.run(job("a"), job("b", unique_key="b"))
    await worker.insert(job("c", after=("b",), unique_key="c"))
    await worker.hold(job("d", unique_key="b"), job("e", unique_key="c"))
    await worker.cancel("b")
    for _ in range(2):
        await worker.store.leave(NOW + 1, lingering=False)
    assert await worker.store.owned() == []
    assert await worker.statuses() == {
        "a": "ready",
        "b": "cancelled",
        "c": "cancelled",
        "d": "ready",
        "e": "parked",
    }
    await worker.rejoin()
    [again] = (await worker.commit(claim=room(1))).claimed
    assert (again.id, again.run, again.used, again.crashes) == ("a", 2, 0, 0)


async def test_a_presence_outlasts_closing_the_store(worker):
    await worker.run(job("a"))
    await worker.cancel("a")
    await worker.rejoin()
    assert await worker.store.recover(NOW + 10**6, 2) == 0
    assert (await worker.commit()).cancelling == []
    assert await worker.statuses() == {"a": "running"}


async def test_recovery_takes_back_the_jobs_of_workers_whose_presence_has_ended(worker):
    await worker.run(job("lingered"))
    await worker.store.leave(NOW, lingering=True)
    await worker.rejoin()
    await worker.limit(1, task="other")
    await worker.store.load([dumped("twice", crashes=1)], NOW)
    await worker.insert(job("once", task="other"), job("stopped"), job("child", after=("stopped",)))
    await worker.claim()
    await worker.hold(job("held"))
    await worker.cancel("stopped")
    await worker.rejoin()
    assert await worker.store.recover(NOW, 2) == 0

    for presence in worker.presences[:2]:
        await asyncio.to_thread(presence.end)
        presence.end()
    await until_alone(worker)
    await recover(worker, jobs=5)
    assert await worker.store.recover(NOW, 2) == 0
    dumps = await worker.dumps()
    assert {id: (one.row.status, one.row.crashes, one.suspect) for id, one in dumps.items()} == {
        "lingered": ("ready", 0, False),
        "once": ("ready", 1, False),
        "twice": ("ready", 2, True),
        "held": ("ready", 0, False),
        "stopped": ("cancelled", dumps["stopped"].row.crashes, False),
        "child": ("cancelled", 0, False),
    }
    assert await worker.claim() == ["held", "lingered", "once"]


async def test_a_recovered_workers_late_outcome_is_rejected(shared_url, join):
    late, heir = await join(shared_url), await join(shared_url)
    await late.run(job("a"))
    late.presences[0].end()
    await recover(heir, jobs=1)
    assert await heir.claim() == ["a"]
    reply = await late.commit(outcomes=[Outcome("a", 1, Status.SUCCEEDED, 1, jobs=[job("b")])])
    assert reply.rejected == 1
    assert await heir.statuses() == {"a": "running"}


async def crowd(url, join):
    return [await join(url) for _ in range(3)]


async def test_competing_workers_claim_each_job_once(shared_url, join):
    async def drain(worker):
        taken = []
        while claimed := await worker.claim(7):
            taken += claimed
        return taken

    workers = await crowd(shared_url, join)
    jobs = [job(f"{n:03}") for n in range(200)]
    await workers[0].insert(*jobs)
    shares = await asyncio.gather(*map(drain, workers))
    assert sorted(id for share in shares for id in share) == ids(jobs)


@pytest.mark.parametrize("limit", [{"concurrency": 2}, {"rate": 2}])
async def test_competing_workers_keep_to_a_limit(shared_url, join, limit):
    workers = await crowd(shared_url, join)
    await workers[0].limit(**limit)
    for key in "vwxyz":
        await asyncio.gather(
            *(
                worker.commit(insert=[job(f"{key}{n}", queue=f"q{n}", limit_key=key)], claim=room())
                for n, worker in enumerate(workers)
            )
        )
    await workers[0].claim()
    running = [row.id[0] for row in await workers[0].rows() if row.status == "running"]
    assert running == list("vvwwxxyyzz")


async def test_competing_workers_store_one_job_for_a_key(shared_url, join):
    workers = await crowd(shared_url, join)
    for key in "vwxyz":
        await asyncio.gather(
            *(worker.insert(job(f"{key}{n}", unique_key=key)) for n, worker in enumerate(workers))
        )
    assert [id[0] for id in await workers[0].statuses()] == list("vwxyz")


async def test_a_child_stored_while_its_parent_succeeds_is_not_left_waiting(shared_url, join):
    one, another = await join(shared_url), await join(shared_url)
    parents = [job(f"p{n}") for n in range(20)]
    await one.run(*parents)
    for id in ids(parents):
        await asyncio.gather(
            one.commit(outcomes=[Outcome(id, 1, Status.SUCCEEDED, 1)]),
            another.insert(job(f"{id}-child", after=(id,))),
        )
    assert len(await one.claim()) == 20


async def test_one_of_several_competing_swaps_applies(shared_url, join):
    workers = await crowd(shared_url, join)
    for expected, version in [(None, "1"), ("1", "2")]:
        row = ScheduleRow("s", version, NOW, "{}")
        results = await asyncio.gather(
            *(
                worker.store.swap_schedules([Swap("s", expected, row, [job(f"{version}{n}")])], NOW)
                for n, worker in enumerate(workers)
            )
        )
        assert sorted(results) == [[False], [False], [True]]
    assert len(await workers[0].rows()) == 2


@pytest.mark.parametrize("change", ["insert", "schedule", "cancel", "retry", "resume", "leave"])
async def test_a_worker_hears_of_what_another_leaves_for_it(shared_url, join, change):
    idle, other = await join(shared_url), await join(shared_url)
    await idle.run(job("mine"))
    await other.finished(job("dead"), "dead")
    await other.run(job("theirs"))
    await other.store.pause("paused", True)
    await other.insert(job("paused", queue="paused"))
    assert await idle.claim() == []
    idle.bell.rung.clear()
    await {
        "insert": lambda: other.insert(job("a")),
        "schedule": lambda: other.insert(job("a", run_at=NOW + 1)),
        "cancel": lambda: other.cancel("mine"),
        "retry": lambda: other.retry("dead"),
        "resume": lambda: other.store.pause("paused", False),
        "leave": lambda: other.store.leave(NOW, lingering=False),
    }[change]()
    assert await asyncio.to_thread(idle.bell.rung.wait, PATIENCE)
