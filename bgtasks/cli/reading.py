"""The commands that only look: `status`, `jobs` and `show`."""

from json import dumps
from typing import Annotated

from typer import Argument, Exit, Option

from bgtasks import wording
from bgtasks.cli import options
from bgtasks.cli.output import as_text, note, say, say_json, say_table
from bgtasks.cli.session import operate
from bgtasks.operations import JobDetail, JobPage, as_json


def status(app: options.App = None, url: options.Url = None, json: options.Json = False) -> None:
    """Show health, and the jobs in each queue. It fails if health is down."""
    health = operate(app, url, lambda operations: operations.supervisor.health())
    if json:
        say_json(health)
    else:
        workers = wording.counted(health["workers"], "worker")
        oldest = f", oldest queued job {wording.duration(health['oldest_queued_seconds'])}"
        say(f"{health['status']}: {workers}{oldest if health['depth'] else ''}")
        for reason in health.get("reasons", ()):
            say(f"  {reason}")
        if health["queues"]:
            say()
            say_table(
                ("Queue", "Queued", "Running", "Scheduled", "Dead", ""),
                (
                    (
                        name,
                        *(f"{queue[key]:,}" for key in ("depth", "running", "scheduled", "dead")),
                        "paused" if queue["paused"] else "",
                    )
                    for name, queue in health["queues"].items()
                ),
            )
    if health["status"] == "down":
        raise Exit(1)


def jobs(
    app: options.App = None,
    url: options.Url = None,
    state: options.State = None,
    task: options.Task = None,
    queue: options.Queue = None,
    tag: options.Tag = None,
    limit: Annotated[int, Option(help="The most jobs to list.")] = 50,
    before: Annotated[str | None, Option(metavar="ID", help="Only jobs older than this.")] = None,
    json: options.Json = False,
) -> None:
    """List jobs, newest first."""
    page = operate(
        app,
        url,
        lambda operations: operations.jobs(
            limit=limit, before=before, state=state, task=task, queue=queue, tag=tag
        ),
    )
    if json:
        say_json(page)
    elif page.jobs:
        _say_page(page)
    else:
        note("No job matches.")


def _say_page(page: JobPage) -> None:
    say_table(
        ("Id", "Task", "Queue", "State", "Attempt", "Created", "Error"),
        (
            (job.id, job.task, job.queue, job.state, job.attempt, job.created_at, _brief(job.error))
            for job in page.jobs
        ),
    )
    if page.next:
        note(f"For older jobs, add --before {page.next}")


def show(
    id: Annotated[str, Argument(metavar="ID")],
    app: options.App = None,
    url: options.Url = None,
    json: options.Json = False,
) -> None:
    """Show one job: its error, arguments, steps and each failed attempt."""
    detail = operate(app, url, lambda operations: operations.job(id))
    if json:
        say_json(detail)
    else:
        _say_job(detail)


def _say_job(detail: JobDetail) -> None:
    job = detail.info
    facts = {
        "Id": job.id,
        "Task": job.task,
        "State": job.state,
        "Error": job.error,
        "Queue": job.queue,
        "Priority": job.priority or None,
        "Tag": job.tag,
        "Attempt": job.attempt,
        "Crashes": job.crashes or None,
        "Arguments": _value(job.arguments),
        "Progress": job.progress and wording.progress(job.progress),
        "Steps": _value(detail.steps) if detail.steps else None,
        "Result": None if job.result is None else _value(job.result),
        "Created": job.created_at,
        "Scheduled": job.scheduled_at,
        "Started": job.started_at,
        "Finished": job.finished_at,
    }
    for name, fact in facts.items():
        if fact is not None:
            say(f"{name:<11}{as_text(fact)}")
    for failure in job.failures:
        say()
        say(f"Attempt {failure.attempt} failed at {as_text(failure.finished_at)}:")
        for line in (failure.traceback or failure.error).rstrip().split("\n"):
            say(f"  {line}")


def _brief(error: str | None) -> str:
    return f"{error[:59]}…" if error and len(error) > 60 else error or ""


def _value(value: object) -> str:
    return dumps(as_json(value), ensure_ascii=False)
