"""What is particular to PostgreSQL: URLs, the schema, locks, plans and PgBouncer."""

import asyncio
import traceback
from collections import Counter
from contextlib import asynccontextmanager

import asyncpg
import pytest

from bgtasks.errors import StoreError
from bgtasks.stores import store_for
from bgtasks.stores.postgres import vacuum
from bgtasks.stores.postgres.client import as_json
from bgtasks.stores.postgres.wire import commit_request
from bgtasks.stores.rows import Commit, Filter, Outcome, Retention, Status
from tests.engine.helpers import until
from tests.stores.driver import ALL, NOW, ids, job, room
from tests.support.servers import PgBouncer, PostgresServer, free_port

SECRET = "s3cret@:+#word"
UNFINISHED = [status for status in Status if not status.state.finished]


@pytest.fixture
def url(postgres_server):
    return postgres_server.fresh_url()


@asynccontextmanager
async def sql(url):
    """A connection that sees the store's tables."""
    dsn, _, schema = url.partition("?schema=")
    connection = await asyncpg.connect(dsn, server_settings={"search_path": schema or "public"})
    try:
        yield connection
    finally:
        await connection.close()


async def opens(url, create=True):
    store = store_for(url)
    await store.open(create=create)
    try:
        return await store.get(["a"]) == {}
    finally:
        await store.close()


def succeeded(claimed):
    return [Outcome(one.id, one.run, Status.SUCCEEDED, 1) for one in claimed]


@pytest.mark.parametrize("scheme", ["postgres", "postgresql+asyncpg", " PostgreSQL+psycopg"])
async def test_urls_as_hosts_hand_them_out(url, scheme):
    settings = "&sslmode=Prefer&channel_binding=require&pgbouncer=true&connect_timeout=10"
    assert await opens(url.replace("postgresql", scheme) + settings)


@pytest.mark.parametrize("setting", ["ssl=true", "ssl=require", "sslmode=require"])
async def test_a_demand_for_tls_is_kept(url, setting):
    with pytest.raises(StoreError, match="Turn TLS on"):
        await opens(f"{url}&{setting}")


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("u:s3cret@host/db?shema=x", "Did you mean 'schema'"),
        ("u@host/db?password=x&s3cret=y", "unknown setting"),
        ("u:s3cret@host/db?schema=a;b", "letters, digits"),
        ("u:s3cret@host/db?sslmode=yes", "verify-full"),
        ("u:s3cret/x@host/db", "%2F"),
        ("u:12?s3cret@host/db", "%3F"),
    ],
)
def test_a_bad_url_is_refused_without_its_password(rest, message):
    with pytest.raises(ValueError, match=message) as refusal:
        store_for(f"postgresql://{rest}")
    assert "s3cret" not in str(refusal.value)


async def test_failures_to_open_name_the_cause_and_never_the_password():
    with PostgresServer(password=SECRET) as server:
        place = f"127.0.0.1:{server.port}"
        assert await opens(server.url)
        assert await opens(f"postgresql://postgres:{SECRET}@{place}/postgres")
        for url, cause in [
            (f"postgresql://postgres:not-{SECRET}@{place}/postgres", "authentication failed"),
            (f"postgresql://postgres@{place}/postgres?password=not-{SECRET}", "the password"),
            (f"postgresql://postgres:{SECRET}@{place}/missing", "Create the database"),
            (f"postgresql://postgres:{SECRET}@127.0.0.1:{free_port()}/db", "host and port"),
        ]:
            with pytest.raises(StoreError, match=cause) as failure:
                await opens(url)
            shown = "".join(traceback.format_exception(failure.value)) + store_for(url).location
            assert "s3cret" not in shown


async def test_many_may_create_the_schema_at_once(url):
    assert all(await asyncio.gather(*(opens(url) for _ in range(6))))


async def test_a_missing_newer_or_foreign_schema_is_refused(url):
    with pytest.raises(StoreError, match="no store there"):
        await opens(url, create=False)
    await opens(url)
    async with sql(url) as db:
        await db.execute("UPDATE bgtasks_store SET version = version + 1")
        with pytest.raises(StoreError, match="Upgrade"):
            await opens(url)
        await db.execute("DROP TABLE bgtasks_store")
        with pytest.raises(StoreError, match="not from bgtasks"):
            await opens(url)


