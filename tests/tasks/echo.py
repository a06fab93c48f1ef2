"""A task that takes one value, and a judge of what arrives that shares no code with the codec."""

import dataclasses
from collections import deque
from datetime import datetime
from inspect import Parameter
from zoneinfo import ZoneInfo

from pydantic import BaseModel, SecretBytes, SecretStr

from bgtasks import background

UNTYPED = Parameter.empty


class Echo:
    def __init__(self, annotation=UNTYPED, **options):
        self.received = []

        async def echo(value):
            self.received.append(value)

        if annotation is not UNTYPED:
            echo.__annotations__["value"] = annotation
        self.task = background(echo, **options)

    async def __call__(self, value):
        await self.task(value).result(10)
        return self.received.pop()


def exactly(value):
    """A form that is equal only for equal values of the same types, all the way down."""
    kind = type(value)
    if isinstance(value, dict):
        return kind, frozenset((exactly(key), exactly(part)) for key, part in value.items())
    if isinstance(value, set | frozenset):
        return kind, frozenset(map(exactly, value))
    if isinstance(value, list | tuple | deque):
        return kind, tuple(map(exactly, value))
    if isinstance(value, BaseModel):
        return kind, exactly(dict(value)), frozenset(value.model_fields_set)
    if dataclasses.is_dataclass(value):
        return kind, exactly(vars(value))
    if isinstance(value, SecretStr | SecretBytes):
        return kind, value.get_secret_value()
    if isinstance(value, datetime):
        return kind, value.isoformat(), isinstance(value.tzinfo, ZoneInfo) and value.tzinfo.key
    return kind, repr(value)
