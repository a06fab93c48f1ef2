"""Finds an app's background routes, to check them, describe them and filter their results."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, get_args

from pydantic import BaseModel, PydanticSchemaGenerationError, TypeAdapter
from pydantic_core import from_json, to_jsonable_python
from starlette.requests import HTTPConnection
from starlette.responses import Response

from bgtasks.records import State
from bgtasks.tasks.annotations import return_type
from bgtasks.tasks.definition import Definition, definition_of, registry
from bgtasks.tasks.parameters import advice

_PLAIN_ROUTE = "*"
_CREDENTIAL = (
    "A credential must not be stored. Check it in dependencies=[...] on the route, or in a "
    "dependency that gives the job only the user's id."
)
_REFUSED = {
    "Response": "The client gets its 202 before the job runs. Set headers in a dependency.",
    "BackgroundTasks": "The handler is a job already. Call other tasks from it directly.",
    "HTTPAuthorizationCredentials": _CREDENTIAL,
    "HTTPBasicCredentials": _CREDENTIAL,
    "OAuth2PasswordRequestForm": _CREDENTIAL,
}


class Accepted(BaseModel):
    """The job is stored, and will run after this response."""

    id: str
    state: str = State.QUEUED.value
    status_url: str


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
        _describe_in_openapi(app, accepting)


def _routes(app: Any) -> Iterator[Any]:
    routes = getattr(app, "routes", ())
    # Newer FastAPI keeps an included router as one entry, and has this to look inside.
    flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)
    flattened: Iterator[Any] = flatten(routes if isinstance(routes, list) else ())
    return flattened


def prepare(task: Definition, route: Any) -> str:
    """Check a route and teach the task its result filter, once. Returns that filter's name."""
    name = _PLAIN_ROUTE if route is None else f"{','.join(sorted(route.methods))} {route.path}"
    if task.routes_seen.get(name, task) is not route:
        if route is None:
            task.parameters.expect_request()
        else:
            _check_parameters(task, route)
        task.result_filters[name] = _result_filter(task, route)
        task.routes_seen[name] = route
    return name


def _check_parameters(task: Definition, route: Any) -> None:
    from fastapi.security.base import SecurityBase

    providers = {dependency.name: dependency.call for dependency in route.dependant.dependencies}
    for name, annotation in task.parameters.annotations.items():
        if name == task.parameters.request_name:
            continue
        provider = providers.get(name)
        if annotation is Any and provider:
            annotation = return_type(provider)
        fix = _CREDENTIAL if isinstance(provider, SecurityBase) else _why_not(annotation)
        if fix:
            raise TypeError(
                f"The background route {task.name} cannot take the parameter {name!r}, which "
                f"would have to outlive the request. {fix}"
            )


def _why_not(annotation: Any) -> str | None:
    if parts := get_args(annotation):
        return next(
            filter(
                None, (_why_not(part) for part in parts if inspect.isclass(part) or get_args(part))
            ),
            None,
        )
    if not inspect.isclass(annotation):
        return None
    names = {
        base.__name__
        for base in annotation.__mro__
        if base.__module__.startswith(("starlette.", "fastapi."))
    }
    if refused := names & _REFUSED.keys():
        return _REFUSED[refused.pop()]
    try:
        TypeAdapter(annotation)
    except PydanticSchemaGenerationError:
        return advice(annotation)
    return advice(annotation) if "UploadFile" in names else None


def refuse_credentials(
    task: Definition, route: Any, connection: HTTPConnection, arguments: Mapping[str, Any]
) -> None:
    """Catch a dependency that hands on the request's token, which no annotation shows."""
    for dependency in route.dependant.dependencies:
        value = arguments.get(dependency.name)
        # A short one could be a user's name that a toy scheme uses as its token.
        could_be_token = type(value) is str and len(value) >= 16
        if could_be_token and value == connection.headers.get("authorization", "").split(" ")[-1]:
            raise TypeError(
                f"The parameter {dependency.name!r} of {task.name} is the request's token. "
                f"{_CREDENTIAL}"
            )


def _result_filter(task: Definition, route: Any) -> Callable[[Any], Any]:
    @cache
    def adapter() -> TypeAdapter[Any] | None:
        model = route and route.response_model
        if model is Accepted:  # It came from our signature, in place of the function's own.
            model = return_type(task.function)
        is_response = inspect.isclass(model) and issubclass(model, Response)
        return None if model in (None, Any) or is_response else TypeAdapter(model)

    def filtered(value: Any) -> Any:
        if isinstance(value, Response):
            is_json = (value.media_type or "").endswith("json")
            return (
                from_json(bytes(value.body)) if is_json else bytes(value.body).decode(value.charset)
            )
        if (model := adapter()) is None:
            return to_jsonable_python(value, inf_nan_mode="null")
        options = (
            "include",
            "exclude",
            "by_alias",
            "exclude_unset",
            "exclude_defaults",
            "exclude_none",
        )
        return from_json(
            model.dump_json(
                model.validate_python(value, from_attributes=True),
                **{option: getattr(route, f"response_model_{option}") for option in options},
            )
        )

    return filtered


def _describe_in_openapi(app: Any, routes: list[Any]) -> None:
    """FastAPI fixes a route's status before we see it, so the finished schema is amended."""
    if not hasattr(app, "openapi"):
        return
    generate = getattr(app.openapi, "without_bgtasks", app.openapi)
    accepted = {
        "description": Accepted.__doc__,
        "headers": {"Location": {"description": "The status URL.", "schema": {"type": "string"}}},
        "content": {"application/json": {"schema": Accepted.model_json_schema()}},
    }

    def openapi() -> dict[str, Any]:
        schema: dict[str, Any] = generate()
        for route in routes:
            operations = schema.get("paths", {}).get(route.path_format, {})
            for method in operations.keys() & map(str.lower, route.methods):
                responses = operations[method].get("responses", {})
                failures = {code: one for code, one in responses.items() if code[0] != "2"}
                operations[method]["responses"] = {"202": accepted, **failures}
        return schema

    openapi.without_bgtasks = generate  # type: ignore[attr-defined]
    app.openapi = openapi
