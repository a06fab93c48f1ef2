"""What to pass in place of a value that cannot be stored."""

import dataclasses
from io import IOBase
from types import FunctionType, MethodType

from pydantic import BaseModel
from starlette.requests import HTTPConnection

_RESOURCES = ("Session", "Connection", "Engine", "Client", "Pool", "Cursor", "Redis")


def advice(*kinds: type) -> str:
    """The fix for a value that is made of these types."""
    return next(
        filter(None, map(_fix_for, kinds)),
        "Pass plain JSON or an id, annotate the parameter with the value's exact type, or have "
        "inject() supply it.",
    )


def is_orm_row(kind: type) -> bool:
    """Whether it is a model of SQLAlchemy, or of Django or an ORM made in its image."""
    return hasattr(kind, "__mapper__") or hasattr(getattr(kind, "_meta", None), "db_table")


def _fix_for(kind: type) -> str | None:
    if is_orm_row(kind):
        return "Pass the row's id, and load it in the job."
    if issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind):
        return None  # Plain data, even if it is called SignupRequest or ChatSession.
    names = [base.__name__ for base in kind.__mro__]
    if issubclass(kind, IOBase) or any(name.endswith("File") for name in names):
        return "Save the file first, and pass its path."
    if issubclass(kind, HTTPConnection) or any(name.endswith("Request") for name in names):
        return "Pass the parts of the request that the job needs."
    if any(name.endswith(_RESOURCES) for name in names):
        return "Let each attempt open its own, with a parameter like `*, db = inject(get_db)`."
    if kind in (FunctionType, MethodType):
        return "Pass the data that it needs, and call it in the job."
    if hasattr(kind, "__next__"):
        return "Pass a list of its items."
    return None
