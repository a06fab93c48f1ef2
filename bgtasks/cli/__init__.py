"""The `bgtasks` command."""

import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated, NoReturn

import typer

from bgtasks.cli import control, dashboard, enqueue, migrate, reading, schedules, worker
from bgtasks.cli.output import CommandError, describe, note, say
from bgtasks.errors import Conflict, NotFound, StoreError

_EXPLAINED = (CommandError, Conflict, NotFound, StoreError, TypeError, ValueError, OSError)

cli = typer.Typer(
    help="Run, trigger and look after an app's background jobs.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    worker.worker,
    enqueue.enqueue,
    reading.status,
    reading.jobs,
    reading.show,
    control.retry,
    control.cancel,
    control.delete,
    control.pause,
    control.resume,
    schedules.schedules,
    dashboard.dashboard,
    migrate.migrate,
):
    cli.command()(command)


def _say_version(wanted: bool) -> None:
    if wanted:
        say(f"bgtasks {version('bgtasks-asgi')}")
        raise typer.Exit


@cli.callback()
def _before_any_command(
    _: Annotated[
        bool, typer.Option("--version", callback=_say_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Typer takes the options that belong to no command from this signature."""


def main() -> NoReturn:
    sys.exit(run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Run one command, and give its exit code."""
    arguments = enqueue.spell_out_unique(arguments) or ["--help"]
    try:
        # Left to itself, typer would quote a misplaced URL with its password.
        return cli(arguments, prog_name="bgtasks", standalone_mode=False) or 0
    except typer.Abort:
        return 130
    except typer.TyperException as error:
        message = error.format_message()
        message += "" if message.endswith((".", "?")) else "."
        note(f"Error: {message} {_advice(arguments, message)}")
        return error.exit_code
    except Exception as error:
        note(f"Error: {error if isinstance(error, _EXPLAINED) else describe(error)}")
        return 1


def _advice(arguments: Sequence[str], refusal: str) -> str:
    """The fix for a habit that people bring from other tools."""
    if arguments[0].partition("=")[0] in ("--app", "--url", "--json"):
        return "Options go after the command, as in `bgtasks status --app main:app`."
    if arguments[0] == "worker" and "extra argument" in refusal:
        return "Name the app with --app, as in `bgtasks worker --app main:app`."
    if arguments[0] == "enqueue" and "No such option" in refusal:
        return "Write a task's arguments as key=value, with no dashes. See --help."
    return "See --help."
