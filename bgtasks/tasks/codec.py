"""Named values to JSON and back, typed by annotations, and refused if they would change.

Stored text is a JSON object of the values, or `[values, notes]` where that alone is not enough.
"""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from pydantic_core import PydanticSerializationError, from_json, to_json
from typing_extensions import TypedDict

from bgtasks.errors import PayloadTooLarge
from bgtasks.tasks.fidelity import Comparison, tag, untag
from bgtasks.tasks.parts import models_in
from bgtasks.tasks.survey import Survey, Unfit, too_large

_CONFIG = ConfigDict(arbitrary_types_allowed=True, extra="forbid", hide_input_in_errors=True)
_VERBATIM = (str, int, bool, type(None))
_TEXT = (str, str | None)
_WHOLE = (int, int | None)
_MOST_DIGITS = 4300
"""The most digits that pydantic reads, though it writes any number."""


class Unstorable(TypeError):
    """The value called `name` would not come back as it is."""

    def __init__(self, name: str, reason: str, kinds: Collection[type] = ()) -> None:
        super().__init__(name, reason)
        self.name = name
        self.reason = reason
        self.kinds = kinds
        """The types in it that may be the cause."""


def _adapter_for(annotations: Mapping[str, Any]) -> TypeAdapter[dict[str, Any]]:
    make_type: Any = TypedDict
    values = make_type("values", dict(annotations), total=False)
    adapter: TypeAdapter[dict[str, Any]] = TypeAdapter(with_config(_CONFIG)(values))
    adapter.rebuild()
    return adapter


def usable(annotation: Any) -> Any:
    """The annotation, or `Any` if pydantic cannot read it: plain JSON values then still pass."""
    try:
        _adapter_for({"value": annotation})
    except Exception:
        return Any
    return annotation


def _takes(annotation: Any, kind: type) -> bool:
    return annotation is Any or annotation in (kind, kind | None)


def _is_huge_number(value: object) -> bool:
    return isinstance(value, int) and value.bit_length() > _MOST_DIGITS


