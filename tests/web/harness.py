"""Plays the server's part for an ASGI app, on the test's own loop."""

import asyncio
from contextlib import asynccontextmanager

import httpx


class Lifespan:
    def __init__(self, app):
        self._inbox, self.sent = asyncio.Queue(), asyncio.Queue()
        scope = {"type": "lifespan", "state": {}}
        self.task = asyncio.create_task(app(scope, self._inbox.get, self.sent.put))

    async def ask(self, event):
        await self._inbox.put({"type": f"lifespan.{event}"})
        return await self.sent.get()


@asynccontextmanager
async def serving(app, **transport):
    """Run the app's lifespan around a client of it."""
    lifespan = Lifespan(app)
    if (await lifespan.ask("startup"))["type"] != "lifespan.startup.complete":
        await lifespan.task
    try:
        async with client_of(app, **transport) as client:
            yield client
    finally:
        await lifespan.ask("shutdown")
        await lifespan.task


def client_of(app, **transport):
    transport = httpx.ASGITransport(app, **{"raise_app_exceptions": False, **transport})
    return httpx.AsyncClient(transport=transport, base_url="http://test")


class Visit:
    """One POST whose messages a test can watch, interrupt or refuse."""

    def __init__(self, app, path="/", *, spec="2.3", on_send=None):
        self.messages = []
        self.began, self.answered, self.gone = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._on_send = on_send
        self._body = [{"type": "http.request"}]
        scope = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": spec},
            "method": "POST",
            "path": path,
            "query_string": b"",
            "headers": [],
        }
        self.task = asyncio.create_task(app(scope, self._receive, self._send))

    async def _receive(self):
        if self._body:
            return self._body.pop()
        await self.gone.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message):
        if self._on_send:
            await self._on_send(message)
        self.messages.append(message)
        self.began.set()
        if message["type"] == "http.response.body" and not message.get("more_body"):
            self.answered.set()


async def states(supervisor):
    """Each job's state, oldest first, once all that can run has run."""
    await supervisor.wait_idle()
    return [job.state for job in reversed(await supervisor.jobs())]


async def outcome(client, supervisor, accepted):
    """What a background route's status URL says in the end."""
    assert accepted.status_code == 202, accepted.text
    await supervisor.wait_idle()
    return (await client.get(accepted.headers["location"])).json()
