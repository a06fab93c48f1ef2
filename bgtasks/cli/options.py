"""The options that several commands take."""

from typing import Annotated

from typer import Option

App = Annotated[
    str | None,
    Option(
        "--app",
        metavar="MODULE:NAME",
        envvar="BGTASKS_APP",
        help="The app, its factory or its Supervisor, such as main:app.",
    ),
]
Url = Annotated[
    str | None,
    Option(
        "--url",
        metavar="URL",
        help="The store. Default: the app's, else $BGTASKS_URL, else ./bgtasks.db.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]

State = Annotated[str | None, Option("--state", help="Only jobs in this state.")]
Task = Annotated[str | None, Option("--task", help="Only jobs of this task.")]
Queue = Annotated[str | None, Option("--queue", help="Only jobs in this queue.")]
Tag = Annotated[str | None, Option("--tag", help="Only jobs with this tag.")]