class Codec:
    def __init__(self, annotations: Mapping[str, Any]) -> None:
        try:
            adapter = _adapter_for(annotations)
        except Exception:
            annotations = {name: usable(annotation) for name, annotation in annotations.items()}
            adapter = _adapter_for(annotations)
        self.annotations = annotations
        self._serializer = adapter.serializer
        self._validator = adapter.validator
        self._verbatim = {
            name: tuple(kind for kind in _VERBATIM if _takes(annotation, kind))
            for name, annotation in annotations.items()
        }

    def encode(self, values: dict[str, Any], max_size: int) -> str:
        verbatim = self._verbatim
        for name, value in values.items():
            if type(value) not in verbatim[name]:
                break
        else:
            try:
                body = _within(max_size, to_json(values))
                if len(body) <= _MOST_DIGITS or not any(map(_is_huge_number, values.values())):
                    return body.decode()
            except PydanticSerializationError:
                pass  # A lone surrogate. The careful way names the value that has it.
        return self._encode_carefully(values, max_size)

    def decode(self, text: str) -> dict[str, Any]:
        """Raises `ValidationError` if the text no longer fits the annotations."""
        if text[0] == "{":
            values: dict[str, Any] = self._validator.validate_json(
                text, by_alias=False, by_name=True
            )
            return values
        stored, notes = from_json(text)
        if notes.get("tagged"):
            values = self._validator.validate_python(
                untag(stored), strict=False, by_alias=False, by_name=True
            )
        else:
            values = self.decode(to_json(stored).decode())
        for model, unset in zip(models_in(values), notes.get("unset", ()), strict=False):
            model.__pydantic_fields_set__.difference_update(unset)
        return values

    def parse(self, outside: Mapping[str, Any]) -> dict[str, Any]:
        """Typed values from JSON that a person wrote. Raises `ValidationError`."""
        values: dict[str, Any] = self._validator.validate_json(
            to_json(outside), by_alias=True, by_name=True
        )
        return values

    def canonical(self, values: dict[str, Any]) -> bytes:
        """The same bytes for equal values, whatever the order of their keys and sets."""
        return to_json(_sorted(self._to_python(values)))

    def _encode_carefully(self, values: dict[str, Any], max_size: int) -> str:
        values = {name: self._widened(name, value) for name, value in values.items()}
        try:
            return self._encode_checked(values, max_size, Survey(max_size))
        except Unfit as together:
            for name, value in values.items():
                survey = Survey(max_size)
                try:
                    self._encode_checked({name: value}, max_size, survey)
                except Unfit as alone:
                    raise Unstorable(name, str(alone), survey.kinds) from None
            raise Unstorable(", ".join(values), str(together)) from None

    def _widened(self, name: str, value: Any) -> Any:
        annotation = self.annotations[name]
        if annotation in _TEXT and isinstance(value, str):
            return str.__str__(value)
        return int(value) if annotation in _WHOLE and isinstance(value, int) else value

    def _encode_checked(self, values: dict[str, Any], max_size: int, survey: Survey) -> str:
        for value in values.values():
            survey.measure(value)
        try:
            # Only a tag masks a secret that its model's own serializer reveals.
            return self._round_trip(values, max_size, tagged=survey.has_secret)
        except Unfit as first:
            try:
                return self._round_trip(values, max_size, tagged=not survey.has_secret)
            except Unfit:
                raise first from None

    def _round_trip(self, values: dict[str, Any], max_size: int, *, tagged: bool) -> str:
        notes: dict[str, Any] = {"tagged": True} if tagged else {}
        comparison = Comparison()
        try:
            if tagged:
                body = to_json(tag(self._to_python(values)))
            else:
                body = self._serializer.to_json(
                    values, by_alias=False, round_trip=True, warnings=False
                )
            text = _with_notes(_within(max_size, body), notes)
            copies = self.decode(text)
            for name, value in values.items():
                if not comparison.same(value, copies[name]):
                    raise Unfit(_describe_change(value, copies[name]))
        except (PayloadTooLarge, Unfit):
            raise
        except ValidationError as error:
            raise Unfit(explain(error, skip=1)) from None
        except Exception:
            # The error's own text can quote the value, which must stay out of logs.
            raise Unfit("it has no JSON form") from None
        if comparison.unset_fields_differ:
            # `exclude_unset=True` in the job must leave out what it left out in the caller.
            notes["unset"] = [
                list(type(model).__pydantic_fields__.keys() - model.__pydantic_fields_set__)
                for model in models_in(values)
            ]
            return _with_notes(body, notes)
        return text

    def _to_python(self, values: dict[str, Any]) -> Any:
        return self._serializer.to_python(values, by_alias=False, round_trip=True, warnings=False)


def shown(text: str) -> dict[str, Any]:
    """Stored values as plain JSON with secrets masked, which needs no knowledge of their types."""
    stored = from_json(text)
    values, notes = stored if isinstance(stored, list) else (stored, {})
    readable: dict[str, Any] = untag(values, for_display=True) if notes.get("tagged") else values
    return readable


def explain(error: ValidationError, skip: int = 0) -> str:
    """What is wrong and where, without the values themselves."""
    problems = [
        ": ".join(filter(None, [".".join(map(str, problem["loc"][skip:])), problem["msg"]]))
        for problem in error.errors(include_input=False, include_url=False)[:5]
    ]
    return "; ".join(problems)


def _within(max_size: int, body: bytes) -> bytes:
    if len(body) > max_size:
        raise too_large(max_size)
    return body


def _with_notes(body: bytes, notes: Mapping[str, Any]) -> str:
    return (b"[%b,%b]" % (body, to_json(notes)) if notes else body).decode()


def _describe_change(value: object, copy: object) -> str:
    if type(value) is type(copy):
        return "something in it would come back with another type or value"
    return f"it would come back as {type(copy).__name__}"


def _sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, set | frozenset):
        return sorted(map(_sorted, value), key=to_json)
    if isinstance(value, list | tuple):
        return [_sorted(part) for part in value]
    return int(value) if isinstance(value, float) and value.is_integer() else tag(value)
