"""A task's definition, and the registry that finds it again by its stored name."""

import inspect
import sys
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from types import FrameType
from typing import Any

from bgtasks.errors import NotFound, did_you_mean
from bgtasks.stores.rows import Limit
from bgtasks.tasks.annotations import return_type, written_as
from bgtasks.tasks.options import Options
from bgtasks.tasks.parameters import Parameters
from bgtasks.tasks.results import ResultCodec
from bgtasks.tasks.timing import Timing


class Definition:
    def __init__(self, function: Callable[..., Any], options: Options, caller: FrameType) -> None:
        self.function = function
        self.options = options
        self.original = written_as(function)
        self.name = options.name or _default_name(function)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(
                f"{self.name} is a generator, so calling it would do nothing. Return a result, "
                "and report along the way with current_job().progress()."
            )
        self.is_async = inspect.iscoroutinefunction(function)
        self.parameters = Parameters(function, self.name)
        self.on_dead = dead_letter_task(options.on_dead)
        self.has_call_options = any(
            (options.delay, options.unique, options.unique_for, options.debounce)
        )
        self.limit: Limit | None = None
        if options.concurrency or options.rate:
            self.limit = Limit(options.concurrency, *(options.rate or (None, 1.0)))
        self.timing: Timing | None = None
        if options.cron is not None or options.every is not None:
            self.timing = Timing.parse(
                options.cron, options.every, options.timezone, options.missed
            )
        self.result_filters: dict[str, Callable[[Any], Any]] = {}
        """By route, what turns a return value into the JSON that its status URL may show."""
        self.routes_seen: dict[str, object] = {}
        self.replaces_function = not _still_has_its_name(function, caller)
        """Whether `@background` took the function's name, as opposed to `other = background(f)`."""
        namespaces = caller.f_globals, getattr(self.original, "__globals__", {})
        self.sources = list(filter(None, map(_name_or_path, namespaces)))
        """What another process imports or runs to come by this task."""
        self._origin = _origin(self.original, caller)
        self._check()

    @cached_property
    def results(self) -> ResultCodec:
        return ResultCodec(return_type(self.function))

    @cached_property
    def is_plain(self) -> bool:
        """Whether an attempt is no more than awaiting the function."""
        options, parameters = self.options, self.parameters
        return self.is_async and not (options.timeout or options.executor or parameters.injections)

    def repeats(self, other: "Definition") -> bool:
        """Whether this is the other one run again: imported twice, reloaded or retyped."""
        (place, lines, run), (other_place, other_lines, other_run) = self._origin, other._origin
        if self.function is other.function and self.options == other.options:
            return True
        return place == other_place and (
            lines == other_lines or run is None or run is not other_run
        )

    def _check(self) -> None:
        options, parameters = self.options, self.parameters
        names = parameters.signature.parameters
        if options.per and options.per not in names:
            raise ValueError(
                f"per={options.per!r} is not a parameter of {self.name}({', '.join(names)})."
                f"{did_you_mean(options.per, names)}"
            )
        if self.timing and parameters.required:
            raise TypeError(
                f"A schedule calls {self.name} with no arguments, but it needs "
                f"{', '.join(sorted(parameters.required))}. Give defaults, or use "
                "supervisor.schedules.upsert(..., kwargs={...})."
            )
        if options.executor == "process":
            if "<locals>" in getattr(self.original, "__qualname__", "<locals>"):
                raise TypeError(
                    f"A child process must import {self.name}: define it at the top of a module."
                )
            if parameters.injections:
                raise TypeError(
                    f"executor='process' gives {self.name} only its arguments. Drop inject(), "
                    "and open what it needs inside the function."
                )


def definition_of(task: object) -> Definition | None:
    definition = getattr(task, "definition", None)
    return definition if isinstance(definition, Definition) else None


def dead_letter_task(task: object) -> Definition | None:
    if task is None:
        return None
    if not (definition := definition_of(task)):
        raise TypeError("on_dead must be a task: put @background on that function.")
    definition.parameters.expect_job_info()
    return definition


def _default_name(function: Callable[..., Any]) -> str:
    if not hasattr(function, "__qualname__") or function.__name__ == "<lambda>":
        raise TypeError(f"{function!r} has no name to store jobs under. Give it one with name=.")
    module = function.__module__
    if module in ("__main__", "__mp_main__"):
        # `python app.py` and `uvicorn app:app` must agree on the name.
        main = getattr(inspect.unwrap(function), "__globals__", vars(sys.modules[module]))
        if spec := main.get("__spec__"):
            module = spec.name
        elif file := main.get("__file__"):
            module = _module_of_script(Path(file).absolute())
    return f"{module}.{function.__qualname__}"


def _module_of_script(script: Path) -> str:
    """Its name for a server that is started in the current folder."""
    parts = [script.stem]
    for folder in script.parents:
        if not (folder / "__init__.py").exists() or folder.samefile("."):
            break
        parts.insert(0, folder.name)
    return ".".join(parts)


def _name_or_path(namespace: Mapping[str, Any]) -> str | None:
    """A module's importable name, or a script's absolute path."""
    if spec := namespace.get("__spec__"):
        return str(spec.name)
    return str(Path(file).absolute()) if (file := namespace.get("__file__")) else None


def _still_has_its_name(function: Any, caller: FrameType) -> bool:
    name = getattr(function, "__name__", "")
    scopes = caller.f_locals, getattr(function, "__globals__", {})
    return any(scope.get(name) is function for scope in scopes)


def _origin(function: Any, caller: FrameType) -> tuple[object, object, object]:
    """Where a function was written, the lines that made it a task, and that run of its module."""
    namespace = getattr(function, "__globals__", {})
    file = namespace.get("__file__")
    place = (file and Path(file).resolve(), getattr(function, "__qualname__", None))
    line = function.__code__.co_firstlineno if hasattr(function, "__code__") else 0
    return place, (line, caller.f_lineno), file and (namespace.get("__spec__") or namespace)


def is_short_for(typed: str, name: str) -> bool:
    """Whether a task's name ends with these dotted parts, however they are spelt."""

    def dotted(text: str) -> str:
        return "." + text.lower().replace("-", "_").replace(":", ".")

    return dotted(name).endswith(dotted(typed))


class Registry:
    def __init__(self) -> None:
        self.by_name: Mapping[str, Definition] = {}
        """Names and aliases. It is replaced, never changed, so any thread can read it."""

    def add(self, definition: Definition) -> None:
        names = (definition.name, *definition.options.aliases)
        for name in names:
            if (other := self.by_name.get(name)) and not definition.repeats(other):
                raise ValueError(
                    f"Two different tasks are called {name!r}, so a stored job could run the "
                    "wrong one. Rename a function, or give one @background(name=...)."
                )
        replaced = {self.by_name.get(name) for name in names}
        kept = {name: other for name, other in self.by_name.items() if other not in replaced}
        self.by_name = kept | dict.fromkeys(names, definition)

    def find(self, name: str) -> Definition:
        """The task with this name, or the only one whose name ends with it."""
        name = name.strip()
        if definition := self.by_name.get(name):
            return definition
        matches = {one for key, one in self.by_name.items() if is_short_for(name, key)}
        if len(matches) == 1:
            return matches.pop()
        if matches:
            raise NotFound(f"{name!r} could be {' or '.join(sorted(one.name for one in matches))}.")
        short = {key.rpartition(".")[2] for key in self.by_name}
        hint = did_you_mean(name, [*self.by_name, *short])
        raise NotFound(f"There is no task {name!r}.{hint or ' Is its module imported?'}")


registry = Registry()
