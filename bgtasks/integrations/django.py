"""Gives each attempt its own database connections, as Django does for each request.

Django keeps a connection for each thread, and looks after it only when a request begins or ends.
One that a job left open would go stale, and fail whichever job next ran in that thread.
"""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


def is_set_up() -> bool:
    registry = getattr(sys.modules.get("django.apps"), "apps", None)
    return bool(registry and registry.ready)


def close_connections() -> None:
    """Close the calling thread's connections, or hand them back to Django's pool."""
    from django.db import connections

    connections.close_all()


@asynccontextmanager
async def own_orm_thread(_job: object) -> AsyncIterator[None]:
    """Without this, the async ORM calls of all jobs would queue for one thread and connection."""
    from asgiref.sync import SyncToAsync, ThreadSensitiveContext, sync_to_async

    async with ThreadSensitiveContext() as context:
        try:
            yield
        finally:
            # The thread starts at the first query, so a job that made none has nothing to close.
            if context in SyncToAsync.context_to_thread_executor:
                await sync_to_async(close_connections)()
