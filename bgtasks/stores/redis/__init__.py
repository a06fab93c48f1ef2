"""The Redis store, for Redis 7 and later and for Valkey."""

from bgtasks.stores.redis.store import RedisStore

__all__ = ["RedisStore"]
