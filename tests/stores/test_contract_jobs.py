"""A plain job's life: holding, claiming, and what an attempt reports."""

import asyncio
import dataclasses
from contextlib import suppress

import pytest

from bgtasks.errors import StoreUnavailable
from bgtasks.stores.rows import Claimed, Commit, Outcome, Report, Status, Step
from tests.stores.driver import NOW, dumped, ids, job, room


async def test_an_empty_commit_finds_nothing(worker):
    assert await worker.commit(claim=room()) == ([], [], 0, None)


@pytest.mark.parametrize("durable", [False, True])
async def test_a_new_job_is_stored_as_it_was_given(worker, durable):
    fields = {"task": "other", "queue": "mail", "priority": -3, "payload": '{"a": 1}'}
    fields |= {"envelope": "[2]", "created_at": NOW - 2, "run_at": NOW - 1}
    fields |= {"tag": "user:1", "token": "secret"}
    await worker.commit(insert=[job("a", **fields)], durable=durable)
    assert await worker.row("a") == dumped("a", **fields).row
    assert (await worker.row("a")).status is Status.READY


async def test_a_claim_hands_over_the_job_once(worker):
    await worker.insert(job("a", payload="[1]", envelope="[2]"))
    worker.now += 5
    reply = await worker.commit(claim=room())
    assert reply.claimed == [Claimed("a", "task", "default", "[1]", "[2]", 1, 0, 0, False, NOW)]
    row = await worker.row("a")
    assert (row.status, row.run, row.used, row.started_at) == ("running", 1, 0, NOW + 5)
    assert await worker.claim() == []


async def test_a_held_job_runs_only_once_released(worker):
    await worker.hold(job("a"), job("b", run_at=NOW + 1), job("c"))
    assert await worker.claim() == []
    await worker.commit(release=["a", "b", "unknown"])
    assert await worker.statuses() == {"a": "ready", "b": "scheduled", "c": "held"}


async def test_drop_deletes_only_held_jobs(worker):
    await worker.commit(hold=[job("a"), job("b")], insert=[job("c")])
    await worker.commit(drop=["a", "c", "unknown"])
    assert await worker.statuses() == {"b": "held", "c": "ready"}


async def test_a_commit_is_applied_in_the_order_of_its_fields(worker):
    await worker.run(job("a"))
    reply = await worker.commit(
        hold=[job("b"), job("c")],
        insert=[job("b", payload="[0]"), job("d")],
        drop=["c"],
        release=["b", "c"],
        reports=[Report("a", 1, "[1]")],
        steps=[Step("a", 1, "step", "[2]", [job("e")])],
        outcomes=[Outcome("a", 1, Status.SUCCEEDED, 1, jobs=[job("f")])],
        claim=room(),
    )
    assert ids(reply.claimed) == ["b", "d", "e", "f"]
    assert reply.claimed[0].payload == "{}"
    assert (await worker.row("a")).progress == "[1]"
    assert await worker.store.steps("a") == {"step": "[2]"}


async def test_a_known_id_is_skipped(worker):
    await worker.finished(job("a"))
    before = await worker.dumps()
    await worker.commit(hold=[job("a", payload="[1]")], insert=[job("a", after=("unknown",))])
    assert await worker.dumps() == before


async def test_claims_go_by_priority_and_then_id_across_tasks(worker):
    await worker.insert(
        job("e", priority=10),
        job("d", task="other", priority=10),
        job("c", priority=2),
        job("b", task="other"),
        job("B", run_at=NOW - 1),
        job("a", run_at=NOW - 9),
        job("A", priority=-1),
        job("0", priority=-10),
    )
    assert await worker.claim(3) == ["d", "e", "c"]
    assert await worker.claim() == ["B", "a", "b", "A", "0"]


async def test_each_queue_has_slots_of_its_own(worker):
    await worker.insert(*(job(f"{queue}{n}", queue=queue) for queue in "wxyz" for n in range(3)))
    assert sorted(await worker.claim(1, w=2, x=0)) == ["w0", "w1", "y0", "z0"]
    assert await worker.claim(0, x=1) == ["x0"]


async def test_only_the_given_tasks_are_claimed(worker):
    await worker.insert(*(job(f"a{n}", task="unknown", priority=1) for n in range(300)), job("b"))
    assert await worker.claim(tasks=()) == []
    assert await worker.claim(1) == ["b"]


async def test_a_paused_queue_takes_jobs_and_gives_none(worker):
    for _ in range(2):
        await worker.store.pause("mail", True)
    await worker.insert(job("a", queue="mail"), job("b"))
    assert await worker.claim(mail=5) == ["b"]
    assert (await worker.store.census()).paused == ["mail"]
    for _ in range(2):
        await worker.store.pause("mail", False)
    assert await worker.claim() == ["a"]
    assert (await worker.store.census()).paused == []