async def test_owning_the_schema_is_enough_whatever_the_roles_defaults(url, join):
    name = url.partition("?schema=")[2]
    theirs = url.replace("//postgres", f"//{name}")
    async with sql(url) as db:
        await db.execute(f"CREATE ROLE {name} LOGIN")
        await db.execute(f"ALTER ROLE {name} SET default_transaction_isolation = serializable")
        with pytest.raises(StoreError, match="Grant this user CREATE"):
            await opens(theirs)
        await db.execute(f"CREATE SCHEMA AUTHORIZATION {name}")
    await drain_together([await join(theirs) for _ in range(2)])


async def drain_together(workers, concurrency=2):
    """Each worker adds and runs plain, limited, unique and waiting jobs while the others do."""
    await workers[0].limit(concurrency, task="other")
    started, limited = Counter(), set()

    async def work(worker, me):
        claimed, rounds = [], list(range(12))
        while rounds or claimed or await worker.store.find(Filter(UNFINISHED), 1):
            new = []
            if rounds:
                n = rounds.pop()
                new = [job(f"plain-{n}-{me}-{i}") for i in range(5)]
                if n % 3 == 0:
                    new.append(job(f"limited-{n}-{me}", task="other"))
                    new.append(job(f"unique-{n}-{me}", unique_key=str(n), unique_until=NOW + 9))
                    new.append(job(f"child-{n}-{me}", after=(new[0].id, new[-1].id)))
            limited.difference_update(ids(claimed))
            reply = await worker.commit(insert=new, outcomes=succeeded(claimed), claim=room(4))
            assert reply.rejected == 0
            claimed = reply.claimed
            started.update(ids(claimed))
            limited.update(one.id for one in claimed if one.task == "other")
            assert len(limited) <= concurrency

    await asyncio.gather(*(work(worker, me) for me, worker in enumerate(workers)))
    assert set(started.values()) == {1}
    assert Counter(id.partition("-")[0] for id in started) == {
        "plain": 60 * len(workers),
        "limited": 4 * len(workers),
        "child": 4 * len(workers),
        "unique": 4,
    }
    assert set((await workers[0].statuses()).values()) == {"succeeded"}


async def test_concurrent_workers_keep_every_rule_and_leak_no_rows(url, join):
    workers = [await join(url) for _ in range(4)]
    await drain_together(workers)
    store = workers[0].store
    scope = [(Status.SUCCEEDED, "task"), (Status.SUCCEEDED, "other")]
    await store.prune([Retention(scope, None, 0)], NOW + 99, ALL)
    await store.declare({"other": None}, NOW, replace=True)
    async with sql(url) as db:
        tables = await db.fetch("SELECT tablename FROM pg_tables WHERE schemaname = current_schema")
        in_use = {name for (name,) in tables if await db.fetchval(f"SELECT count(*) FROM {name}")}
    assert in_use == {"bgtasks_store", "workers", "commits"}


async def test_names_that_share_a_digest_are_still_told_apart(url, join):
    await opens(url)
    async with sql(url) as db:
        await db.execute("""
            CREATE OR REPLACE FUNCTION digest(task text, name text) RETURNS bigint
            IMMUTABLE LANGUAGE sql AS 'SELECT 0::bigint'
        """)
    worker = await join(url)
    await worker.limit(1, task="other")
    keyed = [job(id, task="other", limit_key=id[0]) for id in ("k1", "k2", "l1")]
    await worker.insert(job("a", task="unknown"), job("b", queue="elsewhere"), job("c"), *keyed)
    assert ids(await worker.store.find(Filter(queue="elsewhere"), ALL)) == ["b"]
    assert sorted(await worker.claim()) == ["b", "c", "k1", "l1"]


async def test_a_store_that_prunes_many_jobs_vacuums_them(url, join, monkeypatch):
    monkeypatch.setattr(vacuum, "_JOBS_BETWEEN", 3)
    worker = await join(url)
    for id in "abc":
        await worker.finished(job(id))
    everything = [Retention([(Status.SUCCEEDED, "task")], None, 0)]
    async with sql(url) as connection:

        def vacuums():
            return connection.fetchval("SELECT pg_stat_get_vacuum_count('jobs'::regclass)")

        assert await worker.store.prune(everything, NOW, 2) == 2
        assert await vacuums() == 0
        assert await worker.store.prune(everything, NOW, 2) == 1
        assert await until(vacuums) == 1


