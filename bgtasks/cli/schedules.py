"""`bgtasks schedules`."""

from typing import Annotated

from typer import Argument

from bgtasks import wording
from bgtasks.cli import options
from bgtasks.cli.output import CommandError, note, say, say_json, say_table
from bgtasks.cli.session import operate
from bgtasks.operations import Operations
from bgtasks.records import ScheduleInfo
from bgtasks.tasks import units


def schedules(
    action: Annotated[
        str, Argument(metavar="ACTION", help="list, trigger, pause, resume or remove.")
    ] = "list",
    id: Annotated[str | None, Argument(metavar="ID", help="The schedule to act on.")] = None,
    app: options.App = None,
    url: options.Url = None,
    json: options.Json = False,
) -> None:
    """List schedules; or trigger, pause, resume or remove one."""
    action = units.choice("The action", action, ("list", "trigger", "pause", "resume", "remove"))
    if (action == "list") != (id is None):
        raise CommandError("Write `schedules` to list them, or an action and a schedule's id.")
    if id is not None:
        answer, line = operate(app, url, lambda operations: _act_on(operations, action, id))
        say_json({"id": answer}) if json else say(line)
    elif json:
        say_json(operate(app, url, Operations.schedules))
    elif found := operate(app, url, Operations.schedules):
        say_table(("Id", "Task", "When", "Next run", "Last run"), map(_row, found))
    else:
        note("There are no schedules. Those in code are stored when the app or a worker starts.")


async def _act_on(operations: Operations, action: str, id: str) -> tuple[str, str]:
    """The id of the job that a trigger made, or else of the schedule; and the line to print."""
    if action == "trigger":
        job_id = await operations.trigger_schedule(id)
        return job_id, job_id
    if action != "remove":
        id = await operations.set_schedule_paused(id, action == "pause")
        return id, wording.paused("schedule", id, action == "pause")
    schedule = await operations.schedule(id)
    await operations.supervisor.schedules.remove(schedule.id)
    if schedule.in_code:
        # The store cannot tell whether the code that is deployed still declares it.
        note(
            f"Warning: {schedule.id} was declared in code. If it still is, the app will store "
            "it again, and not paused. To stop it, pause it or delete it from the code."
        )
    return schedule.id, f"Removed the schedule {schedule.id}."


def _row(schedule: ScheduleInfo) -> tuple[object, ...]:
    cron, every = schedule.cron, schedule.every
    when = f"every {wording.duration(every)}" if every else f"{cron} {schedule.timezone}"
    return schedule.id, schedule.task, when, schedule.next_run or "paused", schedule.last_run
