"""An error as it is kept and logged: from the user's first frame on, and safe to store."""

import os
import traceback
from pathlib import Path
from types import TracebackType
from typing import NamedTuple

from pydantic_core import to_json

_LONGEST_TEXT = 2000
_LONGEST_TRACE = 20_000
_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


class Fault(NamedTuple):
    error: BaseException
    """The error, or a stand-in if it cannot be printed."""
    text: str
    trace: str

    @classmethod
    def of(cls, error: BaseException) -> "Fault":
        frames = _users_frames(error.__traceback__)
        try:
            return cls._printed(error, frames)
        except BaseException:
            stand_in = RuntimeError(f"{type(error).__name__} was raised, and cannot be printed.")
            return cls._printed(stand_in, frames)

    @classmethod
    def _printed(cls, error: BaseException, frames: TracebackType | None) -> "Fault":
        summary = traceback.TracebackException(type(error), error, frames)
        text = _storable(f"{type(error).__name__}: {summary}".removesuffix(": "), _LONGEST_TEXT)
        trace = _storable("".join(summary.format()), _LONGEST_TRACE)
        # Assigning to __traceback__ would fail on a frozen dataclass.
        return cls(BaseException.with_traceback(error, frames), text, trace)

    def record(self, attempt: int, began: float, ended: float) -> str:
        """What the store keeps of a failed attempt."""
        return to_json([attempt, began, ended, self.text, self.trace]).decode()


def _users_frames(frames: TracebackType | None) -> TracebackType | None:
    while frames and frames.tb_frame.f_code.co_filename.startswith(_PACKAGE):
        frames = frames.tb_next
    return frames


def _storable(text: str, longest: int) -> str:
    if len(text) > longest:
        text = f"{text[: longest // 2]}\n[...]\n{text[-longest // 2 :]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
