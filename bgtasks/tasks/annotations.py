"""Resolves annotations one by one, so a name imported only for type checkers harms no other."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints


def resolve(annotation: Any, function: Callable[..., Any]) -> Any:
    if annotation is inspect.Parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"value": annotation})
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    try:
        hint = get_type_hints(holder, namespace, include_extras=True)["value"]
    except (NameError, AttributeError, TypeError):
        return Any
    if get_origin(hint) is not Annotated:
        return hint
    # FastAPI's markers say where a value came from, which a job has no use for.
    kind, *marks = get_args(hint)
    kept = [mark for mark in marks if not type(mark).__module__.startswith("fastapi.")]
    return Annotated[kind, *kept] if kept else kind


def return_type(function: Callable[..., Any]) -> Any:
    if inspect.isclass(function):
        return function
    try:
        return resolve(inspect.signature(function).return_annotation, function)
    except ValueError:  # Some built-in functions have no signature.
        return Any
