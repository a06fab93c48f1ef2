"""Cancelling, retrying, deleting and pruning."""

import pytest

from bgtasks.stores.rows import Retention, Status, Step
from tests.stores.driver import NOW, dumped, job, room


async def one_of_each_status(worker):
    """Each job's id is its status."""
    await worker.limit(1)
    for status in ("succeeded", "dead", "cancelled"):
        await worker.finished(job(status), status)
    await worker.run(job("running"))
    await worker.hold(job("held"))
    await worker.insert(job("parked"), job("ready", task="other"))
    await worker.insert(job("scheduled", run_at=NOW + 99), job("waiting", after=("running",)))
    assert await worker.statuses() == {status: status for status in Status}
    return [status.value for status in Status]


async def test_cancel_counts_each_unfinished_job_once(worker):
    everything = await one_of_each_status(worker)
    worker.now += 1
    assert await worker.cancel(*everything, "ready", "unknown") == 6
    rows = await worker.rows()
    ended = [row.id for row in rows if (row.status, row.finished_at) == ("cancelled", NOW + 1)]
    assert ended == ["held", "parked", "ready", "scheduled", "waiting"]
    assert await worker.commit(release=["held"], claim=room()) == ([], ["running"], 0, None)


@pytest.mark.parametrize("status", ["succeeded", "dead", "cancelled", "scheduled"])
async def test_any_outcome_of_a_job_that_is_being_cancelled_cancels_it(worker, status):
    await worker.run(job("a"))
    await worker.insert(job("b", after=("a",)))
    assert [await worker.cancel("a") for _ in range(2)] == [1, 1]
    assert await worker.statuses() == {"a": "running", "b": "waiting"}
    run_at = NOW if status == "scheduled" else None
    reply = await worker.finish("a", status, run_at=run_at, result="[1]", jobs=[job("c")])
    assert reply.cancelling == []
    assert await worker.statuses() == {"a": "cancelled", "b": "cancelled"}
    row = await worker.row("a")
    assert (row.result, row.finished_at) == (None, NOW)


async def test_a_cancellation_does_not_outlast_a_retry(worker):
    await worker.run(job("a"))
    await worker.cancel("a")
    await worker.finish("a")
    await worker.retry("a")
    assert (await worker.commit(claim=room())).cancelling == []
    await worker.finish("a")
    assert await worker.statuses() == {"a": "succeeded"}


async def test_retry_takes_only_dead_and_cancelled_jobs(worker):
    everything = await one_of_each_status(worker)
    assert await worker.retry(*everything, "dead", "unknown") == 2
    assert await worker.retry(*everything) == 0
    retried = {"dead": "parked", "cancelled": "parked"}
    assert await worker.statuses() == {id: id for id in everything} | retried


async def test_a_retried_job_starts_afresh_but_keeps_its_history(worker):
    history = {"run": 4, "failures": ["[1]"], "steps": {"step": "[2]"}}
    spent = {"used": 3, "crashes": 2, "error": "Oops", "suspect": True, "orphan": True}
    dead = dumped("a", status=Status.DEAD, finished_at=NOW, run_at=NOW + 99, **history, **spent)
    await worker.store.load([dead], NOW)
    worker.now += 5
    await worker.retry("a")
    assert await worker.dumps() == {"a": dumped("a", run_at=NOW + 5, **history)}
    [claimed] = (await worker.commit(claim=room())).claimed
    assert claimed.run == 5


async def test_retry_leaves_a_job_whose_key_another_holds(worker):
    for id in "abc":
        await worker.finished(job(id, unique_key="k"), "dead")
    assert await worker.retry("c", "b") == 1
    assert await worker.retry("a") == 0
    await worker.insert(job("d", unique_key="k"))
    assert await worker.statuses() == {"a": "dead", "b": "ready", "c": "dead"}


async def test_a_job_is_not_kept_from_a_retry_by_its_own_window(worker):
    await worker.finished(job("a", unique_key="k", unique_until=NOW + 9), "dead")
    assert await worker.retry("a") == 1


async def test_a_retried_job_whose_window_has_ended_holds_no_key(worker):
    for id in "ab":
        await worker.finished(job(id, unique_key="k", unique_until=worker.now + 1), "dead")
        worker.now += 1
    assert await worker.retry("a", "b") == 2


async def test_a_retry_looks_at_edges_again(worker):
    await worker.insert(job("b"), job("a", after=("b",)))
    await worker.cancel("b")
    assert await worker.retry("a") == 1
    assert await worker.statuses() == {"a": "cancelled", "b": "cancelled"}
    assert await worker.retry("a", "b") == 2
    assert await worker.statuses() == {"a": "waiting", "b": "ready"}
    await worker.cancel("a")
    await worker.delete("b")
    await worker.retry("a")
    [claimed] = (await worker.commit(claim=room())).claimed
    assert claimed.orphan


async def test_delete_leaves_the_jobs_that_a_worker_owns(worker):
    everything = await one_of_each_status(worker)
    assert await worker.delete(*everything, "dead", "unknown") == 7
    assert await worker.delete(*everything) == 0
    assert await worker.statuses() == {"held": "held", "running": "running"}
    assert (await worker.commit()).next_due is None


