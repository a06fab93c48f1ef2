"""The jobs of one request, attempt, step or batch, held until its outcome is known."""

from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING

from bgtasks.engine.log import logger

if TYPE_CHECKING:
    from bgtasks.engine.attempt import Attempt
    from bgtasks.engine.engine import Engine
    from bgtasks.engine.job import Call
    from bgtasks.engine.write import Write


class Outbox:
    """Any thread may add to it. Whoever pops a call from one of its dicts owns that call."""

    def __init__(
        self, engine: "Engine", parent: "Outbox | None" = None, attempt: "Attempt | None" = None
    ) -> None:
        self.engine = engine
        self.parent = parent
        self.attempt = attempt
        self.is_open = True
        self.calls: dict[str, Call] = {}
        self.held: dict[str, Call] = {}
        """A request's calls from when they go to the store until the app returns."""
        self.detached: list[Write] = []
        self.refusal: Exception | None = None
        """Why a call was refused, for frameworks that turn the error into a 500 themselves."""

    def add(self, call: "Call") -> bool:
        """Take a call into this outbox or the nearest open one around it, if there is one."""
        if self.is_open:
            self.calls[call.job.id] = call
            # Another thread may have closed it meanwhile, with or without this call.
            if self.is_open or self.calls.pop(call.job.id, None) is None:
                return True
        return self.parent is not None and self.parent.add(call)

    def close(self) -> list["Call"]:
        self.is_open = False
        return _take_all(self.calls) if self.calls else []

    def take_held(self) -> list["Call"]:
        return _take_all(self.held)

    def drop(self, reason: str) -> None:
        if calls := self.close():
            drop(calls, reason)

    def note_detached(self, write: "Write") -> None:
        """Have the response wait for this write."""
        outermost = self.outermost
        if outermost.is_open and outermost.attempt is None:
            outermost.detached.append(write)

    def detach(self, id: str) -> None:
        """Let a job start now, with the jobs that it is `after`, if this outbox holds them."""
        unsent, held, wanted = [], [], [id]
        for id in wanted:
            for outbox in self.chain():
                if call := outbox.calls.pop(id, None):
                    unsent.append(call)
                elif call := outbox.held.pop(id, None):
                    held.append(call)
                if call and call.job.rules:
                    wanted += call.job.rules.after
        if unsent:
            self.note_detached(self.engine.send(unsent))
        for call in held:
            assert call.write is not None
            self.engine.writer.release(call.write, [call.job.id])

    @property
    def outermost(self) -> "Outbox":
        return self.parent.outermost if self.parent else self

    def chain(self) -> Iterator["Outbox"]:
        outbox: Outbox | None = self
        while outbox:
            yield outbox
            outbox = outbox.parent


def _take_all(calls: dict[str, "Call"]) -> list["Call"]:
    taken = []
    for id in list(calls):
        if call := calls.pop(id, None):
            taken.append(call)
    return taken


def drop(calls: list["Call"], reason: str) -> None:
    for call in calls:
        call.dropped = f"Dropped because {reason}."
    logger.warning(
        "Dropped %d job(s) of %s because %s. To store a job whatever happens, use detached=True.",
        len(calls),
        ", ".join(sorted({call.job.task for call in calls})),
        reason,
    )


current_outbox: ContextVar[Outbox | None] = ContextVar("bgtasks.outbox", default=None)
