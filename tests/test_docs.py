"""The manual is true: its samples run, and its links lead somewhere.

The Python blocks of a page, joined in order, are one program. It runs in an empty folder under
pytest, so the page's `test_*` functions run too.
"""

import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^ *```(?P<language>\w*)\n(?P<code>.*?)^ *```$", re.MULTILINE | re.DOTALL)
PYTEST_INI = """\
[pytest]
asyncio_mode = auto
asyncio_default_fixture_loop_scope = function
filterwarnings = error
timeout = 60
"""


def text_of(page):
    return page.read_text(encoding="utf-8")


def program_in(page):
    """The page's Python, each line at its number in the page so that tracebacks point there."""
    text, program = text_of(page), ""
    for block in FENCE.finditer(text):
        if block["language"] == "python":
            program += "\n" * (text.count("\n", 0, block.start("code")) - program.count("\n"))
            program += textwrap.dedent(block["code"])
    return program


def prose_of(page):
    return FENCE.sub("", text_of(page))


def anchors_in(page):
    headings = re.findall(r"^#+ (.+)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    target = page.parent / unquote(link.path) if link.path else page
    if not target.exists():
        return False
    return not (link.fragment and target.suffix == ".md") or link.fragment in anchors_in(target)


@pytest.mark.parametrize("page", [*filter(program_in, PAGES)], ids=lambda page: page.name)
def test_samples_run(page, tmp_path):
    module = tmp_path / f"page_{page.stem.lower().replace('-', '_')}.py"
    module.write_text(program_in(page), encoding="utf-8")
    (tmp_path / "pytest.ini").write_text(PYTEST_INI)
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", module.name],
        cwd=tmp_path,
        env={k: v for k, v in os.environ.items() if not k.startswith(("BGTASKS_", "PYTEST_"))},
        capture_output=True,
        text=True,
        timeout=110,
    )
    passed = run.returncode in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED)
    assert passed, run.stdout + run.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", prose_of(page))
    links = map(urlsplit, re.findall(r"\]\(([^)\s]+)", prose))
    assert [link.geturl() for link in links if not (link.scheme or resolves(link, page))] == []
