"""Stores the jobs of a block together, or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import TYPE_CHECKING

from bgtasks.engine.job import Call
from bgtasks.engine.locate import open_engine
from bgtasks.engine.outbox import Outbox, current_outbox, drop
from bgtasks.engine.write import Write
from bgtasks.stores.enlisting import Enlisted, Enlisting
from bgtasks.stores.rows import NewJob

if TYPE_CHECKING:
    from bgtasks.supervisor import Supervisor


class batch:  # Lower case, because it is used like a function.
    """`with batch():` or `async with batch():`. If the block raises, its jobs are dropped.

    They are stored as it ends, or with the request or job around it. With `connection`, they are
    written in that PostgreSQL transaction, and exist exactly when it commits.
    """

    def __init__(
        self, *, connection: object = None, supervisor: "Supervisor | None" = None
    ) -> None:
        self._connection = connection
        self._engine = supervisor.engine if supervisor else None
        self._enlisted: Enlisted | None = None

    def __enter__(self) -> None:
        self._begin(can_await=False)

    async def __aenter__(self) -> None:
        self._begin(can_await=True)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        engine = self._outbox.engine
        # On the supervisor's own loop, waiting would block the very commit that it waits for.
        if (write := self._end(kind)) and not engine.on_own_loop():
            engine.block_on(_stored(write))

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if self._enlisted and not self._enlisted.blocking:
            if calls := self._close(kind):
                with _writing(calls) as jobs:
                    await self._enlisted.write(jobs)
        elif write := self._end(kind):
            await write.stored()

    def _begin(self, *, can_await: bool) -> None:
        around = current_outbox.get()
        if around and not (around.engine.is_open and self._engine in (None, around.engine)):
            around = None
        engine = around.engine if around else self._engine or open_engine("batch()")
        engine.check_open()
        if self._connection is not None:
            if not isinstance(engine.store, Enlisting):
                raise TypeError(
                    "batch(connection=...) needs the jobs to be kept in the same PostgreSQL "
                    f"database as your data, but they are in {engine.store.location}. Use a "
                    "postgresql:// URL, or a plain batch() after your commit."
                )
            self._enlisted = engine.store.enlist(self._connection)
            if not (can_await or self._enlisted.blocking):
                raise TypeError("This connection is async: write `async with batch(...)`.")
        self._outbox = Outbox(engine, around, around.attempt if around else None)
        self._token = current_outbox.set(self._outbox)

    def _close(self, failure: type[BaseException] | None) -> list[Call]:
        current_outbox.reset(self._token)
        calls = self._outbox.close()
        if failure and calls:
            drop(calls, f"their batch raised {failure.__name__}")
        return [] if failure else calls

    def _end(self, failure: type[BaseException] | None) -> Write | None:
        """The write to wait for, unless the jobs have gone elsewhere."""
        calls, around = self._close(failure), self._outbox.parent
        if calls and self._enlisted:
            with _writing(calls) as jobs:
                self._enlisted.write_blocking(jobs)
            return None
        calls = [call for call in calls if not (around and around.add(call))]
        return self._outbox.engine.send(calls) if calls else None


async def _stored(write: Write) -> None:
    await write.stored()


@contextmanager
def _writing(calls: list[Call]) -> Iterator[list[NewJob]]:
    """Tell the calls' handles how a write through the user's connection went."""
    try:
        yield [call.job for call in calls]
    except BaseException as error:
        drop(calls, f"their connection raised {type(error).__name__}")
        raise
    write = Write(())
    write.done = True
    for call in calls:
        call.write = write
