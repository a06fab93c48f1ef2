import asyncio
import html
import re

import pytest

from bgtasks import Supervisor, background, current_job, wording
from bgtasks.records import Progress
from bgtasks.testing import ManualClock
from tests.admin.site import MARKUP, client_of, fails_once, site


async def fill(supervisor):
    """A job in every state, with markup wherever text can go."""
    began = asyncio.Event()

    @background(name=MARKUP, queue=MARKUP)
    async def work(note: str = "", stay: bool = False):
        await current_job().step(MARKUP, lambda: MARKUP)
        current_job().progress(1, 2, MARKUP)
        if stay:
            began.set()
            await asyncio.Event().wait()
        return {MARKUP: MARKUP}

    work.using(tag=MARKUP)(MARKUP)
    fails_once()(MARKUP)
    work.using(delay=3600)()
    await (await work.using(delay=3600)()).cancel()
    await supervisor.pause("later")
    work.using(queue="later")()
    await supervisor.schedules.upsert(MARKUP, work, every=3600)
    await supervisor.wait_idle()
    work(stay=True)
    await began.wait()


async def test_every_link_works_under_a_root_path_and_markup_stays_text(url):
    async with Supervisor(url, shutdown_timeout=0) as supervisor:
        await fill(supervisor)
        admin = client_of(
            site(supervisor, prefix="ops/q"), base_url="http://app.test", root_path="/v1"
        )
        waiting, seen = {"/v1/ops/q"}, set()
        while waiting:
            seen.add(link := waiting.pop())
            response = await admin.get(link)
            assert response.status_code == 200, link
            assert "script-src 'self';" in response.headers["content-security-policy"]
            if "html" in response.headers["content-type"]:
                assert "<img src=x" not in response.text
                assert not re.search("<script>|<style| style=", response.text)
                links = set(re.findall('(?:href|src)="([^"#]+)"', response.text))
                waiting |= set(map(html.unescape, links)) - seen

        assert {f"/v1/ops/q/job/{job.id}" for job in await supervisor.jobs()} < seen
        # Some servers leave the root path out of the path.
        assert 'href="/v1/ops/q/jobs"' in (await admin.get("/ops/q/")).text


async def test_large_values_are_cut_short_but_whole_in_json(supervisor, admin):
    job = await fails_once()("x" * 1_000_000)
    await supervisor.wait_idle()

    for path in ("/", "/jobs", f"/job/{job.id}"):
        assert len((await admin.get(path)).text) < 50_000
    assert len((await admin.get(f"/api/jobs/{job.id}")).json()["arguments"]["order"]) == 1_000_000


async def test_bulk_retry_counts_first_and_keeps_to_its_filters(supervisor, admin):
    charge = fails_once()
    for order in "abc":
        charge.using(queue="eu" if order == "c" else "us")(order)
    await supervisor.wait_idle()

    assert "<h1>Retry 2 jobs?" in (await admin.get("/matching/retry?state=dead&queue=us&tag=")).text
    done = await admin.post("/matching/retry?state=dead&queue=us", follow_redirects=True)

    assert "Retried 2 jobs." in done.text
    assert "Retried" not in (await admin.get("/jobs")).text
    assert [job.queue for job in await supervisor.jobs(state="dead")] == ["eu"]


async def test_a_selection_says_what_it_left(supervisor, admin):
    job = await fails_once()("a")
    await supervisor.wait_idle()
    done = await admin.post(
        "/selected/delete", data={"id": ["gone", job.id]}, follow_redirects=True
    )
    assert "Deleted 1 job. Left 1 unchanged. There is no job" in done.text


async def test_a_job_is_found_by_a_pasted_id(admin):
    job = await fails_once()("a")
    response = await admin.get("/jobs", params={"job": f" {job.id.upper()} "})
    assert response.headers["location"] == f"/bgtasks/job/{job.id}"


@pytest.mark.parametrize(
    ("path", "status", "says"),
    [
        ("/job/123", 404, "Retention may have removed it"),
        ("/jobs?state=daed", 422, "Did you mean 'dead'"),
        ("/jobs?tag=%00", 422, "control character"),
        ("/?span=year", 422, "'hour', 'day'"),
        ("/static/app.py", 404, "Not Found"),
    ],
)
async def test_a_wrong_address_says_why(admin, path, status, says):
    response = await admin.get(path)
    assert response.status_code == status
    assert says in html.unescape(response.text)


async def test_the_chart_covers_an_hour_or_a_day():
    clock, charge = ManualClock(), fails_once()
    async with Supervisor("memory://", clock=clock) as supervisor:
        admin = client_of(site(supervisor))
        for order in "aab":
            charge(order)
        await supervisor.wait_idle()
        assert "1 attempts succeeded and 2 failed" in (await admin.get("/")).text
        clock.advance(3600)
        assert "0 attempts succeeded and 0 failed" in (await admin.get("/")).text
        assert "1 attempts succeeded and 2 failed" in (await admin.get("/?span=day")).text


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.25, "250 ms"), (2, "2 s"), (90, "1 min 30 s"), (3601, "1 h"), (90_000, "1 d 1 h")],
)
def test_durations(seconds, text):
    assert wording.duration(seconds) == text


@pytest.mark.parametrize(
    ("report", "text"),
    [(Progress(3), "3"), (Progress(1 / 3, 1000, "Adding up"), "0.33 of 1,000 · Adding up")],
)
def test_progress_is_worded_for_people(report, text):
    assert wording.progress(report) == text
