"""Concurrency and rate limits."""

import pytest

from bgtasks.stores.contract import LIMIT_WINDOW, RATE_BUCKETS
from bgtasks.stores.rows import Limit, Outcome, Status
from tests.stores.driver import NOW, ids, job, room


def many(count):
    return [job(f"{n:03}") for n in range(count)]


async def test_the_best_jobs_that_fit_are_ready_and_the_rest_parked(worker):
    await worker.limit(2)
    await worker.insert(job("a"), job("b"), job("c"))
    assert await worker.statuses() == {"a": "ready", "b": "ready", "c": "parked"}
    await worker.insert(job("d", priority=1))
    assert await worker.statuses() == {"a": "ready", "b": "parked", "c": "parked", "d": "ready"}
    assert await worker.claim() == ["d", "a"]
    assert await worker.commit(claim=room()) == ([], [], 0, None)


@pytest.mark.parametrize("status", ["succeeded", "dead", "cancelled", "scheduled"])
async def test_an_outcome_makes_room_for_the_same_commits_claim(worker, status):
    await worker.limit(1)
    await worker.run(job("a"))
    await worker.insert(job("b"), job("c"))
    outcome = Outcome("a", 1, Status(status), 1, NOW + 9 if status == "scheduled" else None)
    assert ids((await worker.commit(outcomes=[outcome], claim=room())).claimed) == ["b"]


async def test_each_key_of_each_task_has_the_limit_to_itself(worker):
    await worker.limit(1)
    await worker.limit(1, task="other")
    await worker.insert(
        *(
            job(f"{task}-{key}-{n}", task=task, limit_key=key)
            for task in ("task", "other")
            for key in ("", "x")
            for n in range(2)
        )
    )
    assert await worker.claim() == ["other--0", "other-x-0", "task--0", "task-x-0"]


async def test_blocked_jobs_do_not_stand_in_the_way(worker):
    await worker.limit(1)
    await worker.insert(*many(300), job("x", limit_key="x"), job("y", task="other"))
    assert await worker.claim(3) == ["000", "x", "y"]


@pytest.mark.parametrize("limit", [{"concurrency": 3}, {"rate": 3}])
async def test_a_limit_holds_across_queues_in_one_claim(worker, limit):
    await worker.limit(**limit)
    await worker.insert(*(job(f"{queue}{n}", queue=queue) for queue in "xy" for n in range(2)))
    assert set((await worker.statuses()).values()) == {"ready"}
    assert len(await worker.claim()) == 3
    assert sorted((await worker.statuses()).values()) == ["parked", *["running"] * 3]


async def test_a_paused_queue_uses_up_no_room(worker):
    await worker.limit(1)
    await worker.store.pause("paused", True)
    await worker.insert(job("a", queue="paused"), job("b"))
    assert await worker.claim() == ["b"]
    await worker.store.pause("paused", False)
    assert await worker.claim() == []


@pytest.mark.parametrize("remove", ["cancel", "delete"])
async def test_removing_a_ready_job_lets_the_next_one_in(worker, remove):
    await worker.limit(1)
    await worker.insert(job("a"), job("b"))
    await getattr(worker, remove)("a")
    assert (await worker.row("b")).status == "ready"


async def test_a_job_that_is_being_cancelled_keeps_its_place(worker):
    await worker.limit(1)
    await worker.run(job("a"))
    await worker.cancel("a")
    await worker.insert(job("b"))
    assert await worker.claim() == []


async def test_every_way_into_the_line_meets_the_limit(worker):
    await worker.limit(1)
    await worker.finished(job("retried"), "dead")
    await worker.run(job("running"), job("parent", task="other"))
    await worker.hold(job("held"))
    await worker.insert(job("due", run_at=NOW + 1), job("child", after=("parent",)))
    await worker.insert(job("orphan", after=("unknown",)))
    worker.now += 1
    await worker.retry("retried")
    await worker.finish("parent", jobs=[job("left")])
    await worker.commit(release=["held"])
    parked = [id for id, status in (await worker.statuses()).items() if status == "parked"]
    assert parked == ["child", "due", "held", "left", "orphan", "retried"]


