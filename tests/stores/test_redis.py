"""What is particular to Redis. The contract's own tests run on it too."""

import asyncio
import logging
import queue
import time
import traceback
from contextlib import contextmanager

import pytest
import redis

from bgtasks.errors import StoreError, StoreUnavailable
from bgtasks.stores import lease
from bgtasks.stores.redis import RedisStore, link
from bgtasks.stores.rows import Commit, Filter, Outcome, Report, Retention, Status, Step
from tests.stores.driver import NOW, ids, job, room
from tests.support.proxy import Proxy
from tests.support.servers import HOST, RedisServer, free_port, make_certificate

PATIENCE = 30
SECRET = "s3cr3t/hunter2"


@pytest.fixture
def server():
    with RedisServer() as server:
        yield server


@pytest.fixture
def proxy(redis_server):
    with Proxy(redis_server.fresh_url()) as proxy:
        yield proxy


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(lease, "LEASE", 2.0)
    monkeypatch.setattr("bgtasks.stores.redis.store.LEASE", 2.0)
    monkeypatch.setattr(lease, "_RENEW_EVERY", 0.1)
    monkeypatch.setattr(lease, "_TIME_TO_STOP", 0.5)


def admin(server, *command):
    with redis.Redis(HOST, server.port, password=server.password, decode_responses=True) as client:
        return client.execute_command(*command)


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not await condition():
            await asyncio.sleep(0.02)


async def rings(worker):
    assert await asyncio.to_thread(worker.bell.rung.wait, PATIENCE)
    worker.bell.rung.clear()


async def refusal(url, create=True):
    with pytest.raises(StoreError) as caught:
        await RedisStore(url).open(create=create)
    return caught.value


def whole_story(error):
    """Every message in an error's chain, even those that a traceback would leave out."""
    story = "".join(traceback.format_exception_only(error))
    return story + "".join(whole_story(e) for e in (error.__cause__, error.__context__) if e)


