"""Reads, schedules, tallies and dumps, and the faithful keeping of what is stored."""

import pytest

from bgtasks.stores.rows import (
    Filter,
    Outcome,
    Report,
    Retention,
    ScheduleRow,
    Status,
    Step,
    Swap,
    Tally,
)
from tests.stores.driver import NOW, dumped, ids, job, room


async def test_get_leaves_out_unknown_ids(worker):
    await worker.insert(job("a"), job("b"))
    assert list(await worker.store.get(["A", "a", "a", "", "a*", "'\"%"])) == ["a"]


async def test_find_filters_and_pages_from_the_highest_id(worker):
    jobs = [
        job(
            f"{'Aa'[n % 2]}{n:02}",
            task=("task", "other")[n % 2],
            queue=f"q{n % 3}",
            tag=(None, "x", "y", "x", "x")[n % 5],
            run_at=NOW + (n % 7 == 0),
        )
        for n in range(40)
    ]
    await worker.insert(*jobs)
    await worker.claim(3)
    await worker.cancel(*ids(jobs[::4]))
    rows = (await worker.rows())[::-1]
    assert ids(rows) == sorted(ids(jobs), reverse=True)
    for where in [
        Filter(),
        Filter([]),
        Filter([Status.RUNNING, Status.CANCELLED]),
        Filter(task="other"),
        Filter(queue="q1"),
        Filter(tag="x"),
        Filter(tag="unknown"),
        Filter([Status.READY, Status.SCHEDULED], "other", "q0", "x"),
    ]:
        wanted = [
            row
            for row in rows
            if row.status in where.statuses
            and where.task in (None, row.task)
            and where.queue in (None, row.queue)
            and where.tag in (None, row.tag)
        ]
        before = None
        for start in range(0, len(wanted) + 4, 4):
            page = await worker.store.find(where, 4, before)
            assert page == wanted[start : start + 4], where
            before = page[-1].id if page else before


async def test_a_brief_row_leaves_out_what_can_be_large(worker):
    new = job("a", payload="[1]", envelope="[2]", tag="x")
    await worker.finished(new, "dead", result="[3]", error="Oops", failure="[4]")
    brief = (await worker.row("a"))._replace(payload="{}", result=None, failures=[])
    for where in (Filter(), Filter(tag="x")):
        [found] = await worker.store.find(where, 9, brief=True)
        assert found._replace(failures=list(found.failures)) == brief


async def test_the_census_gives_the_time_of_the_lowest_id_in_line(worker):
    await worker.limit(1)
    await worker.insert(
        job("a", run_at=NOW - 1),
        job("b", run_at=NOW - 2),
        job("c", run_at=NOW - 3),
        job("d", run_at=NOW - 4, priority=1),
        job("e", run_at=NOW + 1),
    )
    assert sorted((await worker.store.census()).counts) == [
        ("default", "task", "parked", 3, NOW - 1),
        ("default", "task", "ready", 1, NOW - 4),
        ("default", "task", "scheduled", 1, None),
    ]


def schedule(id, version="1", due_at=NOW):
    return ScheduleRow(id, version, due_at, f'{{"version": {version}}}')


async def test_schedules_are_read_by_id_or_by_time(worker):
    rows = [schedule("B"), schedule("a", due_at=NOW - 1), schedule("b", due_at=NOW + 1)]
    rows.append(schedule("paused", due_at=None))
    store = worker.store
    await store.swap_schedules([Swap(row.id, None, row) for row in reversed(rows)], NOW)
    assert await store.schedules() == rows
    assert await store.schedules(id="b") == [rows[2]]
    assert await store.schedules(id="unknown") == []
    assert await store.schedules(due_by=NOW) == rows[:2]


async def test_a_swap_applies_with_its_jobs_only_if_its_expectation_holds(worker):
    store = worker.store
    first = [
        Swap("s", None, schedule("s"), [job("a")]),
        Swap("t", "1", schedule("t"), [job("x")]),
        Swap("u", None, schedule("u")),
    ]
    assert await store.swap_schedules(first, NOW) == [True, False, True]
    second = [
        Swap("s", "1", schedule("s", "2", None), [job("b", behind="a")]),
        Swap("u", "2", None, [job("y")]),
    ]
    assert await store.swap_schedules(second, NOW) == [True, False]
    assert await store.swap_schedules(first, NOW) == [False] * 3
    assert await store.swap_schedules([Swap("u", "1", None)], NOW) == [True]
    assert await store.schedules() == [schedule("s", "2", None)]
    assert await store.schedules(due_by=NOW + 9) == []
    assert await worker.statuses() == {"a": "ready", "b": "waiting"}


async def test_a_swaps_jobs_meet_keys_and_limits(worker):
    await worker.limit(1)
    jobs = [job("a", unique_key="k"), job("b", unique_key="k"), job("c")]
    await worker.store.swap_schedules([Swap("s", None, schedule("s"), jobs)], NOW)
    assert await worker.statuses() == {"a": "ready", "c": "parked"}


