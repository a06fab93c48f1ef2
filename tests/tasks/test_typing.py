import re
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLE = Path(__file__).with_name("typed_usage.py")


@pytest.mark.parametrize(
    "checker",
    [["mypy", "--follow-imports=silent"], ["pyright", "--pythonpath", sys.executable]],
    ids=lambda checker: checker[0],
)
def test_checkers_reject_exactly_the_wrong_lines(checker):
    run = subprocess.run(
        [sys.executable, "-m", *checker, SAMPLE],
        cwd=SAMPLE.parents[2],
        capture_output=True,
        text=True,
    )
    rejected = set(map(int, re.findall(r"typed_usage\.py:(\d+).{0,8} error:", run.stdout)))
    lines = enumerate(SAMPLE.read_text().splitlines(), 1)
    marked = {number for number, line in lines if line.endswith("# wrong")}
    assert rejected == marked, run.stdout + run.stderr
