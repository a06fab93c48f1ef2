"""The exceptions that bgtasks raises, and the two that a job raises to steer itself."""

from collections.abc import Iterable
from datetime import timedelta
from difflib import get_close_matches

from bgtasks.records import JobInfo


class Retry(Exception):
    """Raise inside a job to run it again later without using an attempt."""

    def __init__(self, after: float | timedelta = 1) -> None:
        super().__init__(after)
        self.after = after


class Abort(Exception):
    """Raise inside a job to make it dead now, whatever attempts it has left."""


class JobFailed(Exception):
    """The job that `result()` waited for is dead or was cancelled."""

    def __init__(self, info: JobInfo) -> None:
        super().__init__(info)
        self.info = info

    def __str__(self) -> str:
        info = self.info
        cause = f": {info.error}" if info.error else ""
        return f"Job {info.id} of {info.task} is {info.state}{cause}"


class NotFound(LookupError):
    """No job, task or schedule has this id or name."""


class Conflict(RuntimeError):
    """The job is in a state that does not allow this, or its unique key is taken."""


class PayloadTooLarge(ValueError):
    """A value is past the supervisor's `max_payload`."""


class StoreError(RuntimeError):
    """The store cannot be used as it is configured."""


class StoreUnavailable(StoreError):
    """The store cannot do this now: it is unreachable, locked or full. A later try may work."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, with a leading space; empty if none is near."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = get_close_matches(word.strip().lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
