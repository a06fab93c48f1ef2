"""A task's parameters: binding a call to them, storing it, and making the same call again."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from inspect import Parameter
from typing import Any, get_origin

from pydantic import ValidationError
from starlette.requests import Request

from bgtasks.errors import did_you_mean
from bgtasks.tasks.annotations import resolve
from bgtasks.tasks.codec import Codec, Unstorable, explain, shown
from bgtasks.tasks.inject import Injection
from bgtasks.tasks.request_snapshot import RequestSnapshot

_POSITIONAL = "*"
"""The stored value that names the arguments which must be passed by position."""


class Parameters:
    def __init__(self, function: Callable[..., Any], task: str) -> None:
        self._function = function
        self._task = task
        whole = inspect.signature(function)
        self.injections: dict[str, Injection] = {}
        for name, parameter in whole.parameters.items():
            if isinstance(parameter.default, Injection):
                if parameter.kind is not Parameter.KEYWORD_ONLY:
                    raise TypeError(f"In {task}, put `*,` before {name}: inject() needs that.")
                self.injections[name] = parameter.default
        passed = [one for one in whole.parameters.values() if one.name not in self.injections]
        self.signature = whole.replace(parameters=passed)
        named = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
        variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        self._wrapped = hasattr(function, "__wrapped__")
        self._by_name_alone = not self._wrapped and all(one.kind in named for one in passed)
        self._names = frozenset(self.signature.parameters)
        self._positional = [one.name for one in passed if one.kind < Parameter.VAR_POSITIONAL]
        self._without_default = frozenset(
            one.name for one in passed if one.default is one.empty and one.kind not in variadic
        )
        # A wrapping decorator may supply any parameter, so then none is demanded.
        self.required = frozenset() if self._wrapped else self._without_default

    @cached_property
    def annotations(self) -> dict[str, Any]:
        """Resolved on first use, when the names that they mention have been defined."""
        return {
            name: resolve(parameter.annotation, self._function)
            for name, parameter in self.signature.parameters.items()
        }

    @cached_property
    def request_name(self) -> str | None:
        """The parameter that takes a `Request`, if there is one."""
        for name, annotation in self.annotations.items():
            kind = get_origin(annotation) or annotation
            if inspect.isclass(kind) and issubclass(kind, Request):
                return name
        return None

    @cached_property
    def codec(self) -> Codec:
        annotations = {**self.annotations, _POSITIONAL: list[str]}
        for name, parameter in self.signature.parameters.items():
            each: Any = annotations[name]
            if parameter.kind is Parameter.VAR_POSITIONAL:
                annotations[name] = tuple[each, ...]
            elif parameter.kind is Parameter.VAR_KEYWORD:
                annotations[name] = dict[str, each]
            elif parameter.default is None and each is not Any:
                annotations[name] = each | None
        if self.request_name:
            annotations[self.request_name] = RequestSnapshot
        return Codec(annotations)

    def expect_request(self) -> str:
        """Starlette passes its endpoint the request, however the parameter is annotated."""
        if self.request_name is None:
            if not self._positional:
                raise TypeError(f"As a Starlette route, {self._task} must take the request.")
            self.request_name = self._positional[0]
            vars(self).pop("codec", None)
        return self.request_name

    def encode(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], max_size: int
    ) -> tuple[dict[str, Any], str]:
        """A call's arguments by name, and as stored text."""
        if self._by_name_alone:
            values = dict(zip(self._positional, args, strict=False), **kwargs)
            fits = len(values) == len(args) + len(kwargs)
            if not (fits and self.required <= values.keys() <= self._names):
                self._bind(args, kwargs)
        else:
            values = self._bind(args, kwargs)
        try:
            return values, self.codec.encode(values, max_size)
        except Unstorable as error:
            # A wrapping decorator may put arguments of its own before the caller's.
            for supplied in range(1, len(self._without_default - values.keys()) + 1):
                try:
                    shifted = self._bind(args, kwargs, supplied)
                    return shifted, self.codec.encode(shifted, max_size)
                except TypeError:
                    continue
            raise TypeError(self._refusal(error, values.get(error.name))) from None

    def decode(self, payload: str) -> dict[str, Any]:
        """Raises `TypeError` if the stored arguments no longer fit."""
        try:
            values = self.codec.decode(payload)
        except ValidationError as error:
            raise TypeError(explain(error)) from None
        if not self.required <= values.keys():
            raise TypeError(f"{', '.join(sorted(self.required - values.keys()))}: missing")
        return values

    def parse(self, outside: Mapping[str, Any]) -> dict[str, Any]:
        """Keyword arguments from JSON that a person wrote. Raises `TypeError` if they are wrong."""
        bound = self._bind((), outside)
        try:
            return self.as_call(self.codec.parse(bound))[1]
        except ValidationError as error:
            raise TypeError(f"Wrong arguments for {self._task}: {explain(error)}.") from None

    def as_call(self, values: dict[str, Any]) -> tuple[Sequence[Any], dict[str, Any]]:
        if self._by_name_alone and _POSITIONAL not in values:
            return (), values
        args: list[Any] = []
        kwargs = dict(values)
        for name in kwargs.pop(_POSITIONAL, ()):
            spread = self.signature.parameters[name].kind is Parameter.VAR_POSITIONAL
            args += kwargs.pop(name) if spread else [kwargs.pop(name)]
        for name, parameter in self.signature.parameters.items():
            if parameter.kind is Parameter.VAR_KEYWORD:
                kwargs.update(kwargs.pop(name, {}))
        return args, kwargs

    def fingerprint(self, values: Mapping[str, Any], only: str | None = None) -> bytes:
        """The same for calls that mean the same, whether or not they spell out a default."""
        significant = {
            name: values[name]
            for name, parameter in self.signature.parameters.items()
            if name in values and only in (None, name) and values[name] != parameter.default
        }
        return self.codec.canonical(significant)

    def _bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], supplied: int = 0
    ) -> dict[str, Any]:
        signature = self.signature
        if supplied:
            signature = signature.replace(parameters=list(signature.parameters.values())[supplied:])
        try:
            # Partially first, so that a misspelt name is not reported as a missing one.
            values = dict(signature.bind_partial(*args, **kwargs).arguments)
            if missing := self.required - values.keys():
                raise TypeError(f"missing the argument {', '.join(map(repr, sorted(missing)))}")
        except TypeError as error:
            unknown = [name for name in kwargs if name not in self._names]
            hint = did_you_mean(unknown[0], self._names) if unknown else ""
            if self.injections.keys() & unknown:
                hint = " inject() fills that one for each attempt."
            raise TypeError(
                f"Wrong arguments for {self._task}({', '.join(signature.parameters)}): "
                f"{error}.{hint}"
            ) from None
        if args and not self._by_name_alone:
            values[_POSITIONAL] = list(signature.bind_partial(*args).arguments)
        return values

    def _refusal(self, error: Unstorable, value: object) -> str:
        return (
            f"The argument {error.name!r} of {self._task} cannot be stored as it is "
            f"({type(value).__name__}): {error.reason}. {advice(type(value))}"
        )


def advice(kind: type) -> str:
    """What to pass in place of a value of this type."""
    names = " ".join(f"{base.__module__}.{base.__name__}" for base in kind.__mro__).lower()
    if "uploadfile" in names or "iobase" in names:
        return "Save the file first, and pass its path."
    if "request" in names or "httpconnection" in names:
        return "Pass the parts of the request that the job needs."
    if any(word in names for word in ("session", "connection", "engine", "client", "pool")):
        return "Let each attempt open its own, with a parameter like `*, db = inject(get_db)`."
    if hasattr(kind, "__table__") or hasattr(kind, "_meta"):
        return "Pass the row's id, and load it in the job."
    if "builtins.method" in names or "builtins.function" in names:
        return "Pass the data that it needs, and call it in the job."
    return (
        "Pass plain JSON or an id, annotate the parameter with the value's exact type, or have "
        "inject() supply it."
    )


def shown_arguments(payload: str) -> dict[str, Any]:
    return without_notes(shown(payload))


def without_notes(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name != _POSITIONAL}
