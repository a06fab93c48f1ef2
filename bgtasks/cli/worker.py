"""`bgtasks worker`: the app's lifespan and jobs, without HTTP."""

import asyncio
import logging
import os
import sys
import threading
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack
from typing import Annotated, Any

from typer import Option

from bgtasks.cli import apps, lifespan, options, probe
from bgtasks.cli.output import CommandError, note
from bgtasks.cli.signals import stop_requested
from bgtasks.engine.health import Health, down
from bgtasks.engine.log import logger
from bgtasks.engine.settings import Settings
from bgtasks.errors import did_you_mean
from bgtasks.supervisor import read_queues
from bgtasks.tasks import units
from bgtasks.tasks.definition import registry

_LEVELS = ("debug", "info", "warning", "error", "critical")
_TIME_TO_EXIT = 0.4


def worker(
    app: options.App = None,
    url: options.Url = None,
    queues: Annotated[
        list[str] | None,
        Option(metavar="NAME[=LIMIT],...", help="Serve only these, such as mail=5,default."),
    ] = None,
    concurrency: Annotated[int | None, Option(help="Running jobs per queue.")] = None,
    burst: Annotated[
        bool, Option("--burst", help="Exit when no job is queued or running.")
    ] = False,
    health_port: Annotated[
        int | None, Option(min=0, max=65535, help="Answer health probes on this port.")
    ] = None,
    health_host: Annotated[str, Option(help="The address to answer probes on.")] = "0.0.0.0",
    log_level: Annotated[str | None, Option(help="Default: the app's, else info.")] = None,
) -> None:
    """Run an app's lifespan, jobs and schedules, without HTTP."""
    if app is None:
        raise CommandError("A worker needs the tasks' code. Name the app, as in --app main:app.")
    target = apps.load(app, url)
    _show_logs(log_level)
    _configure(target.supervisor.engine.settings, queues, concurrency)
    address = None if health_port is None else (health_host, health_port)
    _run(_work(target, burst, address))


def _show_logs(level: str | None) -> None:
    # This does nothing where the app has set logging up its own way.
    if not logger.handlers:
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    if level is not None or logger.level == logging.NOTSET:
        logger.setLevel(units.choice("--log-level", level or "info", _LEVELS).upper())


def _configure(settings: Settings, queues: Sequence[str] | None, concurrency: int | None) -> None:
    """What the command line gives overrules the app, and the rest stays as the app has it."""
    settings.run_jobs = True
    if concurrency is not None:
        settings.concurrency = units.whole("--concurrency", concurrency)
        settings.queues = read_queues(settings.queues and list(settings.queues), concurrency)
    if not queues:
        return
    limits = {}
    for entry in filter(str.strip, ",".join(queues).split(",")):
        name, has_limit, limit = (part.strip() for part in entry.partition("="))
        if has_limit and not limit.isdecimal():
            raise CommandError(f"--queues has {entry!r}. A limit is a number, as in mail=5.")
        limits[name] = int(limit or (settings.queues or {}).get(name, settings.concurrency))
    if not limits:
        raise CommandError("--queues names no queue. Leave it out to serve all.")
    settings.queues = read_queues(limits, settings.concurrency)
    declared = {task.options.queue for task in registry.by_name.values()}
    for name in sorted(limits.keys() - declared):
        logger.warning("No task declares the queue %r.%s", name, did_you_mean(name, declared))


async def _work(target: apps.Target, burst: bool, address: tuple[str, int] | None) -> None:
    supervisor, engine = target.supervisor, target.supervisor.engine
    started = False

    async def health() -> Health:
        if started and engine.is_open:
            return await supervisor.health()
        return down("The worker is starting or has stopped.")

    async with AsyncExitStack() as stack:
        stop = stack.enter_context(stop_requested())
        if address:
            server = await probe.serve(*address, health)
            stack.callback(server.close)
            logger.info("Answering health probes on %s:%d.", *server.sockets[0].getsockname()[:2])
        await _until(stop, stack.enter_async_context(lifespan.running(target)))
        if stop.is_set():
            return
        started = True
        queues = engine.settings.queues
        logger.info("Worker %d is serving %s.", os.getpid(), ", ".join(queues or ["all queues"]))
        await _until(stop, supervisor.wait_idle() if burst else engine.wait_closed())
        if not (burst or stop.is_set()):
            raise CommandError("The app's lifespan ended by itself, and took the worker with it.")
        logger.info("Stopping. Running jobs have %g s to finish.", engine.settings.shutdown_timeout)


async def _until(stop: asyncio.Event, work: Coroutine[Any, Any, object]) -> None:
    """Await `work`, and cancel it if `stop` comes first."""
    working, stopped = asyncio.create_task(work), asyncio.create_task(stop.wait())
    await asyncio.wait([working, stopped], return_when=asyncio.FIRST_COMPLETED)
    stopped.cancel()
    working.cancel()
    await asyncio.wait([working])
    if not working.cancelled():
        working.result()


def _run(work: Coroutine[Any, Any, None]) -> None:
    """`asyncio.run`, except that a job which will not end cannot keep the process alive."""
    runner = asyncio.Runner()
    try:
        runner.run(work)
    finally:
        deadline = threading.Timer(_TIME_TO_EXIT, _exit_now, [sys.exception()])
        deadline.start()
        runner.close()
        deadline.cancel()


def _exit_now(error: BaseException | None) -> None:
    if error:
        note(f"Error: {error}")
    sys.stdout.flush()
    os._exit(1 if error else 0)