async def test_tallies_add_up_and_only_minutes_are_forgotten(worker):
    store = worker.store
    await store.add_tallies([Tally(period, "x", 1) for period in (0, 60, 120, 180)], 0)
    await store.add_tallies([Tally(0, "x", 0.25), Tally(120, "y", 2), Tally(120, "y", 3)], 0)
    assert sorted(await store.tallies(60, 120)) == [(60, "x", 1), (120, "x", 1), (120, "y", 5)]
    await store.add_tallies([], 180)
    assert sorted(await store.tallies(0, 600)) == [(0, "x", 1.25), (180, "x", 1)]


async def test_dumps_come_in_pages_from_the_lowest_id(worker):
    await worker.insert(job("b"), job("C", run_at=NOW + 1), job("a", task="other"), job("c"))
    await worker.cancel("b")
    pages = [await worker.store.dump(after, 2) for after in ("", "a", "c")]
    assert [[dump.row.id for dump in page] for page in pages] == [["C", "a"], ["b", "c"], []]


async def test_jobs_dumped_from_one_store_carry_on_in_another(worker, join):
    source = await join("memory://")
    await source.run(job("z", unique_key="k", unique_until=NOW + 9, token="one", tag="t"))
    await source.commit(
        insert=[job("zz", unique_key="k", token="two"), job("zzz", unique_key="k")],
        reports=[Report("z", 1, "[1]")],
        steps=[Step("z", 1, name, "[2]") for name in "sa"],
    )
    await source.finish("z", "dead", error="Oops", failure="[3]")
    await source.insert(job("a", after=("z",), behind="b"), job("b", limit_key="x", priority=2))
    await source.insert(job("c", run_at=NOW + 5), job("d", after=("unknown",)))
    dumps = await source.dumps()
    assert dumps["a"].edges == {"z": True, "b": False}
    assert dumps["z"].aliases == {"zz": "two", "zzz": None}

    for dump in [*dumps.values(), *dumps.values()]:
        await worker.store.load([dump], NOW)
    assert await worker.dumps() == dumps
    assert list((await worker.dumps())["z"].steps) == list(await worker.store.steps("z")) == [*"sa"]
    assert ids(await worker.store.find(Filter(tag="t"), 9)) == ["z"]
    await worker.insert(job("e", unique_key="k"))
    assert await worker.retry("zz") == 1
    assert await worker.claim() == ["b", "d", "z"]
    await worker.finish("z")
    await worker.finish("b", "dead")
    worker.now += 5
    assert await worker.claim() == ["a", "c"]


async def test_load_skips_known_ids_and_lines_up_the_unfinished_anew(worker):
    await worker.limit(1)
    await worker.insert(job("a", unique_key="k"), job("b", unique_key="k"))
    await worker.store.load(
        [
            dumped("a", payload="[1]"),
            dumped("b"),
            dumped("c"),
            dumped("d", task="other", status=Status.PARKED),
            dumped("e", task="other", status=Status.SCHEDULED),
            dumped("f", status=Status.DEAD, finished_at=NOW - 5),
        ],
        NOW,
    )
    assert (await worker.row("a")).payload == "{}"
    assert await worker.store.prune([Retention([(Status.DEAD, "task")], NOW, None)], NOW, 9) == 1
    assert await worker.statuses() == {"a": "ready", "c": "parked", "d": "ready", "e": "ready"}


JSON_TEXTS = {
    "spacing": '{ "b":1.0,\n\t"a" : 1e400, "b": 12345678901234567890123, "e": [], "o": {} }',
    "escapes": r'"\u0000 \ud800 \\ \" \/ \n"',
    "unicode": '"é e\u0301 😀 \u2028 \ufeff \uffff \x7f \u202e"',
    "zero": "0",
    "null": "null",
    "large": f'"{"é😀x" * 300_000}"',
}


@pytest.mark.parametrize("text", JSON_TEXTS.values(), ids=JSON_TEXTS)
async def test_json_text_is_kept_as_it_is(worker, text):
    [claimed] = (
        await worker.commit(insert=[job("a", payload=text, envelope=text)], claim=room())
    ).claimed
    await worker.commit(reports=[Report("a", 1, text)], steps=[Step("a", 1, "step", text)])
    await worker.finish("a", result=text, error=text, failure=text)
    await worker.store.swap_schedules([Swap("s", None, ScheduleRow("s", "1", None, text))], NOW)
    dump = (await worker.dumps())["a"]
    await worker.delete("a")
    await worker.store.load([dump], NOW)
    row = await worker.row("a")
    kept = [claimed.payload, claimed.envelope, row.payload, row.envelope, row.progress, row.result]
    kept += [row.error, *row.failures, *(await worker.store.steps("a")).values()]
    kept += [row.body for row in await worker.store.schedules()]
    assert [value == text for value in kept] == [True] * 10


