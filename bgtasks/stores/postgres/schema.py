"""Creates the store's schema, or checks the one that is there."""

import asyncio
import re
import ssl
import uuid
import zlib
from contextlib import suppress
from importlib.resources import files

import asyncpg

from bgtasks.errors import StoreError, StoreUnavailable
from bgtasks.stores.contract import LIMIT_WINDOW, RATE_BUCKETS, TIMEOUT
from bgtasks.stores.lease import LEASE
from bgtasks.stores.postgres.address import Address
from bgtasks.stores.postgres.client import FAILURES, describe

VERSION = 1

_OLDEST_SERVER = 13
_TIME_TO_CREATE = 30.0
_SCRIPTS = (
    *("tables", "bookkeeping", "reads", "admission", "edges", "limits"),
    *("claims", "commit", "workers", "control", "entry"),
)
_RELATIONS = """
    SELECT ARRAY(SELECT relname::text FROM pg_class WHERE relnamespace = pg_namespace.oid)
    FROM pg_namespace WHERE nspname = $1
"""
_LOST_THE_RACE = (
    asyncpg.UniqueViolationError,
    asyncpg.DuplicateSchemaError,
    asyncpg.DuplicateTableError,
    asyncpg.DuplicateObjectError,
)
_NAME_THE_AUTHORITY = "Name the server's authority with ?sslrootcert=/path/to/ca.pem."


async def set_up(address: Address, *, create: bool) -> str:
    """Returns the store's identity."""
    try:
        async with asyncio.timeout(2 * TIMEOUT):
            connection = await address.connect()
        try:
            async with asyncio.timeout(_TIME_TO_CREATE):
                return await _set_up(connection, address, create)
        finally:
            connection.terminate()
    except (*FAILURES, OverflowError, ValueError) as error:
        kind, fix = _advice(error, address)
        raise kind(f"Cannot open the store {address.location}: {describe(error)}. {fix}") from None


async def _set_up(connection: asyncpg.Connection, address: Address, create: bool) -> str:
    def refuse(reason: str) -> StoreError:
        return StoreError(f"Cannot open the store {address.location}: {reason}")

    if connection.get_server_version().major < _OLDEST_SERVER:
        raise refuse(f"it needs PostgreSQL {_OLDEST_SERVER} or later.")
    encoding = await connection.fetchval("SHOW server_encoding")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise refuse(f"the encoding {encoding} cannot hold all text. Use a UTF8 database.")

    relations = await connection.fetchval(_RELATIONS, address.schema)
    if not relations:
        if not create:
            raise refuse("there is no store there. Check the URL, or start the app once.")
        # The script is one transaction. Of several at once, the others wait for the first and fail.
        with suppress(*_LOST_THE_RACE):
            await connection.execute(_script(address, with_schema=relations is None))
        relations = await connection.fetchval(_RELATIONS, address.schema)
    if "bgtasks_store" not in (relations or ()):
        raise refuse(
            f"the schema {address.schema} holds tables that are not from bgtasks. "
            "Give the store a schema of its own with ?schema=name."
        )
    version = await connection.fetchval(f'SELECT version FROM "{address.schema}".bgtasks_store')
    if version > VERSION:
        raise refuse(
            f"a newer bgtasks made it (schema version {version}, and this one knows {VERSION}). "
            "Upgrade bgtasks-asgi."
        )
    identity: str = await connection.fetchval(f'SELECT "{address.schema}".store_identity()')
    return identity


def _script(address: Address, *, with_schema: bool) -> str:
    constants = {
        "schema": address.schema,
        "channel": address.channel,
        "lock_space": zlib.crc32(address.channel.encode()) >> 1,
        "identity": uuid.uuid4(),
        "version": VERSION,
        "lease": LEASE,
        "timeout": TIMEOUT,
        "limit_window": LIMIT_WINDOW,
        "rate_buckets": RATE_BUCKETS,
    }
    folder = files("bgtasks.stores.postgres") / "sql"
    parts = [
        # IF NOT EXISTS would ask for a right that the owner of a ready-made schema need not have.
        'CREATE SCHEMA "{schema}";' if with_schema else "",
        'SET LOCAL search_path = "{schema}";',
        *((folder / f"{name}.sql").read_text(encoding="utf-8") for name in _SCRIPTS),
    ]
    return re.sub(r"\{(\w+)\}", lambda use: str(constants[use[1]]), "\n".join(parts))


def _advice(error: Exception, address: Address) -> tuple[type[StoreError], str]:
    match error:
        case asyncpg.InvalidAuthorizationSpecificationError():
            return StoreError, "Check the user, the password and the sslmode in the URL."
        case asyncpg.InvalidCatalogNameError():
            return StoreError, "Create the database, or correct its name in the URL."
        case asyncpg.InsufficientPrivilegeError():
            return StoreError, (
                "Grant this user CREATE on the database, or have an administrator run "
                f'CREATE SCHEMA "{address.schema}" AUTHORIZATION <user>.'
            )
        case asyncpg.ReadOnlySQLTransactionError():
            return StoreError, "Point the URL at the primary, not at a replica."
        case ssl.SSLCertVerificationError() if "mismatch" in error.verify_message:
            return StoreError, "Use the host name that the server's certificate is for."
        case ssl.SSLCertVerificationError():
            return StoreError, _NAME_THE_AUTHORITY
        case asyncpg.ClientConfigurationError() if "root certificate" in str(error):
            return StoreError, _NAME_THE_AUTHORITY
        case ssl.SSLError() | FileNotFoundError() | PermissionError() | IsADirectoryError():
            return StoreError, (
                "Check the paths in the URL: the PEM files of sslrootcert, sslcert and sslkey, "
                "or the folder of a socket."
            )
        case ConnectionError() if "rejected SSL" in str(error):
            return StoreError, "Turn TLS on in the server, or change the sslmode in the URL."
        case ValueError() | OverflowError() | asyncpg.ProtocolViolationError():
            return StoreError, "Check the URL's settings, user and password."
        case _:
            return StoreUnavailable, "Check the host and port, and that PostgreSQL is running."
