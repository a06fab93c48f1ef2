import sys

from prometheus_client.parser import text_string_to_metric_families

from bgtasks import Supervisor, background, current_job
from bgtasks.testing import ManualClock
from tests.admin.site import client_of, fails_once, site


async def scrape(supervisor):
    """Each sample by its name and then its labels' values, in the order of their names."""
    response = await client_of(site(supervisor)).get("/metrics")
    assert response.headers["content-type"].startswith("text/plain")
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(response.text)
        for sample in family.samples
    }


async def test_every_process_gives_the_numbers_of_all(shared_url):
    charge = fails_once()
    async with Supervisor(shared_url, run_jobs=False):
        for queue, order in [("eu", "a"), ("eu", "a"), ("us", "b"), ("unserved", "c")]:
            charge.using(queue=queue)(order)
    async with (
        Supervisor(shared_url, queues=["eu"]) as europe,
        Supervisor(shared_url, queues=["us"]) as america,
        Supervisor(shared_url, run_jobs=False) as web,
    ):
        for worker in (europe, america):
            await worker.wait_idle()
        for worker in (europe, america):
            await scrape(worker)  # Which flushes its tallies.
        for samples in [await scrape(one) for one in (europe, america, web)]:
            assert samples["bgtasks_attempts_total", "dead", "eu", "shop.charge"] == 1
            assert samples["bgtasks_attempts_total", "succeeded", "eu", "shop.charge"] == 1
            assert samples["bgtasks_attempts_total", "dead", "us", "shop.charge"] == 1
            assert samples["bgtasks_attempts_total", "succeeded", "us", "shop.charge"] == 0
            assert samples["bgtasks_queue_depth", "unserved"] == 1
            assert samples["bgtasks_jobs", "us", "dead"] == 1
            assert samples[("bgtasks_workers",)] == 2


async def test_counters_outlive_the_process_and_the_jobs(shared_url):
    async with Supervisor(shared_url) as supervisor:
        fails_once()("a")
        await supervisor.wait_idle()
    async with Supervisor(shared_url) as supervisor:
        await supervisor.delete(state="dead")
        samples = await scrape(supervisor)
    assert samples["bgtasks_attempts_total", "dead", "default", "shop.charge"] == 1


async def test_ages_waits_and_run_times():
    clock, queue = ManualClock(), 'say "hi" \\ é'

    @background(name="slow", queue=queue, backoff=0)
    async def slow():
        clock.advance(5)
        if current_job().attempt == 1:
            raise OSError

    async with Supervisor("memory://", clock=clock) as supervisor:
        await supervisor.pause(queue)
        job = await slow()
        clock.advance(40)
        paused = await scrape(supervisor)
        await supervisor.resume(queue)
        await job.result()
        samples = await scrape(supervisor)

    assert paused["bgtasks_oldest_queued_seconds", queue] == 40
    assert (paused["bgtasks_queue_paused", queue], samples["bgtasks_queue_paused", queue]) == (1, 0)
    assert samples["bgtasks_queue_depth", queue] == 0
    assert samples["bgtasks_attempts_total", "retried", queue, "slow"] == 1
    assert samples["bgtasks_wait_seconds_sum", queue, "slow"] == 40
    assert samples["bgtasks_run_seconds_sum", queue, "slow"] == 10
    buckets = [
        samples["bgtasks_run_seconds_bucket", le, queue, "slow"] for le in ("1.0", "5.0", "+Inf")
    ]
    assert buckets == [0, 2, 2]


async def test_without_the_extra_it_says_what_to_install(admin, monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    response = await admin.get("/metrics")
    assert response.status_code == 501
    assert "prometheus-client" in response.text
