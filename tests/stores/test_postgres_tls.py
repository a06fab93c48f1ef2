"""The PostgreSQL store on a server that takes only TLS."""

import asyncio

import pytest

from bgtasks.errors import StoreError
from bgtasks.stores import store_for
from tests.stores.driver import NOW, job
from tests.support.servers import HOST, TlsPostgresServer, make_certificate


@pytest.fixture(scope="module")
def server():
    with TlsPostgresServer() as server:
        yield server


@pytest.fixture(autouse=True)
def no_certificates_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("PGSSLROOTCERT", raising=False)


async def refusal(url):
    with pytest.raises(StoreError) as caught:
        await store_for(url).open(create=True)
    assert caught.type is StoreError  # Not an outage, which waiting would end.
    return str(caught.value)


@pytest.mark.parametrize(
    "settings", ["", "sslmode=require", "sslmode=verify-full&sslrootcert={certificate}"]
)
async def test_jobs_wake_ups_and_the_lease_go_over_tls(server, join, settings):
    url = f"{server.fresh_url()}&{settings.format(certificate=server.certificate)}"
    listener, writer = await join(url), await join(url, runs_jobs=False)
    await writer.insert(job("a"))
    assert await asyncio.to_thread(listener.bell.rung.wait, 30)
    assert await listener.claim() == ["a"]

    # Only the lease's own connection can end it before its time.
    writer.presences[0].end()
    await asyncio.to_thread(writer.presences[0].thread.join)
    assert (await listener.store.census()).workers == [listener.worker]

    await listener.store.leave(NOW, lingering=False)
    assert not listener.presences[0].thread.is_alive()


@pytest.mark.parametrize("mode", ["require", "verify-ca", "verify-full"])
async def test_a_certificate_from_another_authority_is_refused(server, tmp_path, mode):
    other, _ = make_certificate(tmp_path)
    said = await refusal(f"{server.url}?sslmode={mode}&sslrootcert={other}")
    assert "certificate verify failed" in said
    assert "sslrootcert=" in said


async def test_only_verify_full_refuses_a_certificate_for_another_host(server, join):
    url = f"{server.fresh_url().replace(HOST, 'localhost')}&sslrootcert={server.certificate}"
    await join(f"{url}&sslmode=verify-ca")
    said = await refusal(f"{url}&sslmode=verify-full")
    assert "not valid for 'localhost'" in said
    assert "Use the host name" in said


@pytest.mark.parametrize("authority", ["", "missing.pem", "system", __file__])
async def test_a_missing_or_unreadable_authority_is_refused(server, authority):
    said = await refusal(f"{server.url}?sslmode=verify-full&sslrootcert={authority}")
    assert "sslrootcert" in said


async def test_turning_tls_off_is_refused(server):
    assert "sslmode" in await refusal(f"{server.url}?sslmode=disable")
