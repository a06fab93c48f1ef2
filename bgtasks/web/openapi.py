"""Makes a FastAPI app's schema say that its background routes answer 202."""

from typing import Any

from pydantic import BaseModel

from bgtasks.records import State


class Accepted(BaseModel):
    """The job is stored, and will run after this response."""

    id: str
    state: str = State.QUEUED.value
    status_url: str


def describe_routes(app: Any, routes: list[Any]) -> None:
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
