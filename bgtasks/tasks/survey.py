"""A look through values before pydantic sees them, for those that it must not be given.

It would use up an iterator, copy an ORM row, and spell out a list that shares its parts until
memory ran out.
"""

from collections.abc import Collection, Iterator
from operator import length_hint
from typing import Any

from bgtasks.errors import PayloadTooLarge
from bgtasks.tasks.advice import is_orm_row
from bgtasks.tasks.parts import (
    MANY,
    SCALARS,
    SECRETS,
    by_type,
    columns_of,
    has_columns,
    is_leaf,
    parts_of,
)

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
        if len(parts) < MANY:
            return self._bounded(size + self._sum_each(parts, depth))
        for alike in by_type(parts, list(map(type, parts))):
            size = self._bounded(size + self._sum_alike(alike, depth))
        return size

    def _sum_alike(self, alike: list[Any], depth: int) -> int:
        kind = type(alike[0])
        if kind in SCALARS:
            return sum(map(length_hint, alike))
        # The first answers for its type and its depth.
        size, rest = self.measure(alike[0], depth), alike[1:]
        if is_leaf(kind):
            return size
        # A value that occurs twice is measured alone, since then its size is remembered.
        if len(rest) < MANY or not has_columns(kind) or len(set(map(id, rest))) < len(rest):
            return size + self._sum_each(rest, depth)
        for column in columns_of(rest):
            size = self._bounded(size + self._sum(column, depth + 1))
        return size

    def _sum_each(self, values: Collection[Any], depth: int) -> int:
        size = 0
        for value in values:
            size = self._bounded(size + self.measure(value, depth))
        return size

    def _bounded(self, size: int) -> int:
        if size > self._max_size:
            raise too_large(self._max_size)
        return size
