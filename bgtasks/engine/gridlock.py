"""Finds attempts that wait for each other through a `concurrency` limit, and ends one wait.

An attempt that waits for a job lends out its slot, but keeps its place under its task's limit. If
every place is held by an attempt that waits, however indirectly, for a job which needs one, none
can go on. Only this process's attempts are seen.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from bgtasks.engine.calls import limit_key
from bgtasks.errors import Abort
from bgtasks.stores.rows import Claimed, JobRow
from bgtasks.tasks.definition import registry

if TYPE_CHECKING:
    from bgtasks.engine.attempt import Attempt
    from bgtasks.engine.engine import Engine


class _Gate(NamedTuple):
    task: str
    limit_key: str
    places: int


class Wait:
    """One attempt's wait for one job."""

    def __init__(self, waiter: "Attempt") -> None:
        self.waiter = waiter
        self.holds = _gate_of(waiter.job)
        self.awaited: str | None = None
        self.needs: _Gate | None = None
        self.refusal: Abort | None = None

    def go_on(self, awaited: JobRow) -> None:
        """Note that the job is still awaited. Raises if that can never end."""
        if self.refusal:
            raise self.refusal
        if self.awaited != awaited.id:
            self.awaited, self.needs = awaited.id, _gate_of(awaited)


class Gridlock:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._waits: dict[Wait, None] = {}

    @contextmanager
    def watching(self, waiter: "Attempt") -> Iterator[Wait]:
        wait = Wait(waiter)
        self._waits[wait] = None
        try:
            yield wait
        finally:
            del self._waits[wait]

    async def clear(self) -> None:
        """Refuse the latest wait at each gate that is locked."""
        if not (circle := _in_circles(self._waits)):
            return
        # An awaited job may have finished since its waiter last looked.
        rows = await self._engine.store.get([wait.awaited for wait in circle if wait.awaited])
        unfinished = {id for id, row in rows.items() if not row.status.state.finished}
        circle = _in_circles(
            [wait for wait in circle if wait in self._waits and wait.awaited in unfinished]
        )
        for gate, wait in _latest_at_full_gates(circle).items():
            wait.refusal = Abort(
                f"This job would wait for ever for job {wait.awaited}: {gate.task} has "
                f"concurrency={gate.places}, and every job that has a place is waiting too. Do "
                "not wait, or order the work with after=."
            )


def _in_circles(waits: Iterable[Wait]) -> list[Wait]:
    """The waits that are left when all go that can end, or that hold no other up."""
    left = [wait for wait in waits if not (wait.refusal or wait.waiter.runner.done())]
    while full := _latest_at_full_gates(left):
        waiters, awaited = {wait.waiter.job.id for wait in left}, {wait.awaited for wait in left}
        circle = [
            wait
            for wait in left
            if (wait.needs in full or wait.awaited in waiters)
            and (wait.holds in full or wait.waiter.job.id in awaited)
        ]
        if len(circle) == len(left):
            return circle
        left = circle
    return []


def _latest_at_full_gates(waits: Sequence[Wait]) -> dict[_Gate, Wait]:
    taken = Counter({wait.waiter: wait.holds for wait in waits}.values())
    return {gate: wait for wait in waits if (gate := wait.needs) and taken[gate] >= gate.places}


def _gate_of(job: Claimed | JobRow) -> _Gate | None:
    task = registry.by_name.get(job.task)
    if task and (places := task.options.concurrency):
        with suppress(TypeError):  # Its arguments no longer fit, so it will die without running.
            values = task.parameters.decode(job.payload) if task.options.per else {}
            return _Gate(job.task, limit_key(task, values), places)
    return None
