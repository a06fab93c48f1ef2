"""The middleware around an empty app, a client of it, and jobs to look at."""

import httpx
from starlette.applications import Starlette

from bgtasks import Abort, BackgroundMiddleware, background

TOKEN = "correct horse"
MARKUP = '<img src=x onerror="document.title=1"></pre><script>document.title=1</script>'


def site(supervisor, admin_token=TOKEN, **options):
    return BackgroundMiddleware(
        Starlette(), supervisor=supervisor, admin_token=admin_token, **options
    )


def client_of(app, token=TOKEN, base_url="http://app.test/bgtasks", root_path=""):
    return httpx.AsyncClient(
        transport=httpx.ASGITransport(app, root_path=root_path),
        base_url=base_url,
        headers={"Authorization": f"Bearer {token}"} if token else {},
    )


def fails_once(**options):
    """A task, `shop.charge`, whose job dies the first time that it meets an order."""
    seen = set()

    @background(name="shop.charge", **options)
    async def charge(order: str) -> str:
        if order not in seen:
            seen.add(order)
            raise Abort(f"Declined: {order}")
        return "paid"

    return charge
