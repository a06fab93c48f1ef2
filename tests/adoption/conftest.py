from pathlib import Path

import pytest

from tests.support.processes import Processes


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    """Apps here use the default store, as a new user's do."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BGTASKS_URL", raising=False)


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path, {"PYTHONPATH": str(Path(__file__).with_name("apps"))}) as processes:
        yield processes
