import asyncio
import json
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from bgtasks import Supervisor
from bgtasks.cli import run
from bgtasks.engine.log import logger
from bgtasks.tasks.definition import registry
from tests.support.processes import Processes


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working folder, with the shop as main.py and no store."""
    shutil.copy(Path(__file__).with_name("shop.py"), tmp_path / "main.py")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(registry, "by_name", {})
    for name in ("BGTASKS_URL", "BGTASKS_APP"):
        monkeypatch.delenv(name, raising=False)
    level = logger.level
    yield tmp_path
    logger.setLevel(level)


@pytest.fixture
def store(folder):
    async def create():
        async with Supervisor(run_jobs=False):
            pass

    asyncio.run(create())


@pytest.fixture
def bgtasks(folder, capsys):
    """Runs a command in this process, which is much quicker than starting one."""

    def command(*arguments):
        capsys.readouterr()
        try:
            return Result(run([str(argument) for argument in arguments]), *capsys.readouterr())
        finally:
            sys.modules.pop("main", None)

    return command


@pytest.fixture
def enqueue(bgtasks, store):
    def command(*arguments):
        result = bgtasks("enqueue", "--app", "main:app", *arguments)
        assert result.code == 0, result.err
        return result.out.strip()

    return command


@pytest.fixture
def processes(folder):
    with Processes(folder) as processes:
        yield processes