@pytest.mark.parametrize("how", ["delete", "prune"])
async def test_all_that_belongs_to_a_job_goes_with_it(worker, how):
    large = f'"{"x" * 5000}"'
    await worker.run(job("a", unique_key="k", payload=large, tag="t", after=("unknown",)))
    await worker.commit(insert=[job("b", unique_key="k")], steps=[Step("a", 1, "step", "[1]")])
    await worker.finish("a", "dead", failure="[1]")
    assert await (worker.delete("a") if how == "delete" else prune(worker, keep=0)) == 1
    assert await worker.store.get(["a", "b"]) == {}
    await worker.insert(job("a"), job("b"))
    assert await worker.dumps() == {id: dumped(id) for id in "ab"}


async def test_deleting_a_job_frees_its_key(worker):
    await worker.finished(job("a", unique_key="k", unique_until=NOW + 9))
    await worker.delete("a")
    await worker.insert(job("b", unique_key="k", unique_until=NOW + 9))
    assert await worker.statuses() == {"b": "ready"}


async def test_a_duplicates_id_controls_its_original(worker):
    await worker.insert(job("a", unique_key="k"), job("b", unique_key="k"))
    assert await worker.cancel("b") == 1
    assert await worker.retry("a", "b") == 1
    assert await worker.cancel("a", "b") == 1
    assert await worker.retry("b") == 1
    assert await worker.delete("b") == 1
    assert await worker.statuses() == {}


async def test_empty_lists_are_fine(worker):
    store = worker.store
    assert (await worker.cancel(), await worker.retry(), await worker.delete()) == (0, 0, 0)
    assert await store.prune([Retention([], NOW, 0)], NOW, 9) == 0
    assert await store.swap_schedules([], NOW) == []
    await store.declare({}, NOW, replace=True)
    await store.load([], NOW)
    await store.add_tallies([], 0)
    assert await store.get([]) == {}


SCOPE = [(status, task) for status in (Status.SUCCEEDED, Status.DEAD) for task in ("task", "other")]


async def prune(worker, *, before=None, keep=None, limit=100):
    return await worker.store.prune([Retention(SCOPE, before, keep)], worker.now, limit)


async def finish_a_second_apart(worker):
    await worker.finished(job("unscoped", task="other"), "cancelled")
    for id, task, status in [
        ("d", "task", "dead"),
        ("c", "other", "succeeded"),
        ("b", "task", "succeeded"),
        ("a", "other", "dead"),
    ]:
        await worker.finished(job(id, task=task, queue=id), status)
        worker.now += 1


@pytest.mark.parametrize(
    ("rule", "left"),
    [
        ({}, "abcd"),
        ({"before": NOW + 1.5}, "ab"),
        ({"before": NOW + 9, "limit": 3}, "a"),
        ({"keep": 9}, "abcd"),
        ({"keep": 1}, "a"),
        ({"keep": 0}, ""),
        ({"keep": 0, "limit": 1}, "abc"),
        ({"before": NOW + 0.5, "keep": 2}, "ab"),
        ({"before": NOW + 2.5, "keep": 2}, "a"),
        ({"before": NOW + 0.5, "keep": 0, "limit": 2}, "ab"),
    ],
    ids=str,
)
async def test_prune_takes_the_oldest_of_a_rules_jobs_together(worker, rule, left):
    await finish_a_second_apart(worker)
    assert await prune(worker, **rule) == 4 - len(left)
    assert list(await worker.statuses()) == [*left, "unscoped"]


async def test_each_rule_has_the_limit_to_itself(worker):
    await finish_a_second_apart(worker)
    rules = [Retention(SCOPE[:2], None, 0), Retention(SCOPE[2:], None, 0)]
    assert await worker.store.prune(rules, worker.now, 1) == 2
    assert list(await worker.statuses()) == ["a", "b", "unscoped"]


async def test_a_jobs_age_runs_from_the_end_of_its_window(worker):
    await worker.finished(job("a", unique_key="k", unique_until=NOW + 10))
    worker.now = NOW + 5
    assert await prune(worker, before=NOW + 99, keep=0) == 0
    await worker.finished(job("b"))
    worker.now = NOW + 20
    assert await prune(worker, before=NOW + 9) == 1
    assert list(await worker.statuses()) == ["a"]
    assert await prune(worker, before=NOW + 11) == 1


async def test_prune_passes_over_jobs_that_an_edge_points_at(worker):
    await worker.finished(job("a"), "dead", jobs=[job("child", after=("a",))])
    worker.now += 1
    await worker.finished(job("b"), "dead")
    worker.now += 1
    assert await prune(worker, before=worker.now, limit=1) == 1
    await worker.cancel("child")
    assert await prune(worker, keep=0) == 0
    await worker.delete("child")
    assert await prune(worker, keep=0) == 1


async def test_prune_leaves_a_job_that_was_retried(worker):
    await worker.finished(job("a"), "dead")
    await worker.retry("a")
    worker.now += 9
    assert await prune(worker, before=worker.now, keep=0) == 0
