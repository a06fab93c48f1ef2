"""Finds an app's background routes, and gets each one ready to take requests."""

import inspect
import sys
from collections.abc import Iterator
from typing import Any

from bgtasks.tasks.definition import Definition, definition_of, registry
from bgtasks.web.openapi import describe_routes
from bgtasks.web.refusals import refuse_parameters
from bgtasks.web.result_filter import ResultFilter


def task_behind(endpoint: Any) -> Definition | None:
    """The task that an endpoint is, or wraps."""
    if endpoint is None:
        return None
    return definition_of(inspect.unwrap(endpoint, stop=lambda one: bool(definition_of(one))))


def inspect_routes(app: Any) -> None:
    """Raises `TypeError` for a route that cannot work in the background."""
    while not hasattr(app, "routes") and hasattr(app, "app"):
        app = app.app
    bypassed = {
        id(task.function): task for task in registry.by_name.values() if task.replaces_function
    }
    accepting = []
    for route in _routes(app):
        endpoint = getattr(route, "endpoint", None)
        if endpoint is None and hasattr(route, "app"):
            inspect_routes(route.app)
        elif task := task_behind(endpoint):
            is_fastapi = hasattr(route, "dependant")
            prepare(task, getattr(route, "original_route", route) if is_fastapi else None)
            if is_fastapi:
                accepting.append(route)
        elif task := bypassed.get(id(endpoint)):
            raise TypeError(
                f"@background is above the route decorator of {task.name}, so the route would "
                "run it in the request. Put @background below it, next to the function."
            )
    if accepting:
        describe_routes(app, accepting)


def _routes(app: Any) -> Iterator[Any]:
    routes = getattr(app, "routes", ())
    # Newer FastAPI keeps an included router as one entry, and has this to look inside.
    flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)
    flattened: Iterator[Any] = flatten(routes if isinstance(routes, list) else ())
    return flattened


def prepare(task: Definition, route: Any) -> str:
    """Check a route and teach the task its result filter, once. Returns that filter's name."""
    for name, seen in task.routes_seen.items():
        if seen is route:
            return name
    if route is None:
        task.parameters.expect_request()
    else:
        refuse_parameters(task, route)
    result_filter = ResultFilter(task, route)
    task.result_filters[result_filter.name] = result_filter
    # Replaced, never changed, because a `def` route gets here from any thread.
    task.routes_seen = {**task.routes_seen, result_filter.name: route}
    return result_filter.name
