"""Whether a value survived storage, and the tags for the values that plain JSON would change."""

import base64
import dataclasses
import math
from collections import deque
from collections.abc import Iterator
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

MASK = "**********"

_SCALARS = frozenset({str, int, float, bool, bytes, type(None)})
_SEQUENCES = (list, tuple, deque)


class Comparison:
    """Compares a value with its decoded copy, for equality and for types all the way down."""

    def __init__(self) -> None:
        self.unset_fields_differ = False

    def same(self, value: Any, copy: Any) -> bool:
        kind = type(value)
        if kind is not type(copy):
            return kind is int and type(copy) is float and value == copy
        if kind in _SCALARS:
            return bool(value == copy or (value != value and copy != copy))
        if isinstance(value, dict):
            return (
                value.keys() == copy.keys()
                and set(map(type, value)) == set(map(type, copy))
                and self._all_same(list(value.values()), [copy[key] for key in value])
            )
        if isinstance(value, _SEQUENCES):
            return len(value) == len(copy) and self._all_same(value, copy)
        if isinstance(value, BaseModel):
            if value.__pydantic_fields_set__ != copy.__pydantic_fields_set__:
                self.unset_fields_differ = True
            return self._all_same(_model_parts(value), _model_parts(copy))
        if isinstance(value, set | frozenset):
            return value == copy and set(map(type, value)) == set(map(type, copy))
        if dataclasses.is_dataclass(value):
            return self._all_same(_dataclass_parts(value), _dataclass_parts(copy))
        if isinstance(value, datetime):
            return value.isoformat() == copy.isoformat() and _zone(value) == _zone(copy)
        return bool(value == copy)

    def _all_same(self, values: Any, copies: Any) -> bool:
        kinds = list(map(type, values))
        if _SCALARS.issuperset(kinds) and values == copies and kinds == list(map(type, copies)):
            return True
        return all(map(self.same, values, copies))


def _model_parts(model: BaseModel) -> list[Any]:
    fields = map(model.__dict__.get, type(model).__pydantic_fields__)
    return [*fields, model.__pydantic_extra__, model.__pydantic_private__]


def _dataclass_parts(instance: Any) -> list[Any]:
    return [getattr(instance, field.name) for field in dataclasses.fields(instance)]


def _zone(moment: datetime) -> str | None:
    return moment.tzinfo.key if isinstance(moment.tzinfo, ZoneInfo) else None


def models_in(value: Any) -> Iterator[BaseModel]:
    """Every model inside a value, in an order that its decoded copy shares."""
    parts: Any = ()
    if isinstance(value, BaseModel):
        yield value
        parts = _model_parts(value)
    elif isinstance(value, dict):
        parts = [value[key] for key in sorted(value, key=str)]
    elif isinstance(value, _SEQUENCES):
        parts = value
    elif dataclasses.is_dataclass(value):
        parts = _dataclass_parts(value)
    for part in parts:
        if type(part) not in _SCALARS:
            yield from models_in(part)


def tag(value: Any) -> Any:
    """Spell out secrets, bytes, zoned times and non-finite floats, as one-key objects."""
    if isinstance(value, dict):
        return {key: tag(part) for key, part in value.items()}
    if isinstance(value, (*_SEQUENCES, set, frozenset)):
        return [tag(part) for part in value]
    if isinstance(value, SecretStr | SecretBytes | Secret):
        return {"$secret": tag(value.get_secret_value())}
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if isinstance(value, datetime):
        return {"$datetime": [value.isoformat(), _zone(value)]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": repr(value)}
    return value


def untag(value: Any, *, for_display: bool = False) -> Any:
    match value:
        case list():
            return [untag(part, for_display=for_display) for part in value]
        case {"$secret": secret} if len(value) == 1:
            return MASK if for_display else untag(secret)
        case {"$bytes": str(text)} if len(value) == 1:
            data = base64.b64decode(text)
            return data.decode(errors="backslashreplace") if for_display else data
        case {"$datetime": [str(text), zone]} if len(value) == 1:
            return text if for_display else _in_zone(datetime.fromisoformat(text), zone)
        case {"$float": str(text)} if len(value) == 1:
            return text if for_display else float(text)
        case dict():
            return {key: untag(part, for_display=for_display) for key, part in value.items()}
    return value


def _in_zone(moment: datetime, zone: str | None) -> datetime:
    if zone is None:
        return moment
    # The wall time is kept as it is; the offset only tells the two autumn hours apart.
    local = moment.replace(tzinfo=ZoneInfo(zone))
    return local if local.utcoffset() == moment.utcoffset() else local.replace(fold=1)
