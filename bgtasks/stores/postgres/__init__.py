"""The PostgreSQL store. Its logic is in `sql/`, and each operation is one round trip."""

from bgtasks.stores.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
