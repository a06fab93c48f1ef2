import re

import pytest


def test_only_the_id_is_printed_and_the_job_is_left_for_a_worker(bgtasks, store):
    result = bgtasks("enqueue", "--app", "main:app", "greet", "name=Ada")
    assert re.fullmatch(r"\S+\n", result.out)
    job = bgtasks("show", result.out.strip(), "--json").json
    assert (job["task"], job["state"], job["arguments"]) == (
        "main.greet",
        "queued",
        {"name": "Ada"},
    )
    assert bgtasks("schedules", "--json").json == []


@pytest.mark.parametrize(
    ("word", "arguments"),
    [
        ("text=123", {"text": "123"}),
        ("text=[1]", {"text": "[1]"}),
        ("text={oops", {"text": "{oops"}),
        ("text=a=b ", {"text": "a=b "}),
        ("text=", {"text": ""}),
        ("maybe=null", {"maybe": "null"}),
        ("maybe:=null", {"maybe": None}),
        ("count=007", {"count": 7}),
        ("count=null", {"count": None}),
        ("flag=True", {"flag": True}),
        ("flag=no", {"flag": False}),
        ("day=2030-01-02", {"day": "2030-01-02"}),
        ("size=2", {"size": 2}),
        ("ids=[1, 2]", {"ids": [1, 2]}),
        ('one-or-many=["a"]', {"one_or_many": ["a"]}),
        ("secret=123", {"secret": "**********"}),
        ("untyped=12", {"untyped": 12}),
        ("untyped=NaN", {"untyped": "NaN"}),
        ("other=12", {"rest": {"other": "12"}}),
    ],
)
def test_a_value_is_read_by_its_parameters_type(bgtasks, enqueue, word, arguments):
    assert bgtasks("show", enqueue("typed", word), "--json").json["arguments"] == arguments


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["gret"], "Did you mean 'greet'"),
        (["greet"], "missing the argument 'name'"),
        (["greet", "nme=Ada"], "Did you mean 'name'"),
        (["greet", "hunter2"], "is not key=value"),
        (["greet", "name=a", "name=b"], "given twice"),
        (["greet", "name=\udcff"], "not valid UTF-8"),
        (["typed", "count=hunter2"], "count: Input should be a valid integer"),
        (["typed", "ids=[1,"], "ids is not JSON"),
        (["typed", "--unique", "text=a"], "could be its key or the task's argument"),
        (["mail", "--delay", "soon"], "not a duration"),
        (["mail", "--timeout", "1"], "--wait"),
        (["mail", "--url", "memory://"], "only inside its own process"),
    ],
)
def test_a_wrong_call_stores_nothing(bgtasks, store, words, cause):
    result = bgtasks("enqueue", "--app", "main:app", *words)
    assert (result.code, result.out) == (1, "")
    assert cause in result.err
    assert "hunter2" not in result.err
    assert bgtasks("jobs", "--json").json["jobs"] == []


def test_a_unique_call_prints_the_original(enqueue):
    assert enqueue("greet", "name=a", "--unique", "k") == enqueue("greet", "name=b", "--unique=k")
    first = enqueue("greet", "name=a", "--unique")
    assert enqueue("greet", "name=a", "--unique", "--delay", "0") == first
    assert enqueue("greet", "name=b", "--unique") != first


def test_a_unique_window_outlasts_its_job(bgtasks, enqueue):
    first = enqueue("mail", "--unique-for", "1h")
    bgtasks("cancel", first)
    assert enqueue("mail", "--unique-for", "1h") == first


def test_a_delayed_job_is_scheduled(bgtasks, enqueue):
    assert bgtasks("show", enqueue("mail", "--delay", "2h"), "--json").json["state"] == "scheduled"


def test_waiting_ends_as_the_job_does(bgtasks, store, processes):
    command = ("enqueue", "--app", "main:app", "--wait")
    unserved = bgtasks(*command, "mail", "--timeout", "50ms")
    assert unserved.code == 1
    assert "No worker is alive" in unserved.err
    assert "is still queued" in unserved.err

    processes.start("-m", "bgtasks", "worker", "--app", "main:app")
    good = bgtasks(*command, "greet", "name=Ada")
    assert good.code == 0
    assert "succeeded" in good.err
    assert "1/2" in good.err
    dead = bgtasks(*command, "fail")
    assert dead.code == 1
    assert f"Job {dead.out.strip()} of main.fail is dead" in dead.err
