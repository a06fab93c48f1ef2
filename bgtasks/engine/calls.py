"""Turns a call of a task into a job for the store."""

import hashlib
import itertools
import os
import secrets
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from bgtasks.stores.rows import NewJob, Rules
from bgtasks.tasks.codec import Codec, Unstorable
from bgtasks.tasks.definition import Definition
from bgtasks.tasks.options import Options

if TYPE_CHECKING:
    from bgtasks.engine.engine import Engine

_CONTEXT = Codec({"value": Any})
_UNSET = object()


def _restart_serials() -> None:
    global _serials
    _serials = itertools.count(secrets.randbits(43))


_serials: "itertools.count[int]"
_restart_serials()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_serials)


def new_id(now: float) -> str:
    """Microseconds, then a serial that starts at random: ids sort by age and need no store."""
    return (int(now * 1e6) << 44 | next(_serials)).to_bytes(12).hex()


def new_job(
    engine: "Engine",
    task: Definition,
    options: Options,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    envelope: dict[str, Any] | None = None,
    *,
    token: str | None = None,
    max_size: int | None = None,
) -> NewJob:
    """The envelope holds what an attempt needs besides the arguments."""
    values, payload = task.parameters.encode(args, kwargs, max_size or engine.settings.max_payload)
    now = run_at = engine.clock.now()
    rules = None
    if options is not task.options or task.has_call_options:
        run_at = now + (options.delay or 0) if options.at is None else options.at
        if options.debounce:
            run_at = max(run_at, now + options.debounce)
        rules = _rules(task, options, values, now)
        for name in ("attempts", "timeout"):
            if getattr(options, name) != getattr(task.options, name):
                envelope = {**(envelope or {}), name: getattr(options, name)}
    if engine.settings.context:
        envelope = {**(envelope or {}), "context": _carried_context(engine)}
    if engine.tracing and (trace := engine.tracing.carrier()):
        envelope = {**(envelope or {}), "trace": trace}
    return NewJob(
        new_id(now),
        task.name,
        options.queue,
        options.priority,
        payload,
        to_json(envelope).decode() if envelope else None,
        now,
        run_at,
        options.tag,
        token,
        limit_key(task, values),
        rules,
    )


def digest(data: bytes, size: int = 16) -> str:
    """Keys are stored as hashes, so that their length is fixed and no secret shows in them."""
    return hashlib.blake2b(data, digest_size=size).hexdigest()


def limit_key(task: Definition, values: Mapping[str, Any]) -> str:
    """Short, for the indexes' sake: two keys that collided would only share a limit."""
    per = task.options.per
    return digest(task.parameters.fingerprint(values, per), size=8) if per else ""


def _rules(
    task: Definition, options: Options, values: Mapping[str, Any], now: float
) -> Rules | None:
    unique = bool(options.unique_for) if options.unique is None else options.unique
    if options.debounce and options.unique is None:
        raise ValueError(
            f"debounce= on {task.name} needs to know which calls replace each other: add "
            "unique=True for equal arguments, or unique='a key'."
        )
    if not unique:
        return Rules(after=options.after) if options.after else None
    key = task.parameters.fingerprint(values) if unique is True else to_json(unique)
    return Rules(
        digest(to_json(task.name) + key),
        now + options.unique_for if options.unique_for else 0,
        bool(options.debounce),
        options.after or (),
    )


def _carried_context(engine: "Engine") -> dict[str, Any]:
    carried = {}
    for name, variable in engine.settings.context.items():
        if (value := variable.get(_UNSET)) is _UNSET:
            continue
        try:
            plain = _CONTEXT.encode({"value": value}, engine.settings.max_payload)[0] == "{"
        except Unstorable:
            plain = False
        if not plain:
            raise TypeError(
                f"The context variable {name!r} holds a {type(value).__name__}, but only plain "
                "JSON can travel with a job. Keep a string or an id in it."
            )
        carried[name] = value
    return carried
