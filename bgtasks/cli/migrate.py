"""`bgtasks migrate`."""

import asyncio
from typing import Annotated

from typer import Option

from bgtasks import migrate as migration
from bgtasks.cli import options
from bgtasks.cli.output import progress_bar, say, say_json
from bgtasks.wording import counted


def migrate(
    source: Annotated[str, Option("--from", metavar="URL", help="The store to empty.")],
    target: Annotated[str, Option("--to", metavar="URL", help="The store to fill, or create.")],
    json: options.Json = False,
) -> None:
    """Move jobs, schedules and paused queues to another store.

    Stop the app and its workers first. If it is interrupted, run it again.
    """
    with progress_bar() as bar:
        moved = asyncio.run(migration.migrate(source, target, bar))
    if json:
        say_json(moved)
    else:
        say(
            f"Moved {counted(moved.jobs, 'job')}, {counted(moved.schedules, 'schedule')} and "
            f"{counted(moved.paused_queues, 'paused queue')} from {moved.source} to {moved.target}."
        )