async def test_one_suspect_is_taken_on_request_ahead_of_its_queue(worker):
    suspects = [dumped(id, suspect=True, crashes=2) for id in "xy"]
    await worker.store.load([dumped("a"), dumped("b", priority=9), dumped("c"), *suspects], NOW)
    assert await worker.claim(0, suspect=True) == []
    assert await worker.claim(2, suspect=True) == ["x", "b"]
    assert await worker.claim() == ["a", "c"]
    [last] = (await worker.commit(claim=room(suspect=True))).claimed
    assert (last.id, last.crashes) == ("y", 2)


async def test_a_claim_takes_one_suspect_over_all_queues(worker):
    await worker.store.load([dumped(id, queue=id, suspect=True) for id in "xy"], NOW)
    assert len(await worker.claim(suspect=True)) == 1


async def test_a_scheduled_job_is_lined_up_by_the_first_commit_at_its_time(worker):
    reply = await worker.insert(job("a", run_at=NOW + 20), job("b", run_at=NOW + 10))
    assert reply.next_due == NOW + 10
    worker.now = NOW + 9.999
    assert await worker.claim() == []
    worker.now = NOW + 10
    assert (await worker.commit()).next_due == NOW + 20
    assert await worker.statuses() == {"a": "scheduled", "b": "ready"}
    worker.now = NOW + 20
    reply = await worker.commit(claim=room())
    assert (ids(reply.claimed), reply.next_due) == (["a", "b"], None)


async def test_next_due_leads_through_a_crowd_that_falls_due_together(worker):
    await worker.insert(*(job(f"{n:04}", run_at=NOW + 1) for n in range(5100)))
    worker.now += 1
    while (due := (await worker.commit()).next_due) is not None:
        assert due <= worker.now
    assert [count[2:4] for count in (await worker.store.census()).counts] == [("ready", 5100)]


@pytest.mark.parametrize("status", ["succeeded", "dead", "cancelled"])
async def test_an_outcome_finishes_the_job(worker, status):
    await worker.run(job("a"))
    worker.now += 3
    await worker.finish("a", status, result="[1]", error="Oops", failure="[2]", jobs=[job("b")])
    assert await worker.row("a") == dumped("a").row._replace(
        status=status,
        started_at=NOW,
        finished_at=NOW + 3,
        run=1,
        used=1,
        result="[1]",
        error="Oops",
        failures=["[2]"],
    )
    assert await worker.store.owned() == []
    assert await worker.claim() == ["b"]


async def test_a_job_runs_again_at_the_time_that_its_outcome_names(worker):
    await worker.run(job("a"))
    outcome = Outcome("a", 1, Status.SCHEDULED, 7, run_at=NOW + 5, error="Oops", failure="[1]")
    reply = await worker.commit(outcomes=[outcome], claim=room())
    assert (reply.claimed, reply.next_due) == ([], NOW + 5)
    row = await worker.row("a")
    assert (row.status, row.finished_at, row.error) == ("scheduled", None, "Oops")
    worker.now += 5
    [again] = (await worker.commit(claim=room())).claimed
    assert (again.run, again.used, again.run_at) == (2, 7, NOW + 5)


async def test_failures_are_appended_in_order(worker):
    await worker.run(job("a"))
    failures = [f"[{n}]" for n in range(12, 0, -1)]
    for run, failure in enumerate(failures, 1):
        outcome = Outcome("a", run, Status.SCHEDULED, run, run_at=NOW, failure=failure)
        assert ids((await worker.commit(outcomes=[outcome], claim=room())).claimed) == ["a"]
    assert list((await worker.row("a")).failures) == failures


@pytest.mark.parametrize(
    ("status", "error"),
    [("succeeded", None), ("dead", None), ("scheduled", "Oops"), ("cancelled", "Oops")],
)
async def test_what_an_outcome_without_an_error_does_to_the_last_one(worker, status, error):
    await worker.finished(job("a"), "scheduled", run_at=NOW, error="Oops")
    await worker.claim()
    await worker.finish("a", status, run_at=NOW if status == "scheduled" else None)
    assert (await worker.row("a")).error == error


async def test_a_held_job_can_die(worker):
    await worker.hold(job("a"))
    await worker.finish("a", "dead", error="The request failed")
    await worker.commit(release=["a"])
    row = await worker.row("a")
    assert (row.status, row.run, row.started_at, row.finished_at) == ("dead", 0, None, NOW)


async def test_progress_lasts_until_the_next_claim(worker):
    await worker.run(job("a"))
    await worker.commit(reports=[Report("a", 1, "[1]")])
    await worker.commit(reports=[Report("a", 1, "[2]")])
    await worker.finish("a", "scheduled", run_at=NOW)
    assert (await worker.row("a")).progress == "[2]"
    await worker.claim()
    assert (await worker.row("a")).progress is None


