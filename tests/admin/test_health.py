import asyncio

from bgtasks import Supervisor, background
from bgtasks.tasks.definition import registry
from bgtasks.testing import ManualClock
from tests.admin.site import client_of, fails_once, site
from tests.support.proxy import Proxy


async def test_a_hung_run_degrades_health_until_it_ends_even_if_its_code_is_gone(
    tmp_path, monkeypatch
):
    url, clock, began = f"sqlite:///{tmp_path / 'jobs.db'}", ManualClock(), asyncio.Event()

    @background(name="sync", every=60)
    async def sync():
        began.set()
        await asyncio.Event().wait()

    async with Supervisor(url, clock=clock, shutdown_timeout=0) as supervisor:
        clock.advance(60)
        await began.wait()
        clock.advance(60)
        await supervisor.engine.scheduler.fire()
    monkeypatch.setattr(registry, "by_name", {})

    async with Supervisor(url, clock=clock, run_jobs=False) as supervisor:
        admin = client_of(site(supervisor))
        assert (await admin.get("/health")).json()["status"] == "degraded"
        assert "The schedule sync has missed 1 tick" in (await admin.get("/")).text
        await supervisor.cancel(task="sync")
        assert (await admin.get("/health")).json()["status"] == "ok"


async def test_everything_says_503_while_the_store_is_unreachable(redis_server):
    fails_once()
    with Proxy(redis_server.fresh_url()) as proxy:
        async with Supervisor(proxy.url, run_jobs=False) as supervisor:
            admin = client_of(site(supervisor))
            proxy.cut()
            health, *others = await asyncio.gather(
                *map(admin.get, ("/health", "/", "/api/jobs", "/metrics")),
                admin.post("/api/tasks/charge", json={"order": "a"}),
            )
            proxy.heal()

    assert (health.status_code, health.json()["status"]) == (503, "down")
    assert {(one.status_code, one.headers["retry-after"]) for one in others} == {(503, "5")}