@pytest.mark.parametrize(
    ("url", "location"),
    [
        ("redis://host", "redis://host:6379/0"),
        (" REDIS://Host:7000/3/ ", "redis://host:7000/3"),
        ("rediss://me:pw@host?ssl_cert_reqs=CERT_NONE&db=2", "rediss://host:6379/2"),
        ("redis://:a/b#c@d@[::1]?Prefix=shop:", "redis://[::1]:6379/0?prefix=shop"),
        ("redis://host?password=pw", "redis://host:6379/0"),
    ],
)
def test_a_url_is_understood_as_people_write_it(url, location):
    assert RedisStore(url).location == location


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("redis://:hunter2@host?prefx=a", "Did you mean 'prefix'"),
        ("redis://host?password=a&hunter2", "unknown setting"),
        ("redis://:hunter2", "no host"),
        ("redis://me:hunter2", "port that is not a number"),
        ("redis://:hunter2?a@host", "%3F"),
        ("redis://host/hunter2", "must be a number"),
        ("redis://host?prefix=", "must be a name"),
        ("redis://host?ssl_ca_certs=ca.pem", "rediss://"),
        ("rediss://host?ssl_cert_reqs=maybe", "required"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(url, message):
    with pytest.raises(ValueError, match=message) as caught:
        RedisStore(url)
    assert "hunter2" not in whole_story(caught.value)


async def test_a_password_is_used_and_never_shown(join, caplog):
    caplog.set_level(logging.DEBUG)
    with RedisServer(password=SECRET) as server:
        worker = await join(server.url)
        await worker.run(job("a"))
        errors = [
            await refusal(server.url.replace("@", "wrong@")),
            await refusal(f"redis://{HOST}:{server.port}"),
        ]
        assert all("password in the URL" in str(error) for error in errors)
    errors.append(await refusal(server.url))
    assert "server is running" in str(errors[-1])
    with pytest.raises(StoreUnavailable) as caught:
        await worker.commit()
    shown = [worker.store.location, caplog.text, *map(whole_story, [*errors, caught.value])]
    assert "hunter2" not in "".join(shown)


async def test_a_password_that_the_server_quotes_is_not_shown():
    with RedisServer("--rename-command", "AUTH", "") as server:
        error = await refusal(f"redis://:hunter2@{HOST}:{server.port}")
    assert "unknown command" in str(error)
    assert "hunter2" not in whole_story(error)


@pytest.mark.parametrize("channels", ["&bgtasks:*", "resetchannels"])
async def test_a_user_with_few_rights_is_enough(server, join, channels):
    rights = ("~bgtasks:*", channels, "+@all", "-@dangerous")
    admin(server, "ACL", "SETUSER", "app", "on", ">pw", *rights)
    worker = await join(server.url.replace("//", "//app:pw@"))
    await worker.insert(job("a"))
    assert await worker.claim() == ["a"]
    assert (await worker.store.census()).warnings == []


async def test_tls_checks_the_servers_certificate(tmp_path, join):
    (certificate, key), port = make_certificate(tmp_path), free_port()
    files = ("--tls-cert-file", certificate, "--tls-key-file", key)
    with RedisServer("--tls-port", str(port), "--tls-auth-clients", "no", *files):
        url = f"rediss://{HOST}:{port}"
        assert "ssl_ca_certs" in str(await refusal(url))
        assert "rediss://" in str(await refusal(f"redis://{HOST}:{port}"))
        trusting = await join(f"{url}?ssl_ca_certs={certificate}")
        careless = await join(f"{url}?ssl_cert_reqs=none")
        await careless.insert(job("a"))
        await rings(trusting)
        assert await trusting.claim() == ["a"]
        for worker in (trusting, careless):
            await worker.store.leave(NOW, lingering=False)
            await worker.stop()


@pytest.mark.parametrize(("stored", "message"), [("2", "Upgrade"), ("mine", "not a bgtasks store")])
async def test_another_format_is_refused_and_left_alone(server, stored, message):
    admin(server, "SET", "bgtasks:format", stored)
    assert message in str(await refusal(server.url))
    assert admin(server, "GET", "bgtasks:format") == stored


async def test_a_cluster_is_refused():
    with RedisServer("--cluster-enabled", "yes", "--cluster-port", str(free_port())) as server:
        assert "Cluster is not supported" in str(await refusal(server.url))


async def test_work_and_wake_ups_resume_after_two_restarts(server, join):
    listener, sender = await join(server.url), await join(server.url, runs_jobs=False)
    await sender.insert(job("a"))
    await rings(listener)
    server.restart()
    server.stop()
    with pytest.raises(StoreUnavailable):
        await sender.insert(job("b"))
    server.start()
    await rings(listener)  # For what it may have missed.
    await sender.insert(job("b"))
    await rings(listener)
    assert await listener.claim() == ["a", "b"]
    assert not sender.bell.rung.is_set()


async def test_a_worker_is_not_woken_by_its_own_commits(redis_server, join):
    url = redis_server.fresh_url()
    worker, other = await join(url), await join(url)
    await worker.insert(job("a"))
    await rings(other)
    await worker.commit()
    assert not worker.bell.rung.is_set()


async def test_a_lost_reply_is_not_resent_and_can_be_reconciled(proxy, join):
    worker = await join(proxy.url)
    work = {"insert": [job("a"), job("b")], "claim": room(1)}
    await worker.commit(hold=[job("c")])  # The script is cached from here on.
    proxy.swallow_next_reply(b"commit")
    with pytest.raises(StoreUnavailable):
        await worker.commit(**work)
    assert await worker.statuses() == {"a": "running", "b": "ready", "c": "held"}
    assert ids((await worker.commit(**work)).claimed) == ["b"]
    assert sorted(row[:3] for row in await worker.store.owned())[:2] == [
        ("a", "running", 1),
        ("b", "running", 1),
    ]


async def test_a_commit_that_was_overtaken_is_refused(redis_server, join):
    worker = await join(redis_server.fresh_url())
    await worker.store.commit(Commit(10, NOW))
    with pytest.raises(StoreUnavailable, match="overtaken"):
        await worker.store.commit(Commit(9, NOW, insert=[job("a")]))
    assert await worker.rows() == []


async def test_a_silent_server_fails_every_waiting_caller_together(proxy, join, monkeypatch):
    worker = await join(proxy.url)
    proxy.black_hole()
    with monkeypatch.context() as patch:
        patch.setattr(link, "TIMEOUT", 0.3)
        calls = [worker.commit(), *(worker.store.get(["a"]) for _ in range(2000))]
        async with asyncio.timeout(PATIENCE):
            errors = await asyncio.gather(*calls, return_exceptions=True)
    assert {type(error) for error in errors} == {StoreUnavailable}
    proxy.heal()
    await worker.run(job("a"))


async def test_many_readers_wait_for_a_few_connections(server, join):
    worker = await join(server.url)
    await worker.insert(job("a"))
    found = await asyncio.gather(*(worker.store.get(["a"]) for _ in range(1000)))
    assert all("a" in rows for rows in found)
    assert len(admin(server, "CLIENT LIST")) <= 12


async def test_a_cut_off_worker_stops_is_recovered_and_comes_back(
    redis_server, proxy, join, short_lease
):
    worker = await join(proxy.url)
    judge = await join(proxy.url.replace(str(proxy.port), str(redis_server.port), 1))
    heard = queue.Queue()
    worker.bell.cut_off = lambda: heard.put("cut off")
    worker.bell.reconnected = lambda: heard.put("reconnected")
    await worker.run(job("a"))
    proxy.cut()
    await until(lambda: judge.store.recover(NOW, 3))
    assert heard.get_nowait() == "cut off"
    assert (await judge.store.census()).workers == [judge.worker]
    proxy.heal()
    assert await asyncio.to_thread(heard.get, timeout=PATIENCE) == "reconnected"
    assert worker.worker in (await judge.store.census()).workers
    assert (await worker.commit(outcomes=[Outcome("a", 1, Status.SUCCEEDED, 1)])).rejected == 1


async def test_a_blocked_loop_loses_neither_its_lease_nor_its_call(redis_server, join, short_lease):
    url = redis_server.fresh_url()
    worker, judge = await join(url), await join(url)
    await worker.run(job("a"))
    under_way = asyncio.create_task(worker.commit())
    await asyncio.sleep(0)
    time.sleep(2.5)
    assert await judge.store.recover(NOW, 3) == 0
    assert len((await judge.store.census()).workers) == 2
    assert (await under_way).rejected == 0


async def test_a_commit_registers_a_worker_that_the_server_forgot(server, join, monkeypatch):
    monkeypatch.setattr(lease, "_RENEW_EVERY", 3600)
    worker = await join(server.url, runs_jobs=False)
    admin(server, "FLUSHALL")
    await worker.hold(job("a"))
    assert admin(server, "GET", "bgtasks:format") == "1"
    await worker.stop()
    judge = await join(server.url)
    await until(lambda: judge.store.recover(NOW, 3))
    assert await judge.statuses() == {"a": "ready"}


async def test_a_full_server_refuses_new_jobs_whole_but_drains(server, join):
    worker = await join(server.url)
    await worker.insert(job("a"))
    admin(server, "CONFIG SET", "maxmemory", 1)
    with pytest.raises(StoreUnavailable, match="Raise maxmemory"):
        await worker.commit(insert=[job("b")], claim=room())
    assert await worker.statuses() == {"a": "ready"}
    assert await worker.claim() == ["a"]
    await worker.finish("a")
    assert await worker.store.prune([Retention([(Status.SUCCEEDED, "task")], None, 0)], NOW, 9) == 1


async def test_a_commit_that_fills_the_server_is_applied_whole(server, join):
    worker = await join(server.url)
    await worker.insert(job("a"))
    admin(server, "CONFIG SET", "maxmemory", admin(server, "INFO")["used_memory"] + 3_000_000)
    await worker.insert(*(job(f"{n:05}") for n in range(15_000)))
    with pytest.raises(StoreUnavailable, match="maxmemory"):
        await worker.insert(job("b"))
    assert [count.jobs for count in (await worker.store.census()).counts] == [15_001]


@contextmanager
def read_only(server):
    admin(server, "REPLICAOF", HOST, free_port())
    yield "read.?only"
    admin(server, "REPLICAOF", "NO", "ONE")


@contextmanager
def unable_to_save(server):
    (server.folder / "dump.rdb").mkdir()
    admin(server, "CONFIG SET", "save", "3600 1")
    admin(server, "BGSAVE")
    while admin(server, "INFO")["rdb_last_bgsave_status"] == "ok":
        time.sleep(0.01)
    yield "MISCONF"
    admin(server, "CONFIG SET", "save", "")


@contextmanager
def busy(server):
    admin(server, "CONFIG SET", "busy-reply-threshold", 100)
    connection = redis.Connection(host=HOST, port=server.port)
    connection.send_command("EVAL", "while true do end", 0)
    with pytest.raises(redis.ResponseError, match="BUSY"):
        while True:
            admin(server, "GET", "key")
    yield "BUSY"
    admin(server, "SCRIPT KILL")
    with pytest.raises(redis.ResponseError, match="killed"):
        connection.read_response()
    connection.disconnect()


@pytest.mark.parametrize("outage", [read_only, unable_to_save, busy])
async def test_a_server_that_will_not_write_is_unavailable(server, join, outage):
    worker = await join(server.url)
    with outage(server) as cause, pytest.raises(StoreUnavailable, match=f"(?i){cause}"):
        await worker.insert(job("a"))
    await worker.insert(job("b"))
    assert await worker.statuses() == {"b": "ready"}


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ((), None),
        (("--maxmemory-policy", "allkeys-lru"), "evicts keys"),
        (("--maxmemory-policy", "volatile-lru"), None),
        (("--appendonly", "no"), "nothing on disk"),
        (("--appendonly", "no", "--save", "60", "1"), None),
        (("--appendonly", "no", "--rename-command", "CONFIG", ""), "nothing on disk"),
    ],
)
async def test_risky_settings_are_warned_of(join, settings, warning):
    with RedisServer(*settings) as server:
        warnings = (await (await join(server.url)).store.census()).warnings
    assert [warning in text for text in warnings] == ([True] if warning else [])


