"""How jobs bear on each other: unique keys, debouncing and edges."""

import pytest

from bgtasks.stores.rows import Outcome, Status
from tests.stores.driver import NOW, job, room


def keyed(id, **fields):
    return job(id, unique_key="key", **fields)


def debounced(id, **fields):
    return keyed(id, debounce=True, **{"payload": f'"{id}"', **fields})


async def test_a_duplicate_stands_for_its_original_with_its_own_token(worker):
    await worker.insert(keyed("a", token="first"), job("z", unique_key="Key"))
    await worker.insert(keyed("b", token="second", payload="[2]"), keyed("c"))
    original = await worker.row("a")
    assert (original.token, original.payload) == ("first", "{}")
    assert await worker.store.get(["b", "c"]) == {
        "b": original._replace(token="second"),
        "c": original._replace(token=None),
    }
    assert await worker.claim() == ["a", "z"]


async def test_jobs_are_released_in_id_order(worker):
    await worker.hold(keyed("c"), keyed("a"), keyed("b"))
    await worker.commit(release=["b", "c", "a"])
    await worker.insert(job("y", unique_key="other"), job("x", unique_key="other"))
    assert await worker.statuses() == {"a": "ready", "x": "ready"}


async def test_a_held_job_neither_merges_nor_holds_its_key(worker):
    await worker.hold(keyed("a"))
    await worker.insert(keyed("b"))
    await worker.hold(keyed("c"))
    assert await worker.statuses() == {"a": "held", "b": "ready", "c": "held"}
    await worker.commit(release=["a"], drop=["c"])
    assert await worker.statuses() == {"b": "ready"}
    assert list(await worker.store.get(["a", "c"])) == ["a"]


@pytest.mark.parametrize("status", ["succeeded", "dead", "cancelled"])
async def test_a_key_is_held_while_its_job_is_unfinished(worker, status):
    await worker.run(keyed("a"))
    await worker.insert(keyed("b"))
    await worker.finish("a", "scheduled", run_at=NOW + 1)
    await worker.insert(keyed("c"))
    worker.now += 1
    await worker.claim()
    await worker.finish("a", status)
    await worker.insert(keyed("b"), keyed("d"))
    assert await worker.statuses() == {"a": status, "d": "ready"}
    assert (await worker.row("b")).id == "a"


@pytest.mark.parametrize("status", ["succeeded", "dead", "cancelled", "scheduled"])
async def test_a_window_holds_the_key_until_it_ends_finished_or_not(worker, status):
    run_at = NOW + 99 if status == "scheduled" else None
    await worker.finished(keyed("a", unique_until=NOW + 10), status, run_at=run_at)
    worker.now = NOW + 9
    await worker.insert(keyed("b", unique_until=NOW + 19))
    worker.now = NOW + 10
    await worker.insert(keyed("c", unique_until=NOW + 20))
    assert await worker.statuses() == {"a": status, "c": "ready"}


async def test_a_job_that_finishes_while_held_loses_its_window(worker):
    await worker.hold(*(keyed(id, unique_until=NOW + 10) for id in "ab"))
    await worker.finish("a", "dead")
    await worker.cancel("b")
    await worker.insert(keyed("c", unique_until=NOW + 10))
    assert await worker.statuses() == {"a": "dead", "b": "cancelled", "c": "ready"}


async def test_a_job_can_leave_a_successor_with_its_own_key(worker):
    await worker.finished(keyed("a"), jobs=[keyed("b"), keyed("c")])
    assert await worker.statuses() == {"a": "succeeded", "b": "ready"}


async def test_edges_to_a_duplicate_point_at_its_original(worker):
    await worker.run(keyed("a"))
    await worker.hold(keyed("b"))
    await worker.insert(job("c", after=("b",)), job("d", after=("a", "b")))
    await worker.commit(release=["b"])
    await worker.insert(job("e", after=("b",)), job("f", behind="b"))
    assert await worker.claim() == []
    await worker.finish("a")
    assert await worker.claim() == ["c", "d", "e", "f"]


@pytest.mark.parametrize(("status", "child"), [("succeeded", "ready"), ("cancelled", "cancelled")])
async def test_an_edge_to_a_duplicate_of_a_finished_job_is_settled(worker, status, child):
    await worker.finished(keyed("a", unique_until=NOW + 10), status)
    await worker.insert(keyed("b", unique_until=NOW + 10), job("c", after=("b",)))
    assert await worker.statuses() == {"a": status, "c": child}


async def test_a_duplicates_own_edges_go_with_it(worker):
    await worker.insert(job("a"), keyed("b"), keyed("c", after=("a",)))
    assert await worker.claim() == ["a", "b"]


async def test_debouncing_hands_over_the_latest_call(worker):
    await worker.insert(debounced("a", envelope="[1]", run_at=NOW + 5, tag="first"))
    await worker.insert(debounced("b", run_at=NOW + 8, limit_key="x", tag="second", priority=1))
    [dump] = (await worker.dumps()).values()
    row = dump.row
    assert (row.payload, row.envelope, row.run_at, dump.limit_key) == ('"b"', None, NOW + 8, "x")
    assert (row.id, row.tag, row.priority) == ("a", "first", 0)
    worker.now = NOW + 5
    assert (await worker.commit()).next_due == NOW + 8


