"""Each runner behind one interface, with a no-op task of `(int, str)`.

A contender is an async context manager, `open(url, ran, work=...)`, which calls `ran()` for each
job that runs and yields a `Producer`.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib import import_module


@dataclass
class Producer:
    enqueue: Callable[[int], Awaitable[object]]
    bulk: Callable[[int], Awaitable[object]] | None = None
    blocking: Callable[[int], object] | None = None
    """For a library with no async API, whose concurrent callers are threads."""


def contender(name):
    return import_module(f"benchmarks.contenders.with_{name}").open
