"""Turns a background route's return value into the JSON that its status URL may show."""

import inspect
import re
from collections.abc import Mapping, Set
from functools import cached_property
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import from_json, to_jsonable_python
from starlette.responses import Response

from bgtasks.tasks.annotations import return_type
from bgtasks.tasks.definition import Definition
from bgtasks.web.openapi import Accepted

_DEFAULTS = {
    "include": None,
    "exclude": None,
    "by_alias": True,
    "exclude_unset": False,
    "exclude_defaults": False,
    "exclude_none": False,
}


class ResultFilter:
    """`route` is FastAPI's, or `None` for a Starlette route, which has no response model."""

    def __init__(self, task: Definition, route: Any) -> None:
        self._task = task
        self._model = route.response_model if route else None
        self._options: dict[str, Any] = {
            option: value
            for option, default in _DEFAULTS.items()
            if (value := getattr(route, f"response_model_{option}", default)) != default
        }
        self.name = self._name(route) if route else "*"
        """Stored with a job, so that whichever process runs it finds this filter again."""

    def __call__(self, value: Any) -> Any:
        if isinstance(value, Response):
            body = bytes(value.body)
            is_json = (value.media_type or "").endswith("json")
            return from_json(body) if is_json else body.decode(value.charset)
        if self._adapter is None:
            return to_jsonable_python(value, inf_nan_mode="null")
        valid = self._adapter.validate_python(value, from_attributes=True)
        return from_json(self._adapter.dump_json(valid, **{"by_alias": True, **self._options}))

    @cached_property
    def _adapter(self) -> TypeAdapter[Any] | None:
        # `Accepted` came from our signature, in place of the function's own return type.
        model = return_type(self._task.function) if self._model is Accepted else self._model
        is_response = inspect.isclass(model) and issubclass(model, Response)
        return None if model in (None, Any) or is_response else TypeAdapter(model)

    def _name(self, route: Any) -> str:
        # The path lacks its router's prefix, so it is not enough: a public router and an admin
        # one may serve the same task at the same path, and show different fields.
        shape = dict(self._options)
        if self._model is not Accepted:
            shape["model"] = self._model
        # The task's own module is `__main__` in one process, and has its real name in another.
        own_module = rf"(?<![\w.]){re.escape(self._task.function.__module__)}\."
        spelt = re.sub(own_module, "", _spell(shape))
        return f"{','.join(sorted(route.methods))} {route.path} {spelt}".rstrip()


def _spell(value: object) -> str:
    """The same text in every process, whatever its hash seed and its addresses."""
    if isinstance(value, Mapping):
        return " ".join(sorted(f"{key}=({_spell(one)})" for key, one in value.items()))
    if isinstance(value, Set):
        return " ".join(sorted(map(str, value)))
    return re.sub(r" at 0x\w+", "", repr(value))
