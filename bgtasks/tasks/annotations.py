"""Resolves annotations one by one, so a name imported only for type checkers harms no other."""

import functools
import inspect
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Annotated, Any, get_args, get_origin, get_type_hints

if sys.version_info >= (3, 14):
    from annotationlib import Format

    signature_of = functools.partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    signature_of = inspect.signature


def written_as(function: Callable[..., Any]) -> Any:
    """The `def` or class behind any decorators, partials and callable objects."""
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return written_as(function.func)
    return function if hasattr(function, "__qualname__") else type(function).__call__


def evaluate(annotation: Any, function: Callable[..., Any], otherwise: Any) -> Any:
    """The annotation as an object, with its names looked up where the function was written."""
    if annotation is inspect.Parameter.empty:
        return otherwise
    holder = SimpleNamespace(__annotations__={"value": annotation})
    namespace = getattr(written_as(function), "__globals__", {})
    try:
        return get_type_hints(holder, namespace, include_extras=True)["value"]
    except Exception:
        return otherwise


def resolve(annotation: Any, function: Callable[..., Any]) -> Any:
    """The type to store a value as: `Any` if there is no annotation, or it cannot be evaluated."""
    hint = evaluate(annotation, function, Any)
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
        return resolve(signature_of(function).return_annotation, function)
    except ValueError:  # Some built-in functions have no signature.
        return Any
