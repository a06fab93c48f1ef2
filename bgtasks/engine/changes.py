"""Wakes those who wait for a job when this process changes it."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class Changes:
    def __init__(self) -> None:
        self.watched: dict[str, set[asyncio.Event]] = {}

    @contextmanager
    def to(self, id: str) -> Iterator[asyncio.Event]:
        event = asyncio.Event()
        events = self.watched.setdefault(id, set())
        events.add(event)
        try:
            yield event
        finally:
            events.remove(event)
            if not events:
                del self.watched[id]

    def announce(self, ids: Iterable[str]) -> None:
        for id in self.watched.keys() & ids:
            for event in self.watched[id]:
                event.set()
