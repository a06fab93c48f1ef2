"""A look through values before pydantic sees them, for those that it must not be given.

It would use up an iterator, copy an ORM row, and spell out a list that shares its parts until
memory ran out.
"""

from collections.abc import Collection, Iterator
from operator import length_hint
from typing import Any

from bgtasks.errors import PayloadTooLarge
from bgtasks.tasks.advice import is_orm_row
from bgtasks.tasks.fidelity import SCALARS, SECRETS, parts_of

DEEPEST = 100


class Unfit(Exception):
    """Why a value would not come back as it is."""


def too_large(max_size: int) -> PayloadTooLarge:
    return PayloadTooLarge(
        f"The value takes more than max_payload of {max_size:,} bytes as JSON. Save the data "
        "elsewhere and pass its path or id, or raise Supervisor(max_payload=)."
    )


class Survey:
    def __init__(self, max_size: int) -> None:
        self.has_secret = False
        self.kinds: dict[type, None] = {}
        """The types met, in order, apart from scalars and the built-in containers."""
        self._max_size = max_size
        self._sizes: dict[int, int] = {}

    def measure(self, value: Any, depth: int = 0) -> int:
        """A lower bound on the value's size as JSON. Raises `Unfit` or `PayloadTooLarge`."""
        if type(value) in SCALARS:
            return self._bounded(length_hint(value))
        if depth >= DEEPEST:
            raise Unfit(f"it is nested more than {DEEPEST} deep, or contains itself")
        if (size := self._sizes.get(id(value))) is None:
            size = self._sizes[id(value)] = self._sum(self._parts(value), depth + 1)
        return size

    def _parts(self, value: Any) -> Collection[Any]:
        kind = type(value)
        if isinstance(value, dict):
            self._bounded(4 * len(value))
            return [*value, *value.values()]
        if isinstance(value, list | tuple | set | frozenset | range):
            return value
        self.kinds[kind] = None
        if isinstance(value, Iterator):
            raise Unfit(f"a {kind.__name__} can be read only once")
        if is_orm_row(kind):
            raise Unfit("a copy of a row would belong to no session, and be out of date")
        self.has_secret |= isinstance(value, SECRETS)
        return parts_of(value)

    def _sum(self, parts: Collection[Any], depth: int) -> int:
        size = self._bounded(2 * len(parts))
        if SCALARS.issuperset(map(type, parts)):
            return self._bounded(size + sum(map(length_hint, parts)))
        for part in parts:
            size = self._bounded(size + self.measure(part, depth))
        return size

    def _bounded(self, size: int) -> int:
        if size > self._max_size:
            raise too_large(self._max_size)
        return size
