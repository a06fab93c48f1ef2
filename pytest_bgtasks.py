"""The `background_jobs` fixture.

pytest imports this for every project in the environment, so it lives outside the package and
imports bgtasks only for a test that uses the fixture.
"""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from bgtasks.testing import BackgroundJobs

_JOBS: pytest.StashKey[BackgroundJobs] = pytest.StashKey()


@pytest.fixture
def background_jobs(request: pytest.FixtureRequest) -> BackgroundJobs:
    """Keeps every app's jobs in memory, and runs them only at `drain()` or `advance()`."""
    return _begun(request.node)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "background_jobs(*, now, timeout): that fixture's options")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None]:
    # Ahead of all fixtures, whatever their order or scope, because any of them may start the app.
    asked = "background_jobs" in getattr(item, "fixturenames", ())
    if asked or item.get_closest_marker("background_jobs"):
        _begun(item)
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None]:
    try:
        return (yield)
    finally:
        if jobs := item.stash.get(_JOBS, None):
            del item.stash[_JOBS]
            jobs.__exit__()


def _begun(item: pytest.Item) -> BackgroundJobs:
    from bgtasks.testing import BackgroundJobs

    if _JOBS not in item.stash:
        marker = item.get_closest_marker("background_jobs")
        if marker and marker.args:
            raise TypeError("The background_jobs marker takes keywords: now= and timeout=.")
        item.stash[_JOBS] = BackgroundJobs(**(marker.kwargs if marker else {})).__enter__()
    return item.stash[_JOBS]
