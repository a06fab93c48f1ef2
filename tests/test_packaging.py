"""What users install works away from this checkout. Nothing here needs a package index."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

APP = """
from pathlib import Path
import bgtasks

assert Path(bgtasks.__file__).is_relative_to(Path("installed").resolve())
app = bgtasks.Supervisor()

@bgtasks.background
def write(text: str) -> None:
    Path("written").write_text(text)
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder) for path in files if "__pycache__" not in path.parts}


@pytest.fixture
def source(tmp_path):
    """The tree as it is now, committed or not."""
    source = tmp_path / "source"
    shutil.copytree(ROOT / "bgtasks", source / "bgtasks")
    for name in ("pyproject.toml", "pytest_bgtasks.py", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    for license in ROOT.glob("LICENSE*"):
        shutil.copy(license, source)
    return source


def wheel(source):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source)
    [built] = source.glob("dist/*.whl")
    return built


def git_url(source):
    if not shutil.which("git"):
        pytest.skip("git is not installed.")
    env = {"PATH": os.environ["PATH"]}
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    for step in (("init",), ("add", "."), ("commit", "-m", "Release")):
        run("git", *author, *step, cwd=source, env=env)
    return f"bgtasks-asgi @ git+{source.as_uri()}"


@pytest.mark.parametrize("requirement", [wheel, git_url])
def test_it_installs_and_runs_a_job(requirement, source, tmp_path):
    installed = tmp_path / "installed"
    offline = ("--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--no-compile")
    run(sys.executable, "-m", "pip", "install", *offline, "-t", installed, requirement(source))
    files = files_in(installed / "bgtasks")
    assert files == files_in(source / "bgtasks")
    assert {path.suffix for path in files} >= {".sql", ".lua", ".html", ".typed"}
    assert (installed / "pytest_bgtasks.py").exists()

    (tmp_path / "main.py").write_text(APP)
    env = {**os.environ, "PYTHONPATH": str(installed), "BGTASKS_URL": "sqlite:///jobs.db"}
    for command in ("worker --burst", "enqueue write text=123", "worker --burst"):
        script = installed / "bin" / "bgtasks"
        run(sys.executable, script, *command.split(), "--app", "main", cwd=tmp_path, env=env)
    assert (tmp_path / "written").read_text() == "123"
