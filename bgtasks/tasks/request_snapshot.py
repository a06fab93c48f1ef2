"""What a background route keeps of its request, and the `Request` that its job gets back."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any
from uuid import UUID

from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import Message

from bgtasks.errors import PayloadTooLarge

_PATH_TYPES: Mapping[str, Callable[[str], object]] = {
    "UUID": UUID,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
}


@dataclass(frozen=True)
class RequestSnapshot:
    method: str
    scheme: str
    host: str
    root_path: str
    path: str
    query: str
    path_params: dict[str, Any]
    """Plain values, or `[type name, text]` for those that a convertor made."""
    headers: list[tuple[str, str]]
    named_headers: list[tuple[str, SecretStr]]
    """Those kept by name, which are often signatures or keys."""
    dropped_headers: list[str]
    body: bytes | None
    """`None` if the framework had already parsed it as a form."""

    @classmethod
    async def take(
        cls, request: Request, keep: Collection[str], max_size: int
    ) -> "RequestSnapshot":
        headers, named, dropped = [], [], []
        for name, value in request.headers.items():
            if name.startswith(("content-", "accept")):
                headers.append((name, value))
            elif name in keep:
                named.append((name, SecretStr(value)))
            else:
                dropped.append(name)
        return cls(
            request.method,
            request.url.scheme,
            request.url.netloc,
            request.scope.get("root_path", ""),
            request.scope["path"],
            request.scope["query_string"].decode("latin-1"),
            {
                name: [type(value).__name__, str(value)]
                if type(value).__name__ in _PATH_TYPES
                else value
                for name, value in request.path_params.items()
            },
            headers,
            named,
            dropped,
            await _read_body(request, max_size),
        )

    def rebuild(self, app: Any, state: Mapping[str, Any]) -> Request:
        async def receive() -> Message:
            if self.body is None:
                raise RuntimeError(
                    "This request's body was parsed as a form before the job was stored. Take "
                    "its fields as parameters of the route."
                )
            return {"type": "http.request", "body": self.body, "more_body": False}

        revealed = [("host", self.host), *self.headers]
        revealed += [(name, value.get_secret_value()) for name, value in self.named_headers]
        scope = {
            "type": "http",
            "app": app,
            "state": dict(state),
            "method": self.method,
            "scheme": self.scheme,
            "root_path": self.root_path,
            "path": self.path,
            "query_string": self.query.encode("latin-1"),
            "path_params": {
                name: _PATH_TYPES[value[0]](value[1]) if isinstance(value, list) else value
                for name, value in self.path_params.items()
            },
            "headers": [
                (name.encode("latin-1"), text.encode("latin-1")) for name, text in revealed
            ],
        }
        return _RebuiltRequest(scope, receive, set(self.dropped_headers) - {"host"})


async def _read_body(request: Request, max_size: int) -> bytes | None:
    too_large = PayloadTooLarge(f"The request's body is past max_payload of {max_size:,} bytes.")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > max_size:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > max_size:
                raise too_large
    except RuntimeError:  # Starlette's word for a body that has been streamed already.
        return None
    return bytes(body)


class _KeptHeaders(Headers):
    """Refuses to pass off a header that was not kept as one that was not sent."""

    dropped: Collection[str] = ()

    def _check(self, name: str) -> None:
        if name.lower() in self.dropped:
            raise RuntimeError(
                f"The header {name!r} was sent but not stored with the job. Keep it with "
                f"@background(headers=[{name.lower()!r}])."
            )

    def __getitem__(self, key: str) -> str:
        self._check(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self._check(key)
        return super().__contains__(key)

    def getlist(self, key: str) -> list[str]:
        self._check(key)
        return super().getlist(key)


class _RebuiltRequest(Request):
    def __init__(self, scope: dict[str, Any], receive: Any, dropped: Collection[str]) -> None:
        super().__init__(scope, receive)
        self._kept_headers = _KeptHeaders(scope=scope)
        self._kept_headers.dropped = dropped

    @property
    def headers(self) -> Headers:
        return self._kept_headers
