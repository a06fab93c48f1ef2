"""The options of a task and of a call, checked as they are given."""

from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, tzinfo
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol, TypedDict
from uuid import UUID

from bgtasks.errors import did_you_mean
from bgtasks.tasks import units
from bgtasks.tasks.units import Duration

Missed = Literal["once", "skip", "all"]


class HasId(Protocol):
    @property
    def id(self) -> str: ...


class _SharedOptions(TypedDict, total=False):
    queue: str
    priority: int
    attempts: int
    timeout: Duration | None
    detached: bool
    delay: Duration | None
    unique: str | int | UUID | bool | None
    unique_for: Duration | None
    debounce: Duration | None


class TaskOptions(_SharedOptions, total=False):
    """The keywords of `@background(...)`."""

    name: str
    aliases: Iterable[str]
    backoff: Duration | Callable[[int], Duration]
    replay: bool
    on_dead: Callable[..., object] | None
    keep_for: Duration | None
    keep_count: int | None
    concurrency: int | None
    rate: str | None
    per: str | None
    executor: Literal["process"] | None
    cron: str | None
    every: Duration | None
    timezone: str | tzinfo
    missed: Missed
    headers: Iterable[str]


class CallOptions(_SharedOptions, total=False):
    """The keywords of `task.using(...)`."""

    at: datetime | None
    tag: str | None
    after: HasId | str | Iterable[HasId | str] | None


class Options(NamedTuple):
    """A tuple, because `.using()` copies one for every call."""

    name: str | None = None
    aliases: tuple[str, ...] = ()
    queue: str = "default"
    priority: int = 0
    attempts: int = 3
    backoff: float | Callable[[int], Duration] = 1.0
    timeout: float | None = None
    replay: bool = True
    on_dead: Callable[..., object] | None = None
    keep_for: float | None = None
    keep_count: int | None = None
    detached: bool = False
    delay: float | None = None
    at: float | None = None
    tag: str | None = None
    unique: str | bool | None = None
    unique_for: float | None = None
    debounce: float | None = None
    concurrency: int | None = None
    rate: tuple[int, float] | None = None
    per: str | None = None
    after: tuple[str, ...] | None = None
    executor: str | None = None
    cron: str | None = None
    every: Duration | None = None
    timezone: str | tzinfo = "UTC"
    missed: str = "once"
    headers: tuple[str, ...] = ()

    @classmethod
    def declared(cls, given: Mapping[str, object]) -> "Options":
        options = cls()._with(given, TaskOptions, "@background(...)")
        if options.per and not (options.concurrency or options.rate):
            raise ValueError("per= splits a limit by an argument: add concurrency= or rate=.")
        if given.keys() & {"timezone", "missed"} and options.cron is options.every is None:
            raise ValueError("timezone= and missed= belong to a schedule: add cron= or every=.")
        return options

    def using(self, given: Mapping[str, object]) -> "Options":
        if given.get("at") is not None and given.get("delay") is not None:
            raise ValueError("Give either delay= or at=, not both.")
        later = given.get("delay") is not None and self.at is not None
        return (self._replace(at=None) if later else self)._with(given, CallOptions, ".using(...)")

    def _with(self, given: Mapping[str, object], allowed: type, where: str) -> "Options":
        changes: dict[str, Any] = {}
        for name, value in given.items():
            if name not in allowed.__annotations__:
                raise TypeError(_unknown_option(name, allowed.__annotations__, where))
            unset = value is None and getattr(_DEFAULTS, name) is None
            changes[name] = value if unset or name not in _CHECKS else _CHECKS[name](name, value)
        options = self._replace(**changes)
        if options.debounce and (options.unique_for or options.after):
            raise ValueError("debounce= replaces a waiting job, so drop unique_for= and after=.")
        return options


def _unknown_option(name: str, allowed: Iterable[str], where: str) -> str:
    meant = _OTHER_LIBRARIES.get(name, name)
    if meant in allowed:
        fix = f" Did you mean {meant!r}?"
    elif meant in TaskOptions.__annotations__:
        fix = f" That is fixed for the task: write @background({meant}=...)."
    elif meant in CallOptions.__annotations__:
        fix = f" That belongs to one call: write task.using({meant}=...)."
    elif meant == "keep_dead_count":
        fix = " That is one for all tasks: write Supervisor(keep_dead_count=...)."
    else:
        fix = did_you_mean(name, allowed)
    return f"{where} has no option {name!r}.{fix or ' It takes ' + ', '.join(allowed) + '.'}"


def _labels(name: str, value: Any) -> tuple[str, ...]:
    """One or several names, or things that have an id."""
    values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return tuple(dict.fromkeys(units.label(name, getattr(one, "id", one)) for one in values))


def _lower_labels(name: str, value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(one.lower() for one in _labels(name, value)))


def _executor(name: str, value: object) -> str:
    try:
        return units.choice(name, value, ("process",))
    except ValueError as error:
        raise ValueError(
            f"{error} Without it, a `def` task runs in a thread and an `async def` one on the loop."
        ) from None


def _unique(name: str, value: object) -> str | bool:
    if isinstance(value, bool):
        return value
    if not isinstance(value, str | int | UUID) or value == "":
        raise TypeError(f"{name} must be a key, or True for the arguments, not {value!r}.")
    # A key is only ever hashed, so any text will do that can be encoded.
    return (
        (value if isinstance(value, str) else str(value)).encode(errors="backslashreplace").decode()
    )


_DEFAULTS = Options()
_OTHER_LIBRARIES = {
    "retries": "attempts",
    "max_retries": "attempts",
    "max_tries": "attempts",
    "countdown": "delay",
    "eta": "at",
    "rate_limit": "rate",
    "retry_backoff": "backoff",
    "time_limit": "timeout",
    "job_id": "unique",
    "schedule": "cron",
    "interval": "every",
    "tz": "timezone",
}
_CHECKS: Mapping[str, Callable[[str, Any], object]] = {
    "name": units.label,
    "aliases": _labels,
    "queue": units.label,
    "priority": partial(units.whole, least=1 - 2**31),
    "attempts": units.whole,
    "backoff": lambda name, value: value if callable(value) else units.seconds(name, value),
    "timeout": units.positive_seconds,
    "replay": units.flag,
    "keep_for": units.seconds,
    "keep_count": partial(units.whole, least=0),
    "detached": units.flag,
    "delay": units.seconds,
    "at": units.moment,
    "tag": units.label,
    "unique": _unique,
    "unique_for": units.positive_seconds,
    "debounce": units.positive_seconds,
    "concurrency": units.whole,
    "rate": units.rate,
    "per": units.label,
    "after": _lower_labels,
    "executor": _executor,
    "headers": _lower_labels,
}
