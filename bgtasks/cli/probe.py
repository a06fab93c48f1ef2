"""Just enough HTTP for a worker to answer health probes."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from http import HTTPStatus

from bgtasks.cli.output import CommandError
from bgtasks.engine.health import Health

_PATHS = (b"", b"/health", b"/bgtasks/health")
_PATIENCE = 10


async def serve(host: str, port: int, health: Callable[[], Awaitable[Health]]) -> asyncio.Server:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # A bare TCP probe or an endless request gets no answer, and is no news.
        unanswerable = (OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError)
        with closing(writer), suppress(*unanswerable):
            async with asyncio.timeout(_PATIENCE):
                writer.write(await _respond(await reader.readuntil(b"\r\n\r\n"), health))
                await writer.drain()

    try:
        return await asyncio.start_server(answer, host, port)
    except OSError as error:
        raise CommandError(
            f"Cannot answer probes on {host}:{port}: {error.strerror}. Choose another "
            "--health-port or --health-host."
        ) from None


async def _respond(request: bytes, health: Callable[[], Awaitable[Health]]) -> bytes:
    document: object
    match request.split(b" ", 2):
        case [b"GET" | b"HEAD", path, _] if path.partition(b"?")[0].rstrip(b"/") in _PATHS:
            document = now = await health()
            status = HTTPStatus.SERVICE_UNAVAILABLE if now["status"] == "down" else HTTPStatus.OK
        case _:
            document, status = {"detail": "Not Found"}, HTTPStatus.NOT_FOUND
    body = json.dumps(document).encode()
    head = (
        f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\nCache-Control: no-store\r\nConnection: close\r\n\r\n"
    )
    return head.encode() + (b"" if request.startswith(b"HEAD") else body)
