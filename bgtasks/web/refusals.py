"""The parameters of a FastAPI route that cannot, or must not, outlive its request."""

import inspect
from collections.abc import Mapping
from typing import Any, get_args

from pydantic import PydanticSchemaGenerationError, TypeAdapter
from starlette.requests import HTTPConnection

from bgtasks.tasks.advice import advice
from bgtasks.tasks.annotations import return_type
from bgtasks.tasks.definition import Definition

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


def refuse_parameters(task: Definition, route: Any) -> None:
    """Raise `TypeError` for what the annotations and dependencies show, before any request."""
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


def _why_not(annotation: Any) -> str | None:
    if parts := get_args(annotation):
        return next(filter(None, map(_why_not, parts)), None)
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