async def test_a_debounced_original_is_lined_up_again(worker):
    await worker.insert(debounced("a"))
    await worker.insert(debounced("b", run_at=NOW + 5))
    assert await worker.statuses() == {"a": "scheduled"}
    await worker.insert(debounced("c"), debounced("d"))
    await worker.insert(debounced("c"))
    [claimed] = (await worker.commit(claim=room())).claimed
    assert (claimed.id, claimed.payload) == ("a", '"d"')


@pytest.mark.parametrize("status", ["succeeded", "dead", "cancelled"])
async def test_debouncing_a_job_that_has_been_claimed_makes_one_successor(worker, status):
    await worker.run(debounced("a"))
    await worker.insert(debounced("b"))
    await worker.finish("a", "scheduled", run_at=NOW)
    await worker.insert(debounced("c"))
    assert await worker.statuses() == {"a": "ready", "b": "waiting"}
    await worker.claim()
    await worker.finish("a", status)
    assert [(row.status, row.payload) for row in await worker.rows()] == [
        (status, '"a"'),
        ("ready", '"c"'),
    ]


async def test_debouncing_never_revives_a_finished_job(worker):
    await worker.insert(keyed("a", unique_until=NOW + 10))
    await worker.cancel("a")
    await worker.insert(debounced("b"))
    assert await worker.statuses() == {"a": "cancelled", "b": "ready"}


async def test_a_child_waits_for_all_its_parents(worker):
    await worker.run(job("a"), job("b"))
    await worker.insert(job("c", after=("a", "b", "a")))
    await worker.finish("a")
    await worker.finish("b", "scheduled", run_at=NOW)
    assert await worker.claim() == ["b"]
    worker.now += 7
    reply = await worker.commit(outcomes=[Outcome("b", 2, Status.SUCCEEDED, 2)], claim=room())
    assert [(job.id, job.run_at, job.orphan) for job in reply.claimed] == [("c", NOW + 7, False)]


async def test_a_child_also_waits_for_its_own_time(worker):
    await worker.run(job("a"))
    await worker.insert(job("b", after=("a",), run_at=NOW + 5))
    assert (await worker.row("b")).status == "waiting"
    assert (await worker.finish("a")).next_due == NOW + 5
    assert (await worker.row("b")).status == "scheduled"


async def test_all_jobs_of_a_list_exist_before_any_edge_is_looked_at(worker):
    await worker.insert(job("a", after=("b",)), job("b"))
    await worker.hold(job("c", after=("d",)), job("d"))
    await worker.commit(release=["c"])
    assert await worker.statuses() == {"a": "waiting", "b": "ready", "c": "waiting", "d": "held"}


@pytest.mark.parametrize("child_first", [True, False])
@pytest.mark.parametrize(
    ("status", "strict"), [("succeeded", "ready"), ("dead", "waiting"), ("cancelled", "cancelled")]
)
async def test_what_a_parents_end_does_to_its_children(worker, status, strict, child_first):
    children = [job("b", after=("a",)), job("c", behind="a"), job("d", after=("a",), behind="a")]
    await worker.run(job("a"))
    if child_first:
        await worker.insert(*children)
    await worker.finish("a", status)
    if not child_first:
        await worker.insert(*children)
    assert await worker.statuses() == {"a": status, "b": strict, "c": "ready", "d": strict}


async def test_a_held_child_stays_held_when_its_parent_succeeds(worker):
    await worker.run(job("a"))
    await worker.hold(job("b", after=("a",)))
    await worker.finish("a")
    assert await worker.claim() == []
    await worker.commit(release=["b"])
    assert await worker.claim() == ["b"]


async def test_a_child_runs_once_its_dead_parent_is_retried_and_succeeds(worker):
    await worker.finished(job("a"), "dead", jobs=[job("b", after=("a",))])
    await worker.retry("a")
    assert await worker.claim() == ["a"]
    await worker.finish("a")
    assert await worker.claim() == ["b"]


async def test_cancelling_runs_down_a_long_chain(worker):
    chain = [job(f"{n:03}", after=(f"{n - 1:03}",)) for n in range(1, 300)]
    await worker.insert(job("000"), *chain, job("soft", behind="299"))
    await worker.hold(job("held", after=("299",)))
    worker.now += 1
    assert await worker.cancel("000") == 1
    *cancelled, soft = await worker.rows()
    assert {(row.status, row.finished_at) for row in cancelled} == {("cancelled", NOW + 1)}
    assert soft.status == "ready"


async def test_an_outcomes_jobs_do_not_merge_into_a_child_that_it_cancels(worker):
    await worker.run(job("a"))
    await worker.insert(keyed("b", after=("a",)))
    await worker.finish("a", "cancelled", jobs=[keyed("c")])
    assert await worker.statuses() == {"a": "cancelled", "b": "cancelled", "c": "ready"}


@pytest.mark.parametrize("how", ["never stored", "dropped", "deleted"])
async def test_a_missing_parent_makes_an_orphan_that_waits_for_nothing(worker, how):
    await worker.run(job("running"))
    await worker.commit(
        hold=[job("a")] if how == "dropped" else [], insert=[job("a")] if how == "deleted" else []
    )
    await worker.insert(job("b", after=("a", "running"), run_at=NOW + 99), job("c", behind="a"))
    if how == "deleted":
        await worker.delete("a")
    reply = await worker.commit(drop=["a"] if how == "dropped" else [], claim=room())
    assert [(job.id, job.orphan) for job in reply.claimed] == [("b", True), ("c", False)]
