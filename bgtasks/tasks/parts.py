"""What values are made of: one value at a time, or many of one type, column by column.

A column is built and read by `map` and `chain`, so a long list costs no Python call per item.
"""

import dataclasses
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, compress, repeat
from operator import attrgetter, is_
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
SECRETS = (SecretStr, SecretBytes, Secret)
SEQUENCES = (list, tuple, deque)

MANY = 8
"""Fewer values than this are quicker to take one at a time."""


def parts_of(value: Any) -> Collection[Any]:
    """What a sequence, model, dataclass or secret holds."""
    if isinstance(value, SEQUENCES):
        return value
    if isinstance(value, BaseModel):
        return [*map(vars(value).get, type(value).__pydantic_fields__), value.__pydantic_extra__]
    if dataclasses.is_dataclass(type(value)):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return [value.get_secret_value()] if isinstance(value, SECRETS) else ()


def has_columns(kind: type) -> bool:
    return issubclass(kind, (dict, *SEQUENCES, BaseModel)) or dataclasses.is_dataclass(kind)


def is_leaf(kind: type) -> bool:
    return not (has_columns(kind) or issubclass(kind, (set, frozenset, range, *SECRETS)))


def columns_of(alike: list[Any]) -> Iterator[list[Any]]:
    """All the parts of values of one type: their keys and values, their items, or each field."""
    kind = type(alike[0])
    if issubclass(kind, dict):
        yield joined(alike)
        yield joined(map(kind.values, alike))
    elif issubclass(kind, SEQUENCES):
        yield joined(alike)
    elif issubclass(kind, BaseModel):
        states = attributes(alike, "__dict__")
        for name in kind.__pydantic_fields__:
            yield list(map(dict.get, states, repeat(name)))
        yield attributes(alike, "__pydantic_extra__")
    else:
        for field in dataclasses.fields(kind):
            yield list(map(getattr, alike, repeat(field.name), repeat(None)))


def joined(collections: Iterable[Iterable[Any]]) -> list[Any]:
    return list(chain.from_iterable(collections))


def attributes(values: Iterable[Any], name: str) -> list[Any]:
    return list(map(attrgetter(name), values))


def by_type(values: Iterable[Any], kinds: list[type]) -> Iterator[list[Any]]:
    """The values in a list for each type. `kinds` holds the type of each value."""
    if kinds.count(kinds[0]) == len(kinds):
        yield list(values)
        return
    for kind in dict.fromkeys(kinds):
        yield list(compress(values, map(is_, kinds, repeat(kind))))


def models_in(value: Any) -> Iterator[BaseModel]:
    """Every model inside a value, in an order that its decoded copy shares."""
    if isinstance(value, BaseModel):
        yield value
    is_dict = isinstance(value, dict)
    parts = [value[key] for key in sorted(value, key=str)] if is_dict else parts_of(value)
    kinds = set(map(type, parts))
    if len(parts) >= MANY and len(kinds) == 1 and issubclass(next(iter(kinds)), BaseModel):
        yield from parts
        for column in columns_of(list(parts)):
            yield from models_in(column)
    elif not kinds <= SCALARS:
        for part in parts:
            if type(part) not in SCALARS:
                yield from models_in(part)
