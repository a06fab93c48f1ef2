"""`bgtasks dashboard`: the dashboard without the app, for this machine only."""

import secrets
import socket
from typing import Annotated

from typer import Option

from bgtasks.cli import options
from bgtasks.cli.output import CommandError, say
from bgtasks.cli.session import operate
from bgtasks.cli.signals import stop_requested
from bgtasks.operations import Operations

_LOOPBACK = "127.0.0.1"


def dashboard(
    app: options.App = None,
    url: options.Url = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8765,
) -> None:
    """Serve the dashboard on this machine, behind a token that it prints."""
    try:
        import uvicorn
    except ModuleNotFoundError:
        raise CommandError("The dashboard needs a web server: pip install uvicorn") from None
    from bgtasks.web.admin.standalone import standalone

    async def serve(operations: Operations) -> None:
        token = secrets.token_urlsafe(16)
        config = uvicorn.Config(
            standalone(operations.supervisor, token),
            lifespan="off",
            ws="none",
            log_level="warning",
            timeout_graceful_shutdown=1,
        )
        # uvicorn stops on a signal and then raises it again, before we have closed the store.
        with _listen(port) as listener, stop_requested() as stop:
            url = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/bgtasks/"
            say(f"Dashboard: {url}")
            say(f"Token:     {token}")
            say(f"Log in:    {url}#token={token}")
            if not stop.is_set():
                await uvicorn.Server(config).serve([listener])

    operate(app, url, serve)


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        raise CommandError(f"Cannot serve the dashboard: {error}. Choose another --port.") from None
