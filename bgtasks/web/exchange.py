"""One request's outbox, whose jobs share the fate of its response."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse
from starlette.types import Message, Send

from bgtasks.engine import verdicts
from bgtasks.engine.engine import Engine
from bgtasks.engine.log import logger
from bgtasks.engine.outbox import Outbox, current_outbox, drop
from bgtasks.engine.write import Write
from bgtasks.errors import PayloadTooLarge, StoreUnavailable

if TYPE_CHECKING:
    from bgtasks.engine.job import Call

_RETRY_AFTER = "5"


class Exchange(Outbox):
    """The current outbox from when it is made until `end`."""

    def __init__(self, engine: Engine, send: Send, root_path: str, prefix: str) -> None:
        super().__init__(engine)
        self.root_path = root_path
        self.prefix = prefix
        self.answered = False
        """Whether we answered in the app's place, so that no more of its response may pass."""
        self.has_held = False
        self._write: Write | None = None
        self._send = send
        self._send_error: BaseException | None = None
        self._token = current_outbox.set(self)

    async def send(self, message: Message) -> None:
        stepped_out = False
        if message["type"] != "http.response.start":
            stepped_out = not message.get("more_body") and self._step_out()
        elif self.is_open:
            calls = self.close()
            if message["status"] >= 400:
                await self._before_failure(calls, message["status"])
            elif calls or self.detached:
                await self._before_success(calls)
        try:
            if not self.answered:
                await self._send(message)
        except OSError as error:  # How a server may report a disconnect.
            self._send_error = error
            raise
        finally:
            if stepped_out:
                self._token = current_outbox.set(self)

    def _step_out(self) -> bool:
        """A response's end starts a keep-alive timer, which would keep us alive in its context."""
        if current_outbox.get() is not self:
            return False
        try:
            current_outbox.reset(self._token)
        except (ValueError, RuntimeError):  # This is a task that the app spawned.
            return False
        return True

    def returned(self) -> None:
        if self.is_open:
            self.drop("the app sent no response")
        if self._write:
            # If another thread detaches one meanwhile, releasing it twice does no harm.
            held, self.held = self.held, {}
            self.engine.writer.release(self._write, [*held])

    def end(self) -> None:
        current_outbox.reset(self._token)
        # A context that outlives the request holds on to us, and through us would to the request.
        self._send, self._write = _too_late, None

    async def raised(self, error: BaseException) -> bool:
        """Settle the jobs of an app that raised, and say whether the error is dealt with."""
        if self.is_open:
            self.drop(f"their request raised {type(error).__name__}")
            if refusal := next(filter(_is_refusal, _leaves(error)), None):
                await self._refuse(refusal)
        elif all(map(self._is_interruption, _leaves(error))):
            self.returned()
        elif self._write and (held := self.take_held()):
            self._write.then(lambda: verdicts.bury(self.engine, held, error))
        return self.answered and all(map(_is_refusal, _leaves(error)))

    async def _before_success(self, calls: list["Call"]) -> None:
        try:
            # Detached jobs go first, so that the held ones are stored only if all is well.
            if self.detached:
                await self._store_detached(calls)
            if calls:
                await self._hold(calls).stored()
        except RuntimeError as error:  # The store is unavailable, or the supervisor has closed.
            self.take_held()
            for call in calls:
                call.dropped = f"Dropped because their request was refused. {error}"
            await self._refuse(error)
            # The app must not go on to commit what the client was told had failed.
            raise

    async def _before_failure(self, calls: list["Call"], status: int) -> None:
        if calls:
            drop(calls, f"their request was answered with status {status}")
        with suppress(StoreUnavailable):  # The writer keeps trying, and the client has its error.
            await self._store_detached([])
        if status == 500 and self.refusal:
            await self._refuse(self.refusal)

    async def _store_detached(self, waiting: list["Call"]) -> None:
        try:
            for write in self.detached:
                await write.stored(withdraw=False)
        except asyncio.CancelledError:
            # A stream cancels its `send` on a disconnect, and the app then goes on to commit.
            if waiting:
                self._hold(waiting)
            raise

    def _hold(self, calls: list["Call"]) -> Write:
        self._write = self.engine.send(calls, held=True)
        self.has_held = True
        for call in calls:
            self.held[call.job.id] = call
        return self._write

    async def _refuse(self, error: BaseException) -> None:
        self.answered = True
        if isinstance(error, PayloadTooLarge):
            response = JSONResponse({"detail": "This request is too large to keep as a job."}, 413)
        else:
            detail = "This request's jobs could not be stored. Try again shortly."
            response = JSONResponse({"detail": detail}, 503, {"Retry-After": _RETRY_AFTER})
        # An outage is reported once by the writer, not by each request that meets it.
        if not self.engine.writer.fault:
            logger.warning("Answered a request with %d: %s", response.status_code, error)
        await self._send(
            {
                "type": "http.response.start",
                "status": response.status_code,
                "headers": response.raw_headers,
            }
        )
        await self._send({"type": "http.response.body", "body": response.body})

    def _is_interruption(self, error: BaseException) -> bool:
        return error is self._send_error or isinstance(
            error, asyncio.CancelledError | ClientDisconnect | GeneratorExit
        )


async def _too_late(message: Message) -> None:
    raise RuntimeError(f"The app sent {message['type']} after it had returned.")


def _is_refusal(error: BaseException) -> bool:
    # Starlette wraps an error that one of the app's handlers matches after the response began.
    refusals = PayloadTooLarge | StoreUnavailable
    return isinstance(error, refusals) or (
        type(error) is RuntimeError and isinstance(error.__cause__, refusals)
    )


def _leaves(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [leaf for inner in error.exceptions for leaf in _leaves(inner)]
    return [error]
