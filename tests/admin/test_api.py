import asyncio
from datetime import date

import pytest
from pydantic import SecretStr

from bgtasks import Supervisor, background, current_job
from bgtasks.operations import IDEMPOTENCY_WINDOW, Operations
from bgtasks.tasks.definition import registry
from bgtasks.testing import ManualClock
from tests.admin.site import client_of, fails_once, site


@pytest.fixture
def runs():
    runs = []

    @background(name="shop.daily_report")
    async def daily_report(day: date | None = None, scope: str = "brief"):
        runs.append((day, scope))

    return runs


@pytest.mark.parametrize("name", ["shop.daily_report", "daily_report", "Daily-Report/"])
async def test_a_trigger_makes_a_job_with_typed_arguments(supervisor, admin, runs, name):
    response = await admin.post(f"/api/tasks/{name}", json={"day": "2030-01-31"})
    await supervisor.wait_idle()

    assert response.status_code == 202
    assert response.headers["location"] == f"/bgtasks/api/jobs/{response.json()['id']}"
    assert runs == [(date(2030, 1, 31), "brief")]


@pytest.mark.parametrize(
    ("target", "body", "status", "says"),
    [
        ("daily_reprot", b"{}", 404, "Did you mean 'daily_report'"),
        ("daily_report", b'{"day": "soon"}', 422, "day"),
        ("daily_report", b'{"scoep": "full"}', 422, "Did you mean 'scope'"),
        ("daily_report", b"[1]", 422, "JSON object"),
        ("daily_report", b"scope=full", 422, "JSON object"),
        ("daily_report", b'{"scope": "\xff"}', 422, "JSON object"),
        ("daily_report", b'{"scope": NaN}', 422, "JSON object"),
        pytest.param("daily_report", b"[" * 100_000, 422, "recursion limit", id="deep"),
        ("daily_report?delay=soon", b"", 422, "not a duration"),
        ("daily_report?dealy=5", b"", 422, "Did you mean 'delay'"),
    ],
)
async def test_a_wrong_trigger_says_why(supervisor, admin, runs, target, body, status, says):
    response = await admin.post(f"/api/tasks/{target}", content=body)

    assert response.status_code == status
    assert says in response.json()["detail"]
    assert await supervisor.jobs() == []


@pytest.mark.parametrize(("headers", "most_read"), [({}, 11), ({"Content-Length": "99999"}, 0)])
async def test_an_oversized_body_is_refused_unread(runs, headers, most_read):
    chunks = []

    async def body():
        while len(chunks) < 1000:
            chunks.append(b" " * 100)
            yield chunks[-1]

    async with Supervisor("memory://", max_payload=1000) as supervisor:
        admin = client_of(site(supervisor))
        response = await admin.post("/api/tasks/daily_report", content=body(), headers=headers)

    assert (response.status_code, len(chunks)) == (413, most_read)


async def test_an_idempotency_key_holds_for_its_window(url, runs):
    clock = ManualClock()
    async with Supervisor(url, clock=clock, keep_count=0) as supervisor:
        admin = client_of(site(supervisor))

        async def trigger(**arguments):
            key = {"Idempotency-Key": "monday"}
            response = await admin.post("/api/tasks/daily_report", json=arguments, headers=key)
            await supervisor.wait_idle()
            return response.json()

        together = await asyncio.gather(*(trigger() for _ in range(5)))
        clock.advance(IDEMPOTENCY_WINDOW - 1)
        late = await trigger()
        assert {answer["id"] for answer in together} == {late["id"]}
        assert [answer["duplicate"] for answer in (*together, late)].count(False) == 1
        assert "other arguments" in (await trigger(scope="full"))["detail"]
        assert len(runs) == 1

        clock.advance(2)
        assert (await trigger())["id"] != late["id"]
        assert len(runs) == 2


async def test_a_trigger_can_be_delayed_and_unique(admin, runs):
    target = "/api/tasks/daily_report?delay=1h&unique=True"
    first, again = [(await admin.post(target)).json() for _ in range(2)]
    other = (await admin.post(target, json={"scope": "full"})).json()

    assert first["id"] == again["id"] != other["id"]
    assert (await admin.get(f"/api/jobs/{first['id']}")).json()["state"] == "scheduled"