async def test_debouncing_moves_a_job_to_its_new_limit_key(worker):
    await worker.limit(1)
    await worker.run(job("a", limit_key="full"))
    await worker.insert(job("b", unique_key="k", debounce=True), job("c"))
    await worker.insert(job("d", unique_key="k", debounce=True, limit_key="full"))
    assert await worker.statuses() == {"a": "running", "b": "parked", "c": "ready"}


async def test_a_wide_limit_is_let_through_a_window_at_a_time(worker):
    await worker.limit(LIMIT_WINDOW + 10)
    await worker.insert(*many(LIMIT_WINDOW + 20))
    assert list((await worker.statuses()).values()) == ["ready"] * LIMIT_WINDOW + ["parked"] * 20
    reply = await worker.commit(claim=room())
    assert len(reply.claimed) == LIMIT_WINDOW
    assert reply.next_due <= NOW
    assert len(await worker.claim()) == 10


async def test_a_rate_counts_the_claims_of_any_period(worker):
    await worker.limit(rate=3, period=64)
    await worker.insert(*many(9))
    assert len(await worker.claim(2)) == 2
    await worker.finish("000")
    worker.now = NOW + 30
    reply = await worker.commit(claim=room())
    assert (len(reply.claimed), reply.next_due) == (1, NOW + 64)
    worker.now = NOW + 63.9
    assert await worker.claim() == []
    worker.now = NOW + 64
    reply = await worker.commit(claim=room())
    assert (len(reply.claimed), reply.next_due) == (2, NOW + 94)


async def test_a_rate_counts_each_attempt_and_outlasts_its_jobs(worker):
    await worker.limit(rate=2)
    await worker.finished(job("a"), "scheduled", run_at=NOW)
    await worker.claim()
    await worker.finish("a")
    await worker.delete("a")
    await worker.store.prune([], NOW + 1, 100)
    await worker.insert(job("b"), job("c", limit_key="x"))
    assert await worker.claim() == ["c"]


async def test_a_bucket_counts_until_one_period_after_its_latest_claim(worker):
    await worker.limit(rate=2, period=RATE_BUCKETS)
    await worker.insert(*many(4))
    await worker.claim(1)
    worker.now += 0.5
    await worker.claim(1)
    worker.now = NOW + RATE_BUCKETS
    assert await worker.claim() == []
    worker.now += 0.5
    assert len(await worker.claim()) == 2


async def test_the_room_is_what_both_limits_allow(worker):
    await worker.limit(concurrency=2, rate=3, period=64)
    await worker.insert(*many(6))
    assert await worker.claim() == ["000", "001"]
    await worker.finish("000")
    await worker.finish("001")
    assert await worker.claim() == ["002"]
    worker.now += 64
    assert await worker.claim() == ["003"]


async def test_a_declared_limit_applies_to_stored_and_running_jobs(worker):
    await worker.run(job("a"))
    await worker.insert(job("b"), job("c"), job("d"))
    for concurrency, ready in [(2, 1), (1, 0), (3, 2)]:
        await worker.limit(concurrency)
        line = ["ready"] * ready + ["parked"] * (3 - ready)
        assert list((await worker.statuses()).values()) == ["running", *line]
    await worker.store.declare({"task": None}, NOW, replace=True)
    assert await worker.claim() == ["b", "c", "d"]
    await worker.finish("a")
    await worker.limit(4)
    await worker.insert(job("e"), job("f"))
    assert await worker.claim() == ["e"]


async def test_declaring_a_rate_again_does_not_forget_its_claims(worker):
    await worker.limit(rate=2)
    await worker.insert(*many(5))
    await worker.claim()
    await worker.limit(rate=2)
    assert await worker.claim() == []
    await worker.limit(rate=3)
    assert await worker.claim() == ["002"]


async def test_without_replace_only_missing_limits_are_added(worker):
    await worker.limit(1)
    await worker.insert(job("a"), job("b"), *(job(id, task="other") for id in "xyz"))
    two = Limit(2, None, 1)
    await worker.store.declare({"task": two, "other": two}, NOW, replace=False)
    await worker.store.declare({"task": None}, NOW, replace=False)
    assert await worker.claim() == ["a", "x", "y"]
