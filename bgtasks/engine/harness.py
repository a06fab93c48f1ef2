"""The seam through which `bgtasks.testing` takes charge of every supervisor in the process."""

from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from bgtasks.engine.attempt import Attempt
    from bgtasks.engine.engine import Engine


class Harness(Protocol):
    """An engine that opens under a harness runs no job or schedule of its own accord."""

    def equip(self, engine: "Engine") -> None:
        """Lend a store and a clock to an engine that is about to open."""

    def spare_engine(self) -> "Engine":
        """An open engine for a call that has none."""

    def failed(self, attempt: "Attempt", error: BaseException) -> None:
        """Hear of an attempt's error."""

    def waiting_for(self, id: str) -> AbstractAsyncContextManager[None]:
        """Surround a wait for a job, which is endless if the test never runs that job."""


active: Harness | None = None
