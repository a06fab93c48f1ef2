"""Jobs written in a transaction of the user's, through each library."""

import asyncio
import inspect
import sqlite3
from contextlib import AsyncExitStack

import asyncpg
import psycopg
import pytest
import sqlalchemy
from psycopg.rows import dict_row
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, create_async_engine
from sqlalchemy.orm import Session, scoped_session

from bgtasks.errors import StoreError
from bgtasks.stores import store_for
from tests.stores.driver import job

KINDS = [
    *("asyncpg", "asyncpg pool", "psycopg sync", "psycopg async"),
    *(
        f"{driver} {shape}"
        for driver in ("sync+psycopg", "async+psycopg", "async+asyncpg")
        for shape in ("connection", "session", "scoped")
    ),
]


@pytest.fixture
def url(postgres_server):
    return postgres_server.fresh_url()


async def done(result):
    return await result if inspect.isawaitable(result) else result


@pytest.fixture
async def begin(postgres_server):
    """Gives a connection in a transaction, and the thing that commits or rolls it back."""
    async with AsyncExitStack() as stack:

        def closing(thing, method="close"):
            stack.push_async_callback(lambda: done(getattr(thing, method)()))
            return thing

        async def begin(kind, dsn=postgres_server.url):
            match kind.split():
                case ["asyncpg", *pooled]:
                    if pooled:
                        pool = closing(await asyncpg.create_pool(dsn, min_size=1))
                        connection = await stack.enter_async_context(pool.acquire())
                    else:
                        connection = closing(await asyncpg.connect(dsn))
                    transaction = connection.transaction(isolation="serializable")
                    await transaction.start()
                    return connection, transaction
                case ["psycopg", mode]:
                    maker = psycopg.Connection if mode == "sync" else psycopg.AsyncConnection
                    connection = await done(maker.connect(dsn, row_factory=dict_row))
                case [driver, shape]:
                    mode, _, library = driver.partition("+")
                    create, session, scoped = {
                        "sync": (sqlalchemy.create_engine, Session, scoped_session),
                        "async": (create_async_engine, AsyncSession, async_scoped_session),
                    }[mode]
                    engine = closing(create(dsn.replace(":", f"+{library}:", 1)), "dispose")
                    if shape == "connection":
                        connection = await done(engine.connect())
                    elif shape == "session":
                        connection = session(engine)
                    else:
                        connection = scoped(lambda: session(engine), lambda: 0)
            return closing(connection), connection

        yield begin


async def write(store, connection, *jobs):
    enlisted = store.enlist(connection)
    return enlisted.write_blocking(jobs) if enlisted.blocking else await enlisted.write(jobs)


@pytest.mark.parametrize("kind", KINDS)
async def test_jobs_exist_exactly_when_the_transaction_commits(worker, begin, kind):
    (kept, commits), (dropped, rolls_back) = await begin(kind), await begin(kind)
    payload = '{"text": "100% :é $1 \\\\ \'"}'
    await write(worker.store, kept, job("a", payload=payload, unique_key="k"))
    await write(worker.store, dropped, job("b"))
    await done(rolls_back.rollback())
    assert await worker.statuses() == {}
    await done(commits.commit())
    assert await asyncio.to_thread(worker.bell.rung.wait, 30)
    assert (await worker.row("a")).payload == payload
    assert await worker.claim() == ["a"]


async def test_an_open_transaction_blocks_nobody_and_merges_when_it_commits(worker, begin):
    connection, transaction = await begin("asyncpg")
    await write(worker.store, connection, job("a", unique_key="k"))
    await worker.limit(1)
    await worker.run(job("b", unique_key="k"))
    await transaction.commit()
    assert await worker.claim() == []
    assert (await worker.row("a")).id == "b"


@pytest.mark.parametrize("kind", ["asyncpg", "psycopg sync"])
async def test_a_store_need_not_be_open(url, join, begin, kind):
    connection, transaction = await begin(kind)
    await write(store_for(url), connection, job("a"))
    await done(transaction.commit())
    assert await (await join(url)).claim() == ["a"]


@pytest.mark.parametrize("has_a_store", [False, True])
async def test_another_database_is_refused_and_its_transaction_unharmed(
    worker, url, join, begin, has_a_store
):
    dsn, _, name = url.partition("?schema=")
    with psycopg.connect(dsn, autocommit=True) as db:
        db.execute(f"CREATE DATABASE {name}")
    elsewhere = f"{dsn.rpartition('/')[0]}/{name}"
    if has_a_store:
        await join(f"{elsewhere}?schema={name}")
    connection, _ = await begin("asyncpg", elsewhere)
    with pytest.raises(StoreError, match="another database"):
        await write(worker.store, connection, job("a"))
    assert await connection.fetchval("SELECT 1") == 1


async def test_what_is_no_postgresql_connection_is_refused(url):
    store, engine = store_for(url), sqlalchemy.create_engine("sqlite://")
    lite = sqlite3.connect(":memory:")
    lite.close()
    for thing, reason in [
        (engine, "take a connection from it"),
        (asyncpg.create_pool(url), "take a connection from it"),
        (Session(engine), "is to sqlite"),
        (lite, "not sqlite3.Connection"),
    ]:
        with pytest.raises(TypeError, match=reason):
            store.enlist(thing)
