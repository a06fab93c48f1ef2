"""What commands print: answers on stdout, and all else on stderr. Users' text stays text."""

import json
import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Protocol

from bgtasks.operations import as_json

_PASSWORDS = re.compile(r"(://[^\s:/]*:)\S+(?=@)|(password=)[^\s&]+", re.IGNORECASE)


class CommandError(Exception):
    """Ends a command with exit code 1. The message names the cause and the fix."""


class Bar(Protocol):
    def __call__(self, label: str, done: float, total: float | None) -> None: ...


def as_text(value: object) -> str:
    """A value on one line, with nothing that a terminal would obey."""
    if value is None:
        return "-"
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}Z"
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in str(value)
    )


def describe(error: BaseException) -> str:
    """An error of the app's, with the last line of the app's own code that it came through."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    places = [
        f" ({path.relative_to(Path.cwd())}, line {frame.lineno})"
        for frame in traceback.extract_tb(error.__traceback__)
        if (path := Path(frame.filename)).is_relative_to(Path.cwd())
        and "site-packages" not in path.parts
    ]
    return f"{type(error).__name__}: {error}{places[-1] if places else ''}"


def note(message: str) -> None:
    print(as_text(_PASSWORDS.sub(r"\1\2***", message)), file=sys.stderr, flush=True)


def say(line: str = "") -> None:
    print(as_text(line), flush=True)


def say_json(record: object) -> None:
    print(json.dumps(as_json(record), indent=2), flush=True)


def say_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A row is one line, whatever the terminal's width, so that it can be copied or searched."""
    from rich.cells import cell_len, set_cell_size

    lines = [[as_text(cell) for cell in row] for row in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        say("  ".join(map(set_cell_size, line, widths)).rstrip())


@contextmanager
def progress_bar() -> Iterator[Bar]:
    """It moves in a terminal. Anywhere else, such as in a log, only its last state is written."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    progress = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.fields[count]}"),
        TimeElapsedColumn(),
        console=Console(stderr=True),
        redirect_stdout=False,
    )
    line = progress.add_task("", total=None, count="")

    def update(label: str, done: float, total: float | None) -> None:
        count = "/".join(f"{round(number, 2):,}" for number in (done, total) if number is not None)
        count = count if done or total else ""
        progress.update(line, description=as_text(label), completed=done, total=total, count=count)
        progress.start()

    try:
        yield update
    finally:
        if progress.live.is_started:
            progress.stop()
