"""Opens a store for a command that must leave the running of jobs to others."""

import asyncio
import logging
import sys
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout
from typing import TypeVar

from bgtasks.cli import apps
from bgtasks.cli.output import CommandError
from bgtasks.engine.log import logger
from bgtasks.operations import Operations
from bgtasks.supervisor import Supervisor

T = TypeVar("T")


def operate(app: str | None, url: str | None, work: Callable[[Operations], Awaitable[T]]) -> T:
    """Do `work` on a store that exists: a line run from the wrong folder must not make one."""
    # What an app prints as it is imported is no part of the answer that a script reads.
    with redirect_stdout(sys.stderr):
        supervisor = Supervisor(url) if app is None else apps.load(app, url).supervisor
    engine = supervisor.engine
    if engine.store.location == "memory":
        raise CommandError(
            "A memory:// store exists only inside its own process, where no command can reach "
            "it. Use a file, Redis or PostgreSQL, or the app's admin API."
        )
    engine.settings.run_jobs = False
    logger.setLevel(logging.CRITICAL)  # Whatever fails is raised as well, and said once.

    async def opened() -> T:
        await engine.open(create=False)
        try:
            return await work(Operations(supervisor))
        finally:
            await engine.close()

    return asyncio.run(opened())
