"""The lease's own timing, with a stand-in for the server."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from bgtasks import StoreError
from bgtasks.engine import housekeeping
from bgtasks.stores import lease
from tests.engine.helpers import until


@pytest.fixture
def take_lease():
    leases, heard = [], []
    listener = SimpleNamespace(
        cut_off=lambda: heard.append("cut off"), reconnected=lambda: heard.append("reconnected")
    )

    def take(renew):
        leases.append(lease.Lease(renew, lambda: asyncio.sleep(0), listener, time.monotonic()))
        return leases[-1], heard

    yield take
    for one in leases:
        one.end()


async def test_a_newcomer_lets_others_renew_before_it_judges_them(take_lease):
    began = time.monotonic()
    newcomer, _ = take_lease(lambda: asyncio.sleep(0))
    await until(lambda: newcomer.may_judge_others)
    assert time.monotonic() - began >= lease._NEWCOMERS_WAIT


def test_even_a_newcomer_restarts_a_dead_workers_jobs_within_ten_seconds():
    assert lease.LEASE + lease._NEWCOMERS_WAIT + housekeeping.INTERVAL < 10


async def test_any_refusal_by_the_server_ends_in_a_cut_off_and_not_in_silence(
    take_lease, monkeypatch
):
    monkeypatch.setattr(lease, "LEASE", 1.1)
    monkeypatch.setattr(lease, "_RENEW_EVERY", 0.01)

    async def renew():
        if not heard:
            raise StoreError("permission denied")

    heard = []
    _, heard = take_lease(renew)
    await until(lambda: heard[:2] == ["cut off", "reconnected"])
