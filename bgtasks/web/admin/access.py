"""Who may come in: the token's bearer, a browser that logged in, or whoever `authorize` admits."""

import hashlib
import hmac
import inspect
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

COOKIE = "bgtasks_login"
LOGIN_LASTS = 12 * 3600


class Access:
    def __init__(
        self, token: str, authorize: Callable[[Request], bool | Awaitable[bool]] | None
    ) -> None:
        self.has_token = bool(token)
        self._token = token.encode()
        self._authorize = authorize

    async def admits(self, request: Request, now: float) -> bool:
        scheme, _, credential = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self.is_token(credential.encode("latin-1")):
            return True
        # Whatever else a request shows, a browser may have added on another site's behalf.
        refuse_cross_site(request)
        return self._is_login(request.cookies.get(COOKIE, ""), now) or await self._asks(request)

    def is_token(self, offered: bytes) -> bool:
        return self.has_token and _same(offered.strip(), self._token)

    def new_login(self, now: float) -> str:
        """A cookie that every process can check, and that a change of token revokes."""
        return self._signed(int(now) + LOGIN_LASTS)

    def _signed(self, expiry: int) -> str:
        return f"{expiry}.{hmac.new(self._token, b'login %d' % expiry, 'sha256').hexdigest()}"

    def _is_login(self, cookie: str, now: float) -> bool:
        expiry = cookie[:20].partition(".")[0]
        return (
            self.has_token
            and expiry.isdecimal()
            and int(expiry) > now
            and _same(cookie.encode(), self._signed(int(expiry)).encode())
        )

    async def _asks(self, request: Request) -> bool:
        if self._authorize is None:
            return False
        # A plain function may query a database. An async one only makes its coroutine there.
        answer: object = await run_in_threadpool(self._authorize, request)
        if inspect.isawaitable(answer):
            answer = await answer
        if answer and answer is not True:
            # A refusal such as Response(403) is truthy too.
            raise TypeError(f"authorize must return True or False, not {type(answer).__name__}.")
        return answer is True


def refuse_cross_site(request: Request) -> None:
    """Another site may link to a page, but neither change anything nor read by script.

    Browsers say where such a request comes from, in headers that no page can set.
    """
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    if request.method in ("GET", "HEAD") and origin is None:
        return
    if site is not None:
        is_own = site in ("same-origin", "none")
    else:  # Plain HTTP, an old browser, or no browser at all.
        is_own = origin is None or _host_of(origin) == request.headers.get("host", "").lower()
    if not is_own:
        raise HTTPException(
            403,
            "This request comes from another site. Use the dashboard itself, or a bearer token. "
            "A proxy in between must pass on the Host header.",
        )


def _host_of(origin: str) -> str | None:
    try:
        return urlsplit(origin).netloc.lower() or None
    except ValueError:
        return None


def _same(one: bytes, other: bytes) -> bool:
    """In constant time. Hashing first hides the length too."""
    return hmac.compare_digest(hashlib.sha256(one).digest(), hashlib.sha256(other).digest())