async def test_debouncing_swaps_small_and_large_payloads(worker):
    for id, size in zip("abcde", (9000, 8000, 1, 7000, 2), strict=True):
        payload = f'"{id * size}"'
        await worker.insert(job(id, payload=payload, unique_key="k", debounce=True))
        assert (await worker.row("a")).payload == payload


@pytest.mark.parametrize(
    "name", ["a:b|c,d e", "'\"\\%_*?[{$1}]", "é😀\u2028\uffff", "\x01\x1f\t\r\n", "007", "null"]
)
async def test_any_text_can_be_a_name(worker, name):
    store = worker.store
    named = dict.fromkeys(["task", "queue", "tag", "token", "limit_key"], name)
    await worker.limit(1, rate=5, task=name)
    await worker.insert(*(job(id, unique_key=name, **named) for id in "ab"), job("c", **named))
    await store.pause(name, True)
    assert await worker.claim(tasks=[name]) == []
    assert (await store.census()).paused == [name]
    await store.pause(name, False)
    [claimed] = (await worker.commit(claim=room(0, tasks=[name], **{name: 5}))).claimed
    assert (claimed.id, claimed.task, claimed.queue) == ("a", name, name)
    await worker.commit(steps=[Step("a", 1, name, "[1]")])
    await worker.finish("a")
    assert ids(await store.find(Filter(task=name, queue=name, tag=name), 9)) == ["c", "a"]
    dump = (await worker.dumps())["a"]
    assert (dump.limit_key, dump.unique_key, dump.row.tag, dump.row.token) == (name,) * 4
    assert (dump.aliases, dump.steps) == ({"b": name}, {name: "[1]"})
    assert await store.prune([Retention([(Status.SUCCEEDED, name)], None, 0)], NOW + 1, 9) == 1

    await store.add_tallies([Tally(0, name, 1)], 0)
    assert await store.tallies(0, 0) == [(0, name, 1)]
    row = ScheduleRow(name, name, NOW, "{}")
    await store.swap_schedules([Swap(name, None, row)], NOW)
    assert await store.schedules(due_by=NOW) == [row]


async def test_names_that_would_join_into_the_same_text_stay_apart(worker):
    pairs = [pair for glue in ":|/ \x1f" for pair in [(f"a{glue}b", "c"), ("a", f"b{glue}c")]]
    tasks = {task for task, _ in pairs}
    for task in tasks:
        await worker.limit(1, task=task)
    await worker.insert(
        *(job(f"k{n}", task=task, limit_key=rest) for n, (task, rest) in enumerate(pairs)),
        *(job(f"q{n}", task=b, queue=a, limit_key=str(n)) for n, (a, b) in enumerate(pairs)),
    )
    assert len(await worker.claim(tasks={name for pair in pairs for name in pair})) == 20


FRACTIONS = [0.1234549, 0.1234551, 0.9999996, 1 / 3]


@pytest.mark.parametrize("fraction", FRACTIONS)
async def test_times_are_kept_to_ten_microseconds(worker, fraction):
    worker.now = time = NOW + fraction
    new = job("a", created_at=time, run_at=time, unique_key="k", unique_until=time)
    [claimed] = (await worker.commit(insert=[new], claim=room())).claimed
    await worker.finish("a")
    await worker.store.swap_schedules([Swap("s", None, schedule("s", due_at=time))], time)
    dump = (await worker.dumps())["a"]
    row = dump.row
    times = [claimed.run_at, row.created_at, row.run_at, row.started_at, row.finished_at]
    times += [dump.unique_until, (await worker.store.schedules(due_by=time))[0].due_at]
    assert times == pytest.approx([time] * 7, abs=1e-5, rel=0)


@pytest.mark.parametrize("fraction", FRACTIONS)
async def test_rounding_never_keeps_a_job_from_its_time(worker, fraction):
    time = NOW + fraction
    await worker.limit(rate=2, period=7)
    due = (await worker.insert(job("a", run_at=time))).next_due
    worker.now = time - 2e-5
    assert await worker.claim() == []
    worker.now = due
    assert await worker.claim() == ["a"]
    again = Outcome("a", 1, Status.SCHEDULED, 1, run_at=worker.now)
    reply = await worker.commit(insert=[job("b")], outcomes=[again], claim=room())
    assert ids(reply.claimed) == ["a"]
    worker.now = (await worker.commit()).next_due
    assert await worker.claim() == ["b"]


async def test_a_time_far_ahead_is_kept(worker):
    year_9999 = 253_402_300_799.0
    assert (await worker.insert(job("a", run_at=year_9999))).next_due == year_9999
    assert (await worker.row("a")).run_at == year_9999
