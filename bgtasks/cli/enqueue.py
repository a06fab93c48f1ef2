"""`bgtasks enqueue`: what a crontab line, a systemd timer or a CronJob calls."""

import asyncio
from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Option

from bgtasks.cli import arguments, options
from bgtasks.cli.output import CommandError, note, progress_bar, say, say_json
from bgtasks.cli.session import operate
from bgtasks.errors import JobFailed
from bgtasks.operations import Operations
from bgtasks.records import JobInfo, Progress, State
from bgtasks.tasks import units
from bgtasks.tasks.definition import registry


def enqueue(
    task: Annotated[str, Argument(metavar="TASK", help="Its name, or a unique suffix of it.")],
    words: Annotated[
        list[str] | None,
        Argument(metavar="KEY=VALUE", help="Its arguments. KEY:=VALUE is always JSON."),
    ] = None,
    app: options.App = None,
    url: options.Url = None,
    unique: Annotated[
        str | None,
        Option(metavar="[KEY]", help="One unfinished job for this key, or for these arguments."),
    ] = None,
    unique_arguments: Annotated[bool, Option("--unique-arguments", hidden=True)] = False,
    unique_for: Annotated[
        str | None, Option(metavar="DURATION", help="One job in this time, finished or not.")
    ] = None,
    delay: Annotated[
        str | None, Option(metavar="DURATION", help="Start no earlier, such as 90s or 2h.")
    ] = None,
    wait: Annotated[
        bool, Option("--wait", help="Show progress, and fail unless the job succeeds.")
    ] = False,
    timeout: Annotated[
        str | None, Option(metavar="DURATION", help="Wait no longer. The job goes on.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Store a job and print its id."""
    if app is None:
        raise CommandError(
            "Arguments are checked against the task's code. Name the app, as in --app main:app."
        )
    if timeout is not None and not wait:
        raise CommandError("--timeout limits the time that --wait waits. Give both.")
    patience = None if timeout is None else units.positive_seconds("--timeout", timeout)

    async def work(operations: Operations) -> None:
        parameters = registry.find(task).parameters
        if unique and "=" in unique and unique.partition("=")[0] in parameters.signature.parameters:
            raise CommandError(
                "What follows --unique could be its key or the task's argument. Put --unique "
                "last to make the arguments the key, or choose another key."
            )
        stored = await operations.enqueue(
            task,
            arguments.read(words or (), parameters),
            unique=True if unique_arguments else unique,
            unique_for=unique_for,
            delay=delay,
        )
        if json:
            say_json(stored)
        else:
            say(stored.id)
        if stored.duplicate:
            note("This job holds the unique key already, so no other was made.")
        if wait:
            await _wait(operations, stored.id, patience)

    operate(app, url, work)


def spell_out_unique(words: Sequence[str]) -> list[str]:
    """Typer has no option with an optional value, so a bare `--unique` becomes a flag."""
    return [
        "--unique-arguments" if word == "--unique" and following.startswith("--") else word
        for word, following in zip(words, [*words[1:], "--"], strict=False)
    ]


async def _wait(operations: Operations, id: str, patience: float | None) -> None:
    job = operations.supervisor.job(id)
    info = await job.info()
    if not (info.state.finished or (await operations.supervisor.health())["workers"]):
        note("No worker is alive, so the job waits until the app or a worker starts.")
    try:
        with progress_bar() as bar:
            async with asyncio.timeout(patience):
                async for info in job.watch():
                    bar(*_progress_of(info))
    except TimeoutError:
        raise CommandError(f"Job {id} is still {info.state} after {patience:g} s.") from None
    if info.state is not State.SUCCEEDED:
        raise CommandError(JobFailed(info))


def _progress_of(info: JobInfo) -> tuple[str, float, float | None]:
    progress = info.progress or Progress(0)
    message = progress.message if info.state is State.RUNNING else None
    return message or info.state, progress.done, progress.total
