import pytest

from bgtasks.stores import store_for

pytest.register_assert_rewrite("tests.stores.driver", "tests.stores.model")

from tests.stores.driver import Driver  # noqa: E402 (its assertions must be rewritten first)


@pytest.fixture
async def join():
    """Joins the store at a URL as a new worker, until the test ends."""
    drivers = []

    async def join(url, **fields):
        drivers.append(driver := Driver(store_for(url)))
        await driver.start(**fields)
        return driver

    yield join
    for driver in drivers:
        await driver.stop()


@pytest.fixture
async def worker(url, join):
    """The one worker of an empty store. Whatever a test does, the census must end up right."""
    driver = await join(url)
    yield driver
    await driver.rows()
