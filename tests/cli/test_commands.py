import asyncio
import io
import re
import sys

import httpx
import pytest

from bgtasks import Abort, JobFailed, Supervisor, background

HOSTILE = "[bold]\x1b[2J:smile:\u202e[/red]"


def make_dead_jobs(count, url=None, reason="no luck"):
    @background(name="doomed")
    async def doomed(reason: str) -> None:
        raise Abort(reason)

    async def make():
        async with Supervisor(url):
            jobs = [doomed(reason) for _ in range(count)]
            for job in jobs:
                with pytest.raises(JobFailed):
                    await job.result()
        return [job.id for job in jobs]

    return asyncio.run(make())


def states(bgtasks, *options):
    return [job["state"] for job in bgtasks("jobs", "--json", *options).json["jobs"]]


@pytest.mark.parametrize(
    "command",
    [
        "enqueue --app main:app mail",
        "status",
        "jobs",
        "show 1",
        "retry 1",
        "cancel 1",
        "delete --state dead --yes",
        "pause",
        "resume",
        "schedules",
        "dashboard --port 0",
        "migrate --from sqlite:///bgtasks.db --to sqlite:///new.db",
    ],
)
def test_only_a_worker_makes_a_store(bgtasks, folder, command):
    result = bgtasks(*command.split())
    assert (result.code, result.out) == (1, "")
    assert f"There is no store at {folder / 'bgtasks.db'}" in result.err
    assert not list(folder.glob("*.db*"))


def test_every_store_can_be_looked_after(bgtasks, shared_url, monkeypatch):
    first, second, _ = make_dead_jobs(3, shared_url)
    assert bgtasks("status", "--url", shared_url, "--json").json["dead"] == 3
    monkeypatch.setenv("BGTASKS_URL", shared_url)
    assert bgtasks("retry", f" {first.upper()} ").out == "Retried 1 job.\n"
    assert bgtasks("delete", second).code == 0
    assert states(bgtasks) == ["dead", "queued"]
    bulk = bgtasks("retry", "--state", "Failed", "--json")
    assert bulk.json == {"changed": 1}
    assert "1/1" in bulk.err
    assert bgtasks("cancel", "--task", "doomed").out == "Cancelled 2 jobs.\n"
    assert states(bgtasks) == ["cancelled", "cancelled"]


def test_one_wrong_id_fails_the_command_but_not_the_others(bgtasks, enqueue):
    result = bgtasks("cancel", "nope", enqueue("mail"))
    assert result.code == 1
    assert "There is no job 'nope'" in result.err
    assert states(bgtasks) == ["cancelled"]


@pytest.mark.parametrize("words", [["retry"], ["cancel"], ["delete", "1", "--state", "dead"]])
def test_jobs_are_chosen_by_id_or_by_filter(bgtasks, store, words):
    assert "either by their ids, or with --state" in bgtasks(*words).err


@pytest.mark.parametrize(
    ("answer", "flags", "left"), [("y\n", [], 0), ("\n", [], 2), ("", [], 2), ("", ["--yes"], 0)]
)
def test_a_bulk_delete_is_confirmed(bgtasks, monkeypatch, answer, flags, left):
    make_dead_jobs(2)
    monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
    result = bgtasks("delete", "--state", "dead", *flags)
    assert result.code == bool(left)
    assert ("Delete 2 jobs" in result.err) == (not flags)
    assert len(states(bgtasks)) == left


def test_lists_are_paged_and_filtered(bgtasks, enqueue):
    old, new = enqueue("mail"), enqueue("greet", "name=Ada")
    page = bgtasks("jobs", "--limit", 1)
    assert re.search(rf"^{new} +main.greet +default +queued", page.out, re.MULTILINE)
    assert f"--before {new}" in page.err
    for options in (["--before", new], ["--queue", "mail"], ["--task", "mail"]):
        assert [job["id"] for job in bgtasks("jobs", "--json", *options).json["jobs"]] == [old]


@pytest.mark.parametrize("name", ["mail", "Mail", "MAIN.mail", "main:mail"])
def test_a_filter_takes_the_spellings_of_a_task_that_enqueue_takes(bgtasks, enqueue, name):
    enqueue(name), enqueue("fail")
    assert bgtasks("cancel", "--task", name).out == "Cancelled 1 job.\n"


@pytest.mark.parametrize("limit", [0, 1001])
def test_a_wrong_limit_names_the_range(bgtasks, store, limit):
    assert "from 1 to 1000" in bgtasks("jobs", "--limit", limit).err


def test_users_text_stays_text(bgtasks):
    [id] = make_dead_jobs(1, reason=HOSTILE)
    for result in (bgtasks("jobs"), bgtasks("show", id)):
        assert r"[bold]\x1b[2J:smile:\u202e[/red]" in result.out
        assert result.out.replace("\n", "").isprintable()
    assert "raise Abort(reason)" in bgtasks("show", id).out
    assert bgtasks("show", id, "--json").json["arguments"] == {"reason": HOSTILE}


