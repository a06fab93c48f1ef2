"""Reads `key=value` words as a task's arguments, each by its parameter's type."""

from collections.abc import Sequence
from contextlib import suppress
from inspect import Parameter
from typing import Any

from pydantic import ValidationError
from pydantic_core import from_json

from bgtasks.cli.output import CommandError
from bgtasks.tasks.parameters import Parameters


def read(words: Sequence[str], parameters: Parameters) -> dict[str, Any]:
    """JSON values by name, still to be checked. No error quotes one: it may be a secret."""
    values: dict[str, Any] = {}
    for position, word in enumerate(words, 1):
        key, equals, text = word.partition("=")
        name = key.removesuffix(":").strip()
        if not (equals and name):
            raise CommandError(
                f"The task's argument number {position} is not key=value. Put no space around "
                "the '=', and quotes around a value that has spaces."
            )
        if (spelt := name.replace("-", "_")) in parameters.signature.parameters:
            name = spelt
        if name in values:
            raise CommandError(f"{name} is given twice. For a list, write JSON: {name}='[1, 2]'.")
        if text.encode(errors="replace").decode() != text:
            raise CommandError(f"The value of {name} is not valid UTF-8.")
        values[name] = _json(name, text) if key.endswith(":") else _typed(name, text, parameters)
    return values


def _json(name: str, text: str) -> Any:
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise CommandError(f"The value of {name} is not JSON: {error}.") from None


def _typed(name: str, text: str, parameters: Parameters) -> Any:
    """The text itself or the JSON that it spells, whichever the parameter accepts."""
    if not (parameter := _parameter_for(name, parameters)):
        return text
    untyped = parameters.codec.annotations[parameter.name] in (Any, object, dict[str, Any])
    is_rest = parameter.kind is Parameter.VAR_KEYWORD
    if untyped and isinstance(parameter.default, str):
        return text

    def fits(value: object) -> bool:
        with suppress(ValidationError):
            return bool(
                parameters.codec.parse({parameter.name: {name: value} if is_rest else value})
            )
        return False

    is_structure = text.lstrip().startswith(("[", "{"))
    try:
        value = _json(name, text)
    except CommandError:
        if is_structure and not fits(text):
            raise
        return text
    if (untyped or is_structure) and fits(value):
        return value
    return text if fits(text) else value


def _parameter_for(name: str, parameters: Parameters) -> Parameter | None:
    named = parameters.signature.parameters
    rest = (one for one in named.values() if one.kind is Parameter.VAR_KEYWORD)
    return named.get(name) or next(rest, None)
