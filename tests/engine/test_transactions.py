"""`batch(connection=)`: jobs that exist exactly when the user's own transaction commits."""

import asyncio
from contextlib import suppress

import asyncpg
import psycopg
import pytest
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from bgtasks import JobFailed, batch
from tests.engine.helpers import recorder, until


async def with_asyncpg(url, call, then):
    connection = await asyncpg.connect(url)
    try:
        async with connection.transaction():
            async with batch(connection=connection):
                call()
            await then()
    finally:
        await connection.close()


async def with_psycopg(url, call, then):
    with psycopg.connect(url) as connection:
        with batch(connection=connection):
            call()
        await then()


async def with_async_psycopg(url, call, then):
    async with await psycopg.AsyncConnection.connect(url) as connection:
        async with batch(connection=connection):
            call()
        await then()


async def with_sqlalchemy(url, call, then):
    engine = create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    try:
        with Session(engine) as session, session.begin():
            async with batch(connection=session):
                call()
            await then()
    finally:
        engine.dispose()


async def with_async_sqlalchemy(url, call, then):
    engine = create_async_engine(url.replace("postgresql:", "postgresql+asyncpg:"))
    try:
        async with AsyncSession(engine) as session, session.begin():
            async with batch(connection=session):
                call()
            await then()
    finally:
        await engine.dispose()


@pytest.mark.parametrize(
    "transaction",
    [with_asyncpg, with_psycopg, with_async_psycopg, with_sqlalchemy, with_async_sqlalchemy],
)
async def test_jobs_share_the_fate_of_the_transaction(postgres_server, start, transaction):
    record, seen = recorder()
    supervisor = await start(postgres_server.fresh_url())
    jobs = []

    def call():
        jobs.append(record.using(after=record("first"))("second"))

    async def nothing_runs_yet():
        await asyncio.wait_for(supervisor.wait_idle(), 10)
        assert await supervisor.jobs() == []

    async def roll_back():
        raise KeyError

    with suppress(KeyError):
        await transaction(postgres_server.url, call, roll_back)
    await transaction(postgres_server.url, call, nothing_runs_yet)
    assert await jobs[1].result() == "second"
    assert (seen, len(await supervisor.jobs())) == (["first", "second"], 2)


async def test_a_transaction_that_has_failed_drops_the_jobs(postgres_server, start):
    record, _ = recorder()
    await start(postgres_server.fresh_url())
    with psycopg.connect(postgres_server.url) as connection:
        with suppress(psycopg.Error):
            connection.execute("SELECT 1 / 0")
        with pytest.raises(psycopg.Error), batch(connection=connection):
            job = record()
    with pytest.raises(JobFailed, match="their connection raised"):
        await job.result()


async def test_committed_jobs_stay_though_the_outbox_around_fails(postgres_server, start):
    record, seen = recorder()
    await start(postgres_server.fresh_url())
    with pytest.raises(KeyError), batch():
        with psycopg.connect(postgres_server.url) as connection, batch(connection=connection):
            record("committed")
        raise KeyError
    await until(lambda: seen == ["committed"])


async def test_what_is_not_a_connection_to_the_store_is_refused(supervisor):
    engine = create_engine("sqlite://")
    with engine.connect() as connection, pytest.raises(TypeError, match=r"(?i)postgresql"):
        batch(connection=connection).__enter__()
    engine.dispose()
