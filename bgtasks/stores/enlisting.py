"""What a store offers if it can take jobs inside a transaction of the user's own."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from bgtasks.stores.rows import NewJob


class Enlisted(Protocol):
    """Writes jobs through the user's connection: they exist once its transaction commits."""

    blocking: bool
    """Whether the connection is synchronous, and so takes `write_blocking` instead of `write`."""

    async def write(self, jobs: Sequence[NewJob]) -> None: ...

    def write_blocking(self, jobs: Sequence[NewJob]) -> None: ...


@runtime_checkable
class Enlisting(Protocol):
    def enlist(self, connection: object) -> Enlisted:
        """Raises a `TypeError` with the reason if jobs cannot be written through `connection`."""
