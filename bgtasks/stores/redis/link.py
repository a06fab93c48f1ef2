"""Connections to the server: deadlines, the script cache, and what each failure means."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

from pydantic_core import from_json, to_json
from redis import exceptions
from redis.asyncio import Connection, ConnectionPool, Redis, SSLConnection

from bgtasks.errors import StoreError, StoreUnavailable
from bgtasks.stores.contract import TIMEOUT
from bgtasks.stores.redis.address import Address
from bgtasks.stores.redis.script import Access, script_for

FAILURES = (exceptions.RedisError, OSError)

# A bulk call gets longer than TIMEOUT, by several times what a busy machine needs.
_SECONDS_PER_JOB = 100e-6
_SECONDS_PER_BYTE = 1e-7
_TICKS = 8


def connection_pool(address: Address) -> ConnectionPool:
    """Connections made like this never send a command again. `Link` bounds their number."""
    return ConnectionPool(
        connection_class=SSLConnection if address.tls else Connection,
        password=address.password or None,
        protocol=2,
        socket_timeout=None,
        socket_connect_timeout=None,
        **address.options,
    )


class _Deadline:
    """Expires a timeout in ticks, so that a stall of the event loop is not blamed on the server."""

    def __init__(self, timeout: asyncio.Timeout, seconds: float) -> None:
        self._timeout = timeout
        self._interval = seconds / _TICKS
        self._tick(_TICKS)

    def _tick(self, left: int) -> None:
        if left:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(self._interval, self._tick, left - 1)
        else:
            self._timeout.reschedule(0)

    def cancel(self) -> None:
        self._timer.cancel()


class Link:
    """Up to `size` connections on one loop. More callers than that wait their turn."""

    def __init__(self, address: Address, size: int) -> None:
        self._address = address
        self._pool = connection_pool(address)
        self._client = Redis(connection_pool=self._pool)
        self._turns = asyncio.Semaphore(size)
        self._silences = 0
        self._closed = False

    async def close(self) -> None:
        self._closed = True
        # TLS waits for the server's goodbye, which one that is cut off never sends.
        # If their loop has closed, that is a RuntimeError, and the collector closes the sockets.
        with suppress(RuntimeError, *FAILURES):
            async with asyncio.timeout(TIMEOUT):
                await self._pool.disconnect()

    async def run(
        self,
        operation: str,
        access: Access,
        arguments: Sequence[object],
        *,
        now: float = 0,
        worker: str = "",
        jobs: int = 0,
    ) -> Any:
        """Run an operation of the script, which will touch about `jobs` jobs."""
        script, address = script_for(access), self._address
        request = to_json((now, worker, arguments))
        argv = (0, operation, address.prefix, address.channel, request)

        async def evaluate(client: Any) -> Any:
            try:
                return await client.execute_command("EVALSHA", script.sha, *argv)
            except exceptions.NoScriptError:
                return await client.execute_command("EVAL", script.source, *argv)

        extra = jobs * _SECONDS_PER_JOB + len(request) * _SECONDS_PER_BYTE
        answer = await self.ask(evaluate, TIMEOUT + extra)
        return from_json(answer) if isinstance(answer, bytes) else answer

    async def field(self, hash: str, name: str) -> str | None:
        key = self._address.prefix + hash
        value: bytes | None = await self.ask(lambda client: client.hget(key, name))
        return None if value is None else value.decode()

    async def ask(
        self, question: Callable[[Redis], Awaitable[Any]], seconds: float = TIMEOUT
    ) -> Any:
        failure: StoreError
        silences = self._silences
        async with self._turns:
            if self._closed:
                raise StoreUnavailable(f"The connection to {self._address.location} is closed.")
            try:
                # Callers that queued behind a silent server do not each wait for it in turn.
                if silences == self._silences:
                    return await self._within(seconds, question)
                failure = self._explain(TimeoutError())
            except FAILURES as error:
                self._silences += isinstance(error, TimeoutError)
                failure = self._explain(error)
        # Raised out here to chain no cause: a server's error can quote the password it was sent.
        raise failure

    async def _within(self, seconds: float, question: Callable[[Redis], Awaitable[Any]]) -> Any:
        async with asyncio.timeout(None) as timeout:
            deadline = _Deadline(timeout, seconds)
            try:
                return await question(self._client)
            finally:
                deadline.cancel()

    def _explain(self, error: Exception) -> StoreError:
        said = str(error)
        cause = self._address.redact(said).rstrip(".") or "no answer in time"
        # An error from inside the script would only happen again. Any other may pass.
        kind = StoreError if "user_script" in said else StoreUnavailable
        return kind(f"Redis at {self._address.location}: {cause}.{_advice(error)}")


def _advice(error: Exception) -> str:
    said = str(error).lower()
    if isinstance(error, exceptions.AuthenticationError) or "auth" in said.split():
        return " Check the user name and password in the URL: redis://user:password@host."
    if isinstance(error, exceptions.NoPermissionError):
        return " Give this user the rights that the Redis page of the docs lists."
    if isinstance(error, exceptions.OutOfMemoryError):
        return " Raise maxmemory, or keep fewer finished jobs."
    if isinstance(error, exceptions.ReadOnlyError):
        return " Point the URL at the primary."
    if "certificate" in said:
        return " Name the server's authority with ?ssl_ca_certs=/path/to/ca.pem."
    if "cluster" in said:
        return " Redis Cluster is not supported: use a server with cluster mode off."
    if "error compiling script" in said:
        return " Use Redis 7 or later, or Valkey."
    if isinstance(error, exceptions.ConnectionError | OSError):
        return (
            " Check that the server is running at that host and port, and that the URL begins"
            " with rediss:// if it uses TLS and redis:// if not."
        )
    return ""
