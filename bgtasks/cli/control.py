"""The commands that change jobs and queues."""

from collections.abc import Callable
from typing import Annotated

from typer import Abort, Argument, Exit, Option, confirm

from bgtasks import wording
from bgtasks.cli import options
from bgtasks.cli.output import CommandError, note, progress_bar, say, say_json
from bgtasks.cli.session import operate
from bgtasks.operations import Operations
from bgtasks.selection import Action, Filters

Ids = Annotated[list[str] | None, Argument(metavar="ID", help="Jobs; or give filters.")]
QueueName = Annotated[str, Argument(metavar="QUEUE")]

_DOING: dict[Action, str] = {"retry": "Retrying", "cancel": "Cancelling", "delete": "Deleting"}


def _command(action: Action, summary: str) -> Callable[..., None]:
    asks = action == "delete"

    def command(
        ids: Ids = None,
        app: options.App = None,
        url: options.Url = None,
        state: options.State = None,
        task: options.Task = None,
        queue: options.Queue = None,
        tag: options.Tag = None,
        yes: Annotated[
            bool, Option("--yes", "-y", help="Delete by filters without asking.", hidden=not asks)
        ] = False,
        json: options.Json = False,
    ) -> None:
        filters = Filters(state=state, task=task, queue=queue, tag=tag)
        _change(action, ids, filters, app, url, json=json, ask=asks and not yes)

    command.__name__, command.__doc__ = action, summary
    return command


retry = _command("retry", "Queue dead jobs again; or cancelled ones, by id or by --state.")
cancel = _command("cancel", "Cancel unfinished jobs, running ones too.")
delete = _command("delete", "Delete jobs that are not running, for good.")


def _change(
    action: Action,
    ids: list[str] | None,
    filters: Filters,
    app: str | None,
    url: str | None,
    *,
    json: bool,
    ask: bool,
) -> None:
    if bool(ids) == any(value is not None for value in filters.values()):
        raise CommandError(
            f"Say which jobs to {action}: either by their ids, or with --state, --task, --queue "
            "or --tag."
        )
    if ids:
        changed, refusals = operate(
            app, url, lambda operations: operations.apply_to_each(action, ids)
        )
    else:
        if ask:
            # Between two sessions, so that an unanswered question holds nothing open.
            _confirm(operate(app, url, lambda operations: operations.count(action, **filters)))
        changed = operate(app, url, lambda operations: _by_filter(operations, action, filters))
        refusals = []
    for refusal in refusals:
        note(f"Error: {refusal}")
    say_json({"changed": changed}) if json else say(wording.changed(action, changed))
    if refusals:
        raise Exit(1)


def _confirm(count: int) -> None:
    try:
        if not count or confirm(f"Delete {wording.counted(count, 'job')} for good?", err=True):
            return
    except Abort:
        note("")
    raise CommandError("Nothing was deleted. To delete without being asked, add --yes.")


async def _by_filter(operations: Operations, action: Action, filters: Filters) -> int:
    total, done = await operations.count(action, **filters), 0
    with progress_bar() as bar:

        def advance(jobs: int) -> None:
            nonlocal done
            done += jobs
            bar(_DOING[action], done, max(done, total))

        return await operations.apply(action, on_progress=advance, **filters)


def pause(
    queue: QueueName = "default",
    app: options.App = None,
    url: options.Url = None,
    json: options.Json = False,
) -> None:
    """Stop every process from starting a queue's jobs. Running ones go on."""
    _set_paused(queue, True, app, url, json=json)


def resume(
    queue: QueueName = "default",
    app: options.App = None,
    url: options.Url = None,
    json: options.Json = False,
) -> None:
    """Let a paused queue's jobs start again."""
    _set_paused(queue, False, app, url, json=json)


def _set_paused(queue: str, paused: bool, app: str | None, url: str | None, *, json: bool) -> None:
    if warning := operate(app, url, lambda operations: operations.set_paused(queue, paused)):
        note(f"Warning: {warning}")
    if json:
        say_json({"paused": paused, "warning": warning})
    else:
        say(wording.paused("queue", queue, paused))
