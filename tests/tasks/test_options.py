"""Options are read as people write them, or refused with the cause."""

import math
from datetime import UTC, datetime, timedelta

import pytest

from bgtasks import JobInfo, background
from bgtasks.tasks.definition import registry
from tests.tasks.echo import UNTYPED, Echo


def work(user_id: int = 0): ...


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"atempts": 1}, "Did you mean 'attempts'"),
        ({"max_retries": 1}, "Did you mean 'attempts'"),
        ({"zzz": 1}, "It takes .*queue"),
        ({"keep_dead_count": 1}, r"Supervisor\(keep_dead_count="),
        ({"executor": "thread"}, "Without it, a `def` task runs in a thread"),
        ({"tag": "a"}, r"using\(tag="),
        ({"eta": 1}, r"using\(at="),
        ({"name": " "}, "name must be 1 to 256"),
        ({"aliases": [1]}, "aliases must be a string"),
        ({"queue": "a\nb"}, "no control character"),
        ({"queue": "q" * 257}, "queue must be 1 to 256"),
        ({"queue": "😀" * 65}, "queue must be 1 to 256 bytes"),
        ({"queue": None}, "queue must be a string"),
        ({"priority": "high"}, "priority must be a whole number"),
        ({"priority": 2**31}, "priority must be from"),
        ({"attempts": 0}, "attempts must be from 1"),
        ({"attempts": True}, "attempts must be a whole number"),
        ({"backoff": -1}, "backoff must be from 0"),
        ({"timeout": 0}, "longer than 0"),
        ({"timeout": math.nan}, "timeout must be from 0"),
        ({"timeout": "5 minuts"}, "Did you mean 'minutes'"),
        ({"delay": "1,5h"}, "not a duration"),
        ({"delay": "-5s"}, "not a duration"),
        ({"delay": "1 month"}, "not a duration"),
        ({"delay": datetime.now(UTC)}, "seconds or a timedelta"),
        ({"replay": "no"}, "True or False"),
        ({"detached": 1}, "True or False"),
        ({"on_dead": work}, "on_dead must be a task"),
        ({"keep_for": math.inf}, "100 years"),
        ({"keep_count": -1}, "keep_count must be from 0"),
        ({"unique": ["user_id"]}, "a key, or True"),
        ({"unique": ""}, "a key, or True"),
        ({"unique_for": 0}, "longer than 0"),
        ({"debounce": 1, "unique_for": 1}, "drop unique_for="),
        ({"concurrency": 0}, "concurrency must be from 1"),
        ({"rate": 10}, "'10/s'"),
        ({"rate": "0/s"}, "above 0"),
        ({"rate": "0.5/s"}, "'1/30s'"),
        ({"rate": "10/minuet"}, "Did you mean 'minute'"),
        ({"per": "user_id"}, "add concurrency= or rate="),
        ({"per": "userid", "concurrency": 1}, "Did you mean 'user_id'"),
        ({"executor": "proces"}, "Did you mean 'process'"),
        ({"headers": [None]}, "headers must be a string"),
        ({"cron": "@daily", "every": 1}, "not both"),
        ({"every": 0}, "longer than 0"),
        ({"timezone": "UTC"}, "add cron= or every="),
        ({"every": 1, "missed": "skipp"}, "Did you mean 'skip'"),
        ({"cron": "@daily", "timezone": "Europe/Berln"}, "Did you mean 'Europe/Berlin'"),
        ({"cron": "@daily", "timezone": "new york"}, "Did you mean 'America/New_York'"),
        ({"cron": "@daily", "timezone": "+02:00"}, "IANA name"),
    ],
)
def test_a_bad_declaration_is_explained_and_registers_nothing(options, message):
    known = registry.by_name
    with pytest.raises((TypeError, ValueError), match=message):
        background(work, **options)
    assert registry.by_name is known


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dealy": 1}, "Did you mean 'delay'"),
        ({"countdown": 1}, "Did you mean 'delay'"),
        ({"rate": "1/s"}, r"@background\(rate="),
        ({"at": datetime(2030, 1, 1)}, "naive"),
        ({"at": "tomorrow"}, "must be a datetime"),
        ({"at": datetime.max.replace(tzinfo=UTC)}, "year from 1970"),
        ({"at": datetime.now(UTC), "delay": 1}, "not both"),
        ({"tag": 5}, "tag must be a string"),
        ({"after": [work]}, "after must be a string"),
        ({"debounce": 1}, "add unique=True"),
    ],
)
async def test_a_bad_call_option_is_explained_and_stores_nothing(supervisor, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        background(work).using(**options)()
    assert await supervisor.jobs() == []


def test_a_task_must_fit_its_role():
    def needs_two(a, b): ...

    with pytest.raises(TypeError, match="no arguments, but it needs a, b"):
        background(needs_two, every=1)
    for unfit in needs_two, work, lambda: None, lambda *, info: None:
        handler = background(unfit, name=repr(unfit))
        with pytest.raises(TypeError, match="one argument: a JobInfo"):
            background(work, on_dead=handler)
    with pytest.raises(TypeError, match="top of a module"):
        background(needs_two, executor="process")


@pytest.mark.parametrize("annotation", [UNTYPED, "NotImported", JobInfo, JobInfo | None])
async def test_a_dead_letter_task_gets_a_job_info_however_it_is_annotated(supervisor, annotation):
    handler = Echo(annotation)
    job = background(lambda: 1 / 0, name="doomed", attempts=1, on_dead=handler.task)()
    await supervisor.wait_idle()
    assert [(type(info), info.id) for info in handler.received] == [(JobInfo, job.id)]


@pytest.mark.parametrize(
    "delay",
    [5400, 5400.0, timedelta(minutes=90), "5400", " 90 MIN ", "1.5h", "1h30m", "1 hour, 30 mins"],
)
async def test_durations_as_people_write_them(supervisor, delay):
    info = await background(work).using(delay=delay)().info()
    assert (info.scheduled_at - info.created_at).total_seconds() == pytest.approx(5400, abs=0.001)


@pytest.mark.parametrize(
    "rate", ["10/m", "10 / Minute", " 10 per min ", "10/60s", "10/1m", "10/60"]
)
def test_rates_as_people_write_them(rate):
    assert background(work, rate=rate).options.rate == (10, 60)


def test_names_and_choices_ignore_spaces_and_case():
    options = background(work, queue=" mail ", executor=" Process", headers="X-Sig").options
    assert (options.queue, options.executor, options.headers) == ("mail", "process", ("x-sig",))
