"""From `--app main:app` to the app and its supervisor."""

import importlib
import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import FunctionType

from starlette.applications import Starlette
from starlette.types import ASGIApp

from bgtasks.cli.output import CommandError, describe
from bgtasks.errors import did_you_mean
from bgtasks.stores import store_for
from bgtasks.supervisor import Supervisor
from bgtasks.tasks.definition import definition_of
from bgtasks.web.middleware import BackgroundMiddleware


@dataclass(frozen=True, slots=True)
class Target:
    supervisor: Supervisor
    app: ASGIApp | None = None
    """What a server would be given."""
    inner: ASGIApp | None = None
    """What the middleware wraps."""


def load(reference: str, url: str | None) -> Target:
    """Import `module:name`. A URL takes the place of the store that the app names."""
    found = _import(reference)
    if isinstance(found, Supervisor):
        target = Target(found)
    elif callable(found) and (middleware := _middleware_in(found)):
        target = Target(middleware.supervisor, found, middleware.app)
    else:
        raise CommandError(
            f"{reference} is a {type(found).__name__} with no BackgroundMiddleware in it. Add "
            "the middleware, or name the app's Supervisor, as in --app main:supervisor."
        )
    if url is not None:
        target.supervisor.engine.store = store_for(url)
    return target


def _import(reference: str) -> object:
    if "://" in reference:
        raise CommandError("--app takes an app, such as main:app. Give a store's URL to --url.")
    place, _, name = (part.strip() for part in reference.partition(":"))
    module = ".".join(Path(place.removesuffix(".py")).parts)
    name = name.removesuffix("()") or "app"
    if not module or not all(part.replace("-", "_").isidentifier() for part in module.split(".")):
        raise CommandError(
            f"--app takes a module and a name in it, such as main:app, not {reference!r}. Run "
            "this from the folder that your server starts in."
        )
    if str(Path.cwd()) not in sys.path:
        sys.path.insert(0, str(Path.cwd()))
    try:
        found: object = importlib.import_module(module)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise CommandError(
                f"There is no module {module!r} in {Path.cwd()}. Write --app as module:name, "
                "and run this from the folder that your server starts in."
            ) from None
        raise CommandError(f"Importing {module} failed. {describe(error)}") from None
    for part in name.split("."):
        if not hasattr(found, part):
            raise CommandError(f"{module} has no {name!r}.{did_you_mean(part, dir(found))}")
        found = getattr(found, part)
    if inspect.isfunction(found) and _is_factory(found):
        try:
            return found()
        except Exception as error:
            raise CommandError(f"Calling {name}() failed. {describe(error)}") from None
    return found


def _is_factory(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    return not (definition_of(function) or inspect.iscoroutinefunction(function))


def _middleware_in(app: object) -> BackgroundMiddleware | None:
    """The outermost one. A middleware may keep the app that it wraps under any name."""
    layers, seen = deque([app]), {id(app): app}
    while layers:
        layer = layers.popleft()
        if isinstance(layer, BackgroundMiddleware):
            return layer
        if isinstance(layer, Starlette) and layer.middleware_stack is None:
            # Starlette would make its middleware at the first call, and keeps what we make.
            layer.middleware_stack = layer.build_middleware_stack()
        usual = [getattr(layer, name, None) for name in ("app", "asgi_app")]
        for inner in [*usual, *filter(_could_be_an_app, _held_by(layer))]:
            if inner is not None and id(inner) not in seen:
                seen[id(inner)] = inner
                layers.append(inner)
    return None


def _could_be_an_app(value: object) -> bool:
    """Judged by its type alone, because touching a lazy proxy such as `current_app` can raise."""
    kind = type(value)
    if kind is FunctionType:
        return inspect.iscoroutinefunction(value)
    call = inspect.getattr_static(kind, "__call__", None)
    return issubclass(kind, Starlette) or inspect.iscoroutinefunction(call)


def _held_by(layer: object) -> Iterator[object]:
    held = list(getattr(layer, "__dict__", {}).values())
    held += [getattr(layer, name, None) for name in getattr(type(layer), "__slots__", ())]
    if inspect.isfunction(layer):
        variables = inspect.getclosurevars(layer)
        held += [*variables.nonlocals.values(), *variables.globals.values()]
    for value in held:
        if type(value) is dict:
            yield from value.values()
        elif type(value) in (list, tuple):
            yield from value
        else:
            yield value