async def test_everything_works_through_pgbouncer(postgres_server, join):
    with PgBouncer(postgres_server) as bouncer:
        url = bouncer.fresh_url()
        workers = await asyncio.gather(*(join(url) for _ in range(3)))
        await drain_together(workers)
        pooled = await asyncpg.connect(bouncer.url, statement_cache_size=0)
        assert await pooled.fetch("SELECT pg_listening_channels()") == []
        assert await pooled.fetchval("SHOW enable_seqscan") == "on"
        await pooled.close()


async def test_a_client_that_reads_no_reply_holds_no_lock(url, join):
    worker = await join(url)
    await worker.insert(*(job(f"{n:02}", payload=f'"{"x" * 1_000_000}"') for n in range(24)))
    request = commit_request(Commit(9, NOW, claim=room())) | {"worker": worker.worker}
    async with sql(url) as frozen:
        call = await frozen.prepare("CALL run('commit', $1, 0, NULL)")
        frozen._transport.pause_reading()
        reply = asyncio.create_task(call.fetchval(as_json(request)))
        while not await worker.store.find(Filter([Status.RUNNING]), 1, brief=True):
            await asyncio.sleep(0.02)
        assert await worker.cancel("00") == 1
        assert not reply.done()
        frozen._transport.resume_reading()
        await reply


@pytest.mark.parametrize("analyzed", [False, True])
async def test_plans_made_for_empty_tables_read_few_pages_of_full_ones(url, join, analyzed):
    worker = await join(url)
    await worker.limit(2, rate=1000, task="other")

    async def pages_read(db, n):
        new = [job(f"z{n}a"), job(f"z{n}b", task="other"), job(f"z{n}c", unique_key=f"z{n}")]
        new += [job(f"z{n}d", after=(f"z{n}a",)), job(f"z{n}e", tag="t", priority=1)]
        done = [Outcome(f"z{n}e", 1, Status.SUCCEEDED, 1)]
        calls = [
            ("commit", commit_request(Commit(1, NOW, hold=new))),
            ("commit", commit_request(Commit(1, NOW, release=ids(new), claim=room(3)))),
            ("commit", commit_request(Commit(1, NOW, outcomes=done))),
            *((name, {"ids": [f"z{n}a", f"z{n}d"]}) for name in ("get", "cancel", "retry")),
            ("delete", {"ids": [f"z{n}d"]}),
            ("find", {"where": Filter(), "limit": 2, "before": "~"}),
            ("find", {"where": Filter(task="task", tag="t"), "limit": 2, "before": "~"}),
            ("prune", {"rules": [Retention([(Status.CANCELLED, "task")], NOW, 0)], "limit": 2}),
            ("dump", {"after": "3", "limit": 2}),
            ("census", {}),
            ("owned", {}),
        ]
        # A scan of a whole index reads many pages, even if it then returns no row.
        meter = """
            SELECT relname, pg_stat_get_xact_blocks_fetched(oid) FROM pg_class
            WHERE relnamespace = current_schema::text::regnamespace
        """
        worst = Counter()
        for name, request in calls:
            text = as_json({"now": NOW, "worker": worker.worker} | request)
            async with db.transaction():
                before = Counter(dict(await db.fetch(meter)))
                await db.execute("SELECT dispatch($1, $2, 0, true)", name, text)
                used = Counter(dict(await db.fetch(meter))) - before
            worst |= {(name, relation): pages for relation, pages in used.items()}
        return worst

    async with sql(url) as db:
        if analyzed:
            await db.execute("VACUUM ANALYZE jobs, edges, aliases, steps, counts, gates")
        await db.execute("ALTER TABLE jobs SET (autovacuum_enabled = off)")
        await pages_read(db, 0)
        kinds = [{}, {"task": "unknown"}, {"task": "other"}, {"run_at": NOW + 9}, {"tag": "t"}]
        kinds += [{"after": ("parent",)}, {}]
        crowd = [job(f"{k}{n:0200}", **kind) for k, kind in enumerate(kinds) for n in range(3000)]
        await worker.insert(job("parent", task="unknown"), *crowd)
        await worker.cancel(*ids(crowd[-3000:]))
        await pages_read(db, 1)  # This marks the entries of dead rows, which is done only once.
        worst = await pages_read(db, 2)
    assert {key: pages for key, pages in worst.items() if pages > 250} == {}
