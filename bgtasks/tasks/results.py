"""Return values, of jobs and of steps. One that cannot be stored leaves the reason in its place."""

from typing import Any

from pydantic_core import from_json, to_json

from bgtasks.errors import PayloadTooLarge
from bgtasks.tasks.codec import Codec, Unstorable, shown

_UNSTORABLE = '{"unstorable":'


class ResultCodec:
    def __init__(self, annotation: Any) -> None:
        self._codec = Codec({"return": annotation})

    def encode(self, value: object, max_size: int) -> str:
        try:
            return self._codec.encode({"return": value}, max_size)
        except Unstorable as error:
            return unstorable(
                f"this {type(value).__name__} could not be stored: {error.reason}. Return plain "
                "JSON, or a type that the function's return annotation names."
            )
        except PayloadTooLarge as error:
            return unstorable(f"it could not be stored. {error}")

    def decode(self, text: str | None) -> Any:
        return None if text is None else self._codec.decode(_checked(text))["return"]


def unstorable(reason: str) -> str:
    return to_json({"unstorable": reason}).decode()


def shown_result(text: str | None) -> Any:
    return None if text is None else shown(text).get("return")


def untyped_result(text: str | None) -> Any:
    """The result in JSON form, for a reader that does not know its type."""
    return shown_result(text and _checked(text))


def _checked(text: str) -> str:
    if text.startswith(_UNSTORABLE):
        raise TypeError(f"The work succeeded, but has no result: {from_json(text)['unstorable']}")
    return text