async def test_bulk_calls_are_past_no_limit(server, join):
    worker = await join(server.url)
    jobs = [job(f"{n:06}") for n in range(100_000)]
    await worker.hold(*jobs)
    await worker.commit(release=ids(jobs))
    assert await worker.claim(9000) == ids(jobs[:9000])
    large = job("large", queue="large", payload=f'"{"é" * 4 * 2**20}"')
    [claimed] = (await worker.commit(insert=[large], claim=room(0, large=1))).claimed
    assert claimed.payload == large.payload == (await worker.row("large")).payload
    assert ids(await worker.store.find(Filter(queue="default"), 2)) == ["099999", "099998"]


async def test_large_payloads_and_results_are_fetched_beside_small_ones(server, join):
    worker = await join(server.url)
    text = f'"{"x" * 40_000}"'
    await worker.insert(job("a", unique_key="k"), job("b"))
    await worker.insert(job("c", unique_key="k", debounce=True, payload=text))
    claimed = (await worker.commit(claim=room())).claimed
    assert [one.payload for one in claimed] == [text, "{}"]
    await worker.finish("b", result=text)
    dumps = await worker.dumps()
    assert (dumps["a"].row.payload, dumps["b"].row.result) == (text, text)


async def test_a_drained_and_pruned_store_keeps_only_its_format(server, join):
    worker = await join(server.url)
    await worker.limit(1, rate=5, period=10)
    await worker.insert(
        job("a", tag="t", unique_key="k", unique_until=NOW + 5, limit_key="x"),
        job("b", unique_key="k", token="secret"),
        job("c", after=("b",), priority=3),
        job("d", run_at=NOW + 1, queue="later"),
        job("e", after=("missing",), task="other"),
    )
    worker.now += 1
    await worker.store.pause("later", True)
    await worker.store.pause("later", False)
    while running := await worker.claim():
        for id in running:
            await worker.commit(reports=[Report(id, 1, "1")], steps=[Step(id, 1, "step", "2")])
            if id == "d":
                await worker.cancel(id)
            await worker.finish(id, result="3", failure="{}")
    await worker.store.declare({"task": None}, NOW, replace=True)
    scope = [(status, task) for status in Status for task in ("task", "other")]
    assert await worker.store.prune([Retention(scope, None, 0)], NOW + 60, 100) == 4
    await worker.store.leave(NOW, lingering=False)
    assert admin(server, "KEYS", "*") == ["bgtasks:format"]
