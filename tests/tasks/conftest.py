import cProfile

import pytest

from bgtasks import Supervisor


@pytest.fixture
async def supervisor():
    async with Supervisor("memory://") as supervisor:
        yield supervisor


@pytest.fixture
def calls_made():
    """Counts the calls that a function makes: a measure of work that a busy machine cannot sway."""

    def count(function):
        with cProfile.Profile() as profile:
            function()
        return sum(entry.callcount for entry in profile.getstats())

    return count
