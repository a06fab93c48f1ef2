"""The stores, chosen by URL. None is imported until its URL is used."""

from collections.abc import Iterator
from contextlib import contextmanager

from bgtasks.errors import StoreError, did_you_mean
from bgtasks.stores.contract import Store

_KINDS = {
    "sqlite": "sqlite",
    "memory": "sqlite",
    "redis": "redis",
    "rediss": "redis",
    "postgresql": "postgres",
    "postgres": "postgres",
}


def store_for(url: str) -> Store:
    """The store that a URL names, not yet opened."""
    scheme, separator, rest = url.strip().partition("://")
    # SQLAlchemy's URLs name a driver, as in postgresql+asyncpg. We bring our own.
    scheme = scheme.lower().partition("+")[0]
    if not separator or scheme not in _KINDS:
        # The URL itself may hold a password, so only a plain scheme is quoted.
        cause = f"has the unknown scheme {scheme!r}" if separator and scheme.isalnum() else ""
        raise ValueError(
            f"The store URL {cause or 'has no scheme'}.{did_you_mean(scheme, _KINDS)} Use "
            "sqlite:///jobs.db, memory://, redis://host or postgresql://host/database."
        )
    url = f"{scheme}://{rest}"
    match _KINDS[scheme]:
        case "redis":
            with _needs_extra("redis", "redis"):
                from bgtasks.stores.redis import RedisStore
            return RedisStore(url)
        case "postgres":
            with _needs_extra("postgres", "asyncpg"):
                from bgtasks.stores.postgres import PostgresStore
            return PostgresStore(url)
        case _:
            from bgtasks.stores.sqlite import SqliteStore

            return SqliteStore(url)


@contextmanager
def _needs_extra(extra: str, module: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != module:
            raise
        raise StoreError(
            f"This store needs the {module} package: install 'bgtasks-asgi[{extra}]'."
        ) from None