async def test_steps_keep_their_order_and_their_first_result(worker):
    await worker.run(job("a"))
    await worker.commit(steps=[Step("a", 1, name, "[1]") for name in "zbz"])
    await worker.finish("a", "scheduled", run_at=NOW)
    await worker.claim()
    await worker.commit(steps=[Step("a", 2, name, "[2]") for name in "zma"])
    steps = await worker.store.steps("a")
    assert list(steps.items()) == [("z", "[1]"), ("b", "[1]"), ("m", "[2]"), ("a", "[2]")]
    assert await worker.store.steps("unknown") == {}


def word_from(id, run):
    return {
        "reports": [Report(id, run, "[1]")],
        "steps": [Step(id, run, "late", "[1]", [job("x")])],
        "outcomes": [Outcome(id, run, Status.DEAD, 9, failure="[1]", jobs=[job("y")])],
    }


@pytest.mark.parametrize(
    ("id", "run"), [("again", 1), ("again", 0), ("over", 1), ("ready", 0), ("unknown", 1)]
)
async def test_word_from_an_attempt_that_is_not_running_is_ignored(worker, id, run):
    await worker.finished(job("over"))
    await worker.finished(job("again"), "scheduled", run_at=NOW)
    await worker.claim()
    await worker.insert(job("ready"))
    before = await worker.rows()
    assert (await worker.commit(**word_from(id, run))).rejected == 1
    assert await worker.rows() == before
    assert await worker.store.steps(id) == {}


async def test_an_old_attempt_is_ignored_beside_the_latest(worker):
    await worker.finished(job("a"), "scheduled", run_at=NOW)
    await worker.claim()
    work = word_from("a", 1)
    work["steps"].append(Step("a", 2, "fresh", "[2]"))
    work["outcomes"].append(Outcome("a", 2, Status.SUCCEEDED, 2, jobs=[job("b")]))
    assert (await worker.commit(**work)).rejected == 1
    assert await worker.statuses() == {"a": "succeeded", "b": "ready"}
    assert await worker.store.steps("a") == {"fresh": "[2]"}


async def test_a_worker_cannot_act_for_another(worker):
    await worker.run(job("a"))
    await worker.hold(job("b"), job("c"))
    before = await worker.rows()
    await worker.rejoin()
    assert (await worker.commit(drop=["b"], release=["c"], **word_from("a", 1))).rejected == 1
    assert await worker.rows() == before
    assert await worker.store.owned() == []


async def test_sending_a_commit_again_changes_nothing(worker):
    await worker.run(job("a"), job("b"))
    await worker.hold(job("c"), job("d"))
    work = {
        "hold": [job("e"), job("f", unique_key="k")],
        "insert": [job(id, unique_key="d", debounce=True, payload=f'"{id}"') for id in "gh"],
        "drop": ["c"],
        "release": ["d", "e", "f"],
        "steps": [Step("a", 1, "step", "[1]", [job("i")])],
        "outcomes": [
            Outcome("a", 1, Status.SUCCEEDED, 1, jobs=[job("j", after=("b",))]),
            Outcome("b", 1, Status.SCHEDULED, 1, run_at=NOW + 9, failure="[1]"),
        ],
    }
    await worker.commit(**work)
    once = await worker.dumps()
    worker.now += 1
    assert (await worker.commit(**work)).rejected == 2
    assert await worker.dumps() == once


async def test_a_commit_that_arrives_after_a_later_one_is_refused(worker):
    await worker.store.commit(Commit(7, NOW, insert=[job("a")]))
    with pytest.raises(StoreUnavailable):
        await worker.store.commit(Commit(6, NOW, hold=[job("b")], claim=room()))
    assert await worker.statuses() == {"a": "ready"}


@pytest.mark.parametrize("turns", [1, 3, 10])
async def test_a_commit_whose_caller_is_cancelled_is_all_or_nothing(worker, turns):
    sending = asyncio.create_task(worker.hold(*(job(f"{n:03}") for n in range(300))))
    for _ in range(turns):
        await asyncio.sleep(0)
    sending.cancel()
    with suppress(asyncio.CancelledError):
        await sending
    await worker.insert(job("later"))
    assert len(await worker.store.owned()) in (0, 300)


async def test_a_released_job_is_claimed_the_same_whether_or_not_it_is_described(worker):
    fields = {"payload": f'"{"x" * 100_000}"', "envelope": "[2]", "run_at": NOW - 0.5}
    await worker.hold(job("a", **fields), job("b", **fields))
    [described] = (await worker.commit(release=["a"], claim=room())).claimed
    [read] = (await worker.commit(release=["b"], claim=room(), held={})).claimed
    assert dataclasses.replace(described, id="b") == read
    assert (await worker.row("a"))._replace(id="b") == await worker.row("b")


async def test_a_job_cancelled_while_held_leaves_its_slot_to_the_next(worker):
    await worker.hold(job("a"), job("b"), job("c"))
    await worker.cancel("a")
    reply = await worker.commit(release=["a", "b", "c"], insert=[job("d")], claim=room(2))
    assert ids(reply.claimed) == ["b", "c"]
    assert await worker.statuses() == {
        "a": "cancelled",
        "b": "running",
        "c": "running",
        "d": "ready",
    }
