"""A task's parameters: binding a call to them, storing it, and making the same call again."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from inspect import Parameter
from itertools import takewhile
from typing import Any, Optional, get_args, get_origin

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from starlette.requests import Request

from bgtasks.errors import did_you_mean
from bgtasks.records import JobInfo
from bgtasks.tasks.advice import advice as advice
from bgtasks.tasks.annotations import resolve, signature_of
from bgtasks.tasks.codec import Codec, Unstorable, explain, shown, usable
from bgtasks.tasks.inject import Injection
from bgtasks.tasks.request_snapshot import RequestSnapshot

_POSITIONAL = "*"
"""The stored value that names the arguments which must be passed by position."""


class Parameters:
    def __init__(self, function: Callable[..., Any], task: str) -> None:
        self._function = function
        self._task = task
        self._takes_job_info: str | None = None
        whole = signature_of(function)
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
        self._from_route = frozenset(one.name for one in passed if _is_fastapi_marker(one.default))
        self._without_default = self._from_route.union(
            one.name for one in passed if one.default is one.empty and one.kind not in variadic
        )
        # A wrapping decorator may supply any parameter, so then none is demanded.
        self.required = frozenset() if self._wrapped else self._without_default
        self._enough_positional = {
            count
            for count in range(len(self._positional) + 1)
            if self.required.issubset(self._positional[:count])
        }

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
        annotations: dict[str, Any] = {_POSITIONAL: list[str]}
        for name, parameter in self.signature.parameters.items():
            annotations[name] = _stored_as(parameter, self.annotations[name])
        if self._takes_job_info:
            annotations[self._takes_job_info] = JobInfo
        if self.request_name:
            annotations[self.request_name] = RequestSnapshot
        return Codec(annotations)

    @cached_property
    def _leading_resources(self) -> list[Any]:
        """The annotations of the first parameters, if only a decorator could fill them."""
        leading = map(self.annotations.get, self._positional if self._wrapped else ())
        return list(takewhile(_has_no_json_form, leading))

    def expect_request(self) -> str:
        """Starlette passes its endpoint the request, however the parameter is annotated."""
        if self.request_name is None:
            if not self._positional:
                raise TypeError(f"As a Starlette route, {self._task} must take the request.")
            self.request_name = self._positional[0]
            vars(self).pop("codec", None)
        return self.request_name

    def expect_job_info(self) -> None:
        """A dead-letter task is passed a `JobInfo`, even if its parameter has no annotation."""
        mistake = TypeError(f"As on_dead, {self._task} must take one argument: a JobInfo.")
        # The last that is needed, because a wrapping decorator may supply those before it.
        needed = [name for name in self._positional if name in self._without_default]
        name = next(iter(needed[-1:] or self._positional), None)
        if name is None or self.required - {name}:
            raise mistake
        kind = resolve(self.signature.parameters[name].annotation, self._function)
        if not (kind in (JobInfo, Any, object) or JobInfo in get_args(kind)):
            raise mistake
        self._takes_job_info = name
        vars(self).pop("codec", None)

    def encode(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], max_size: int
    ) -> tuple[dict[str, Any], str]:
        """A call's arguments by name, and as stored text."""
        if self._by_name_alone:
            # Even `strict=False` makes zip take half as long again.
            values = dict(zip(self._positional, args))  # noqa: B905
            if kwargs or len(args) not in self._enough_positional:
                values |= kwargs
                fits = len(values) == len(args) + len(kwargs) and self._names.issuperset(kwargs)
                if not fits or self.required.difference(values):
                    self._bind(args, kwargs)
        else:
            values = self._bind(args, kwargs, self._supplied_before(args))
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
        if missing := self.required.difference(values):
            raise TypeError(f"{', '.join(sorted(missing))}: missing")
        if _POSITIONAL in values:
            self._check_order(values[_POSITIONAL])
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

    def _supplied_before(self, args: Sequence[Any]) -> int:
        """How many arguments a wrapping decorator is sure to put before these."""
        if not (args and (resources := self._leading_resources)):
            return 0
        is_passed = isinstance(args[0], RequestSnapshot) or resources[0] in type(args[0]).__mro__
        return 0 if is_passed else len(resources)

    def _bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], supplied: int = 0
    ) -> dict[str, Any]:
        signature = self.signature
        if supplied:
            signature = signature.replace(parameters=list(signature.parameters.values())[supplied:])
        missing: frozenset[str] = frozenset()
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
            elif missing & self._from_route:
                hint = (
                    " Only a route resolves Depends(), Query() and the like: pass a value, or "
                    "write `*, db=inject(get_db)`."
                )
            raise TypeError(
                f"Wrong arguments for {self._task}({', '.join(signature.parameters)}): "
                f"{error}.{hint}"
            ) from None
        if args and not self._by_name_alone:
            values[_POSITIONAL] = list(signature.bind_partial(*args).arguments)
        return values

    def _check_order(self, stored: list[str]) -> None:
        names = list(self.signature.parameters)
        first = names.index(stored[0]) if self._wrapped else 0
        if names[first : first + len(stored)] != stored:
            raise TypeError(f"{', '.join(stored)}: passed by position, and since moved")

    def _refusal(self, error: Unstorable, value: object) -> str:
        message = (
            f"The argument {error.name!r} of {self._task} cannot be stored as it is "
            f"({type(value).__name__}): {error.reason}. {advice(*error.kinds)}"
        )
        parameter = self.signature.parameters.get(error.name)
        written = parameter and parameter.annotation
        if (
            isinstance(written, str)
            and "Any" not in written
            and self.annotations[error.name] is Any
        ):
            message += (
                f" Its annotation {written!r} cannot be evaluated: import or define those names "
                "at the top of the module, outside `if TYPE_CHECKING`."
            )
        return message


def _stored_as(parameter: Parameter, annotation: Any) -> Any:
    """The type that a parameter's value is stored and read as."""
    if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
        each: Any = usable(annotation)
        return dict[str, each] if parameter.kind is Parameter.VAR_KEYWORD else tuple[each, ...]
    if (get_origin(annotation) or annotation) in (Iterable, Collection):
        item: Any = next(iter(get_args(annotation)), Any)
        annotation = list[item]  # pydantic would hand the job an iterator of its own.
    # `q: str = None`, and FastAPI's `q: str = Query(None)`, are optional in all but name.
    default = getattr(parameter.default, "default", parameter.default)
    return Optional[annotation] if default is None and annotation is not Any else annotation  # noqa: UP045


def _is_fastapi_marker(default: object) -> bool:
    return type(default).__module__ == "fastapi.params"


def _has_no_json_form(annotation: Any) -> bool:
    try:
        TypeAdapter(annotation)
    except PydanticUserError:
        return True
    return False


def shown_arguments(payload: str) -> dict[str, Any]:
    return without_notes(shown(payload))


def without_notes(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name != _POSITIONAL}