def test_queues_pause_and_resume(bgtasks, enqueue):
    enqueue("mail")
    assert bgtasks("pause", "mail").code == 0
    assert re.search(r"mail +1 +0 +0 +0 +paused", bgtasks("status").out)
    assert bgtasks("resume", "mail").code == 0
    assert not bgtasks("status", "--json").json["queues"]["mail"]["paused"]
    assert "Did you mean 'mail'" in bgtasks("pause", "mial").err
    assert bgtasks("pause", "mail", "--json").json == {"paused": True, "warning": None}


def test_schedules(bgtasks, processes):
    assert processes.run("-m", "bgtasks", "worker", "--app", "main", "--burst").returncode == 0
    assert re.search(r"main.yearly +0 0 1 1 \* UTC +\d{4}-01-01", bgtasks("schedules").out)
    job = bgtasks("schedules", "trigger", "main.yearly").out.strip()
    assert bgtasks("show", job, "--json").json["state"] == "queued"
    for action, paused in (("pause", True), ("resume", False)):
        bgtasks("schedules", action, "main.yearly")
        assert bgtasks("schedules", "--json").json[0]["paused"] is paused
    assert bgtasks("schedules", "pause", "Yearly").out == "Paused the schedule main.yearly.\n"
    assert "Did you mean 'yearly'" in bgtasks("schedules", "trigger", "yarly").err
    assert bgtasks("schedules", "remove", "yearly", "--json").json == {"id": "main.yearly"}
    assert "no schedule" in bgtasks("schedules", "remove", "main.yearly").err


def test_removing_a_schedule_in_code_says_that_it_comes_back(bgtasks, processes):
    assert processes.run("-m", "bgtasks", "worker", "--app", "main", "--burst").returncode == 0
    unaware = bgtasks("schedules", "remove", "main.yearly")
    assert (unaware.code, unaware.out) == (0, "Removed the schedule main.yearly.\n")
    assert "the app will store it again" in unaware.err


@pytest.mark.parametrize(
    "words",
    [
        ["status", "{url}"],
        ["{url}"],
        ["status", "--app", "{url}"],
        ["status", "--url", "{url}"],
        ["status", "--url", "x{url}"],
    ],
)
def test_an_error_is_one_line_with_no_password(bgtasks, redis_server, words):
    url = redis_server.fresh_url().replace("://", "://nobody:hunter2@")
    result = bgtasks(*(word.format(url=url) for word in words))
    assert result.code != 0
    assert re.fullmatch(r"Error: .+\n", result.err)
    assert "hunter2" not in result.err


def test_the_dashboard_opens_with_its_token(enqueue, processes):
    job = enqueue("mail")
    dashboard = processes.start("-m", "bgtasks", "dashboard", "--port", 0)
    dashboard.wait_until(lambda: re.search(r"Token: +\S+\n", dashboard.output))
    url, token = re.findall(r"(?:Dashboard|Token): +(\S+)", dashboard.output)
    assert url.startswith("http://127.0.0.1:")
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        assert client.get("api/jobs").status_code == 401
        client.headers["Authorization"] = f"Bearer {token}"
        assert job in client.get("api/jobs").text
        assert client.get("").status_code == 200
    assert dashboard.stop() == 0


def test_the_dashboard_says_how_to_get_a_server(bgtasks, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install uvicorn" in bgtasks("dashboard").err


def test_starting_imports_nothing_heavy(processes):
    heavy = {"rich", "jinja2", "uvicorn", "redis", "asyncpg", "fastapi"}
    script = f"import sys, bgtasks.cli; print(sorted({heavy} & set(sys.modules)))"
    assert processes.run("-c", script).output == "[]\n"


def test_it_tells_its_version(bgtasks):
    result = bgtasks("--version")
    assert result.code == 0
    assert re.fullmatch(r"bgtasks \d+\.\d+\S*\n", result.out)


def test_a_misused_option_is_explained_in_sentences(bgtasks):
    assert bgtasks("status", "--zzz").err.endswith("--zzz. See --help.\n")


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("--app main:app status", "Options go after the command"),
        ("worker main:app", "bgtasks worker --app main:app"),
        ("enqueue --app main:app greet --name Ada", "key=value"),
    ],
)
def test_a_habit_from_another_tool_gets_its_fix(bgtasks, line, fix):
    result = bgtasks(*line.split())
    assert result.code == 2
    assert fix in result.err


@pytest.mark.parametrize("action", ["retry", "cancel", "delete"])
def test_a_script_may_say_yes_to_any_change(bgtasks, store, action):
    assert bgtasks(action, "--tag", "old", "--yes", "--json").json == {"changed": 0}


def test_bulk_work_shows_its_progress(bgtasks, enqueue):
    for _ in range(3):
        enqueue("mail")
    done = bgtasks("cancel", "--state", "queued")
    assert done.out == "Cancelled 3 jobs.\n"
    assert "Cancelling" in done.err
    assert "3/3" in done.err
