"""Whether a value survived storage, and the tags for the values that plain JSON would change."""

import base64
import dataclasses
import math
from collections.abc import Collection
from datetime import datetime
from operator import eq
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from bgtasks.tasks.parts import (
    MANY,
    SCALARS,
    SECRETS,
    SEQUENCES,
    attributes,
    by_type,
    columns_of,
    has_columns,
    is_leaf,
    joined,
    parts_of,
)

MASK = "**********"


class Comparison:
    """Compares a value with its decoded copy, for equality and for types all the way down."""

    def __init__(self) -> None:
        self.unset_fields_differ = False

    def same(self, value: Any, copy: Any) -> bool:
        kind = type(value)
        if kind is not type(copy):
            return kind is int and type(copy) is float and value == copy
        if kind in SCALARS:
            return bool(value == copy or (value != value and copy != copy))
        if isinstance(value, dict):
            return self._same_dict(value, copy)
        if isinstance(value, set | frozenset):
            twins = {member: member for member in copy}
            return value == copy and self._all_same([*value], [twins[one] for one in value])
        if isinstance(value, BaseModel):
            self.unset_fields_differ |= value.model_fields_set != copy.model_fields_set
            if not self.same(value.__pydantic_private__, copy.__pydantic_private__):
                return False
        if isinstance(value, (*SEQUENCES, BaseModel, *SECRETS)) or dataclasses.is_dataclass(kind):
            return self._all_same(parts_of(value), parts_of(copy))
        if isinstance(value, datetime):
            return _clock_reading(value) == _clock_reading(copy)
        return bool(value == copy)

    def _same_dict(self, value: dict[Any, Any], copy: dict[Any, Any]) -> bool:
        if value.keys() != copy.keys():
            return False
        # A TypedDict comes back in the order of its fields.
        twins = {key: key for key in copy}
        keys = [twins[key] for key in value]
        return self._all_same([*value, *value.values()], [*keys, *map(copy.get, keys)])

    def _all_same(self, values: Collection[Any], copies: Collection[Any]) -> bool:
        kinds = list(map(type, values))
        if kinds == list(map(type, copies)):
            if SCALARS.issuperset(kinds) and values == copies:
                return True
            if len(kinds) >= MANY:
                return all(map(self._same_alike, by_type(values, kinds), by_type(copies, kinds)))
        return len(values) == len(copies) and all(map(self.same, values, copies))

    def _same_alike(self, values: list[Any], copies: list[Any]) -> bool:
        """What `same` says of each pair, for values and copies that are all of one type."""
        kind = type(values[0])
        if issubclass(kind, BaseModel):
            given, private = "__pydantic_fields_set__", "__pydantic_private__"
            self.unset_fields_differ |= attributes(values, given) != attributes(copies, given)
            if not self._all_same(attributes(values, private), attributes(copies, private)):
                return False
        if has_columns(kind) and _columns_line_up(values, copies):
            return all(map(self._all_same, columns_of(values), columns_of(copies)))
        equal_is_same = is_leaf(kind) and not issubclass(kind, datetime)
        if equal_is_same and all(map(eq, values, copies)):
            return True
        return all(map(self.same, values, copies))


def _columns_line_up(values: list[Any], copies: list[Any]) -> bool:
    if not isinstance(values[0], (dict, *SEQUENCES)):
        return True
    if list(map(len, values)) != list(map(len, copies)):
        return False
    return not isinstance(values[0], dict) or joined(values) == joined(copies)


def _clock_reading(moment: datetime) -> object:
    """All that arithmetic on it depends on. Only a fixed offset is known without a date."""
    is_fixed = moment.tzinfo is None or moment.tzinfo.utcoffset(None) is not None
    return moment.isoformat(), _zone(moment), is_fixed


def _zone(moment: datetime) -> str | None:
    return moment.tzinfo.key if isinstance(moment.tzinfo, ZoneInfo) else None


def tag(value: Any) -> Any:
    """Spell out secrets, bytes, zoned times and non-finite floats, as one-key objects."""
    if isinstance(value, dict):
        return {key: tag(part) for key, part in value.items()}
    if isinstance(value, (*SEQUENCES, set, frozenset)):
        return [tag(part) for part in value]
    if isinstance(value, SECRETS):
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
