import pytest

from bgtasks import Supervisor
from tests.admin.site import client_of, site


@pytest.fixture(autouse=True)
def no_ambient_token(monkeypatch):
    monkeypatch.delenv("BGTASKS_ADMIN_TOKEN", raising=False)


@pytest.fixture
async def supervisor():
    async with Supervisor("memory://") as supervisor:
        yield supervisor


@pytest.fixture
def admin(supervisor):
    return client_of(site(supervisor))
