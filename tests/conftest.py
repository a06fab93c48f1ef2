"""Real servers, and the URL of an empty store of each kind."""

import os

import pytest

from bgtasks.tasks.definition import registry
from tests.support.servers import MissingProgram, PostgresServer, RedisServer


@pytest.fixture(scope="session")
def redis_server():
    """Shared by many tests: one that stops or reconfigures a server starts its own."""
    with RedisServer() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_server():
    """Shared like `redis_server`. It never crashes, so it need not wait for the disk."""
    with PostgresServer("-c", "fsync=off") as server:
        yield server


@pytest.fixture(params=["sqlite", "memory", "redis", "postgres"])
def url(request):
    return _empty_store(request)


@pytest.fixture(params=["sqlite", "redis", "postgres"])
def shared_url(request):
    """A store that several processes, or several `Store` objects, can use at once."""
    return _empty_store(request)


def _empty_store(request):
    match request.param:
        case "sqlite":
            return f"sqlite:///{request.getfixturevalue('tmp_path') / 'jobs.db'}"
        case "memory":
            return "memory://"
        case kind:
            return request.getfixturevalue(f"{kind}_server").fresh_url()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A test skips wherever it finds that a server is not installed."""
    report = yield
    # xdist ends the whole run if a test's captured output holds a lone surrogate.
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    if call.excinfo and call.excinfo.errisinstance(MissingProgram):
        report.outcome = "skipped"
        report.longrepr = (__file__, 0, str(call.excinfo.value))
    return _forbid_skipping_in_ci(report)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skipping_in_ci((yield))


def _forbid_skipping_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"No test may be skipped in CI. {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def own_tasks(monkeypatch):
    """Forget the tasks that a test defines, so that its limits and schedules reach no other."""
    monkeypatch.setattr(registry, "by_name", registry.by_name)