async def test_lists_are_filtered_paged_and_brief(url):
    charge = fails_once()
    async with Supervisor(url, run_jobs=False) as supervisor:
        admin = client_of(site(supervisor))
        ids = [(await charge.using(tag="ann")(str(n))).id for n in range(4)]
        await charge("untagged")
        query = {"state": " Queued", "task": "charge", "tag": "ann", "limit": 2}
        first = (await admin.get("/api/jobs", params=query)).json()
        last = (await admin.get("/api/jobs", params={**query, "before": first["next"]})).json()

    assert [job["id"] for job in first["jobs"] + last["jobs"]] == ids[::-1]
    assert last["next"] is None
    assert "arguments" not in first["jobs"][0]


async def test_a_job_has_its_steps_and_no_secret(supervisor, admin):
    @background
    async def pay(key: SecretStr, amount: float):
        await current_job().step("reserve", lambda: 7)

    job = await pay(SecretStr("hunter2"), float("inf"))
    await job.result()
    response = await admin.get(f"/api/jobs/{job.id.upper()}")

    assert response.json()["steps"] == {"reserve": 7}
    assert "hunter2" not in response.text + (await admin.get(f"/job/{job.id}")).text


async def test_one_job_is_changed_only_as_its_state_allows(supervisor, admin):
    job = await fails_once()("1")
    await supervisor.wait_idle()

    async def status_of(action):
        return (await admin.post(f"/api/jobs/{job.id}/{action}")).status_code

    assert [await status_of("cancel"), await status_of("retry")] == [409, 200]
    assert await job.result() == "paid"
    assert [await status_of(one) for one in ("retry", "delete", "delete")] == [409, 200, 404]


@pytest.mark.parametrize(
    ("target", "body"),
    [
        ("delete", None),
        ("delete?state=dead&qeueu=mail", None),
        ("delete?state=dead&tag=", None),
        ("delete?queue=mail&queue=default", None),
        ("retry", {"queue": "mail"}),
    ],
)
async def test_a_mistake_never_widens_a_bulk_action(supervisor, admin, target, body):
    await fails_once()("1")
    await supervisor.wait_idle()

    assert (await admin.post(f"/api/jobs/{target}", json=body)).status_code == 422
    assert len(await supervisor.jobs(state="dead")) == 1


async def test_operations_need_no_tasks(shared_url, monkeypatch):
    charge = fails_once()
    async with Supervisor(shared_url) as supervisor:
        for order in "abc":
            charge.using(tag="bob" if order == "c" else "ann")(order)
        await supervisor.wait_idle()
    monkeypatch.setattr(registry, "by_name", {})

    async with Supervisor(shared_url, run_jobs=False) as supervisor:
        operations, batches = Operations(supervisor), []
        assert await operations.count("retry", task="charge") == 3
        assert await operations.count("retry", tag="ann") == 2
        assert await operations.apply("retry", tag="ann", on_progress=batches.append) == 2
        admin = client_of(site(supervisor))
        assert (await admin.post("/api/jobs/delete?state=dead")).json() == {"changed": 1}
        counts = (await admin.get("/api/overview")).json()["counts"]

    assert (batches, counts["queued"], counts["dead"]) == ([2], 2, 0)


async def test_queues_are_paused_and_resumed(supervisor, admin):
    fails_once(queue="eu/mail")
    assert (await admin.post("/api/queues/eu/mail/pause")).json()["warning"] is None
    assert (await supervisor.health())["queues"]["eu/mail"]["paused"]
    assert "'eu/mail'" in (await admin.post("/api/queues/eu/mial/resume")).json()["warning"]
    await admin.post("/api/queues/eu/mail/resume")
    assert (await supervisor.health())["queues"] == {}


async def test_schedules_are_listed_triggered_and_paused(supervisor, admin, runs):
    await supervisor.schedules.upsert("ann", "daily_report", every=3600, kwargs={"scope": "ann"})
    id = (await admin.post("/api/schedules/ann/trigger")).json()["id"]
    await supervisor.job(id).result()
    await admin.post("/api/schedules/ann/pause")
    listed = (await admin.get("/api/schedules")).json()["schedules"]

    assert runs == [(None, "ann")]
    assert [(one["last_job"], one["paused"]) for one in listed if one["id"] == "ann"] == [
        (id, True)
    ]


async def test_a_get_changes_nothing(admin, runs):
    response = await admin.get("/api/tasks/daily_report")
    assert (response.status_code, response.headers["allow"]) == (405, "POST")
