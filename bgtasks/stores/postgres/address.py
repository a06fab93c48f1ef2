"""Reads a PostgreSQL URL in the forms that hosts and other libraries hand out."""

import re
from urllib.parse import parse_qsl, quote, unquote, urlencode

import asyncpg

from bgtasks.errors import did_you_mean

_DEFAULT_SCHEMA = "bgtasks"
_SCHEMA_NAME = re.compile(r"(?!pg_)[a-z_][a-z0-9_-]{0,54}")
_HOST = r"(\[[\w:.%]+\]|[\w.%-]*)(:\d{0,5})?"
_LOCATION = re.compile(rf"{_HOST}(,{_HOST})*(/[^@]*)?")
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_SSL_SWITCH = {"true": "require", "1": "require", "false": "disable", "0": "disable"}
_PLACE = ("host", "port", "dbname", "database", "service")
_FOR_ASYNCPG = {
    *_PLACE,
    *("user", "password", "passfile", "application_name", "options", "target_session_attrs"),
    *("sslmode", "sslcert", "sslkey", "sslrootcert", "sslcrl", "sslpassword", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version", "krbsrvname", "gsslib"),
}
# These tune another client's pool or protocol. Passed on, the server would refuse them.
_FOR_OTHER_CLIENTS = {
    *("channel_binding", "gssencmode", "sslsni", "sslcompression", "client_encoding"),
    *("pgbouncer", "pool_mode", "pool_timeout", "pool_max_conns", "connection_limit", "supa"),
    *("connect_timeout", "socket_timeout", "tcp_user_timeout", "fallback_application_name"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("statement_cache_size", "prepared_statement_cache_size", "prepare_threshold"),
    *("search_path", "currentschema", "timezone", "uselibpqcompat", "async_fallback"),
}


class Address:
    """Its errors quote no part of the URL that could be a password."""

    def __init__(self, url: str) -> None:
        credentials, place, query = _split(url.strip().partition("://")[2])
        # In a libpq URL a plus is a plus, not a space.
        pairs = parse_qsl(query.replace("+", "%2B"))
        settings = {name.strip().lower(): value for name, value in pairs}

        self.schema = settings.pop("schema", _DEFAULT_SCHEMA).strip().lower()
        if not _SCHEMA_NAME.fullmatch(self.schema):
            raise ValueError(
                "The schema in the store URL must be up to 55 letters, digits, underscores and "
                "hyphens, and start with neither a digit nor pg_."
            )
        self.channel = f"bgtasks_{self.schema}"

        shown = {name: settings[name] for name in _PLACE if name in settings}
        if self.schema != _DEFAULT_SCHEMA:
            shown["schema"] = self.schema
        self.location = f"postgresql://{place}?{urlencode(shown, safe='/')}".removesuffix("?")

        user, _, password = (quote(unquote(part), safe="") for part in credentials.partition(":"))
        self._dsn = f"postgresql://{user}:{password}@{place}?{urlencode(_for_asyncpg(settings))}"

    async def connect(self) -> asyncpg.Connection:
        # With no cache, asyncpg names no statement, and so a pooler has none to lose.
        return await asyncpg.connect(self._dsn, statement_cache_size=0)


def _split(rest: str) -> tuple[str, str, str]:
    """The credentials, the hosts with the database, and the query."""
    authority = re.split(r"[/?]", rest, maxsplit=1)[0]
    credentials = authority.rpartition("@")[0]
    place, _, query = rest.removeprefix(f"{credentials}@").partition("?")
    if not _LOCATION.fullmatch(place) or re.search(r"(^|&)[^=&]*@", query):
        raise ValueError(
            "The store URL is not of the form postgresql://user:password@host:5432/database. "
            "In a password, write / as %2F and ? as %3F."
        )
    return credentials, place, query


def _for_asyncpg(settings: dict[str, str]) -> dict[str, str]:
    if mode := settings.pop("ssl", "").strip().lower():
        settings.setdefault("sslmode", _SSL_SWITCH.get(mode, mode))
    if "sslmode" in settings:
        mode = settings["sslmode"].strip().lower().replace("_", "-")
        settings["sslmode"] = "require" if mode == "no-verify" else mode
        if settings["sslmode"] not in _SSL_MODES:
            raise ValueError(f"The store URL's sslmode must be one of {', '.join(_SSL_MODES)}.")
    if unknown := settings.keys() - _FOR_ASYNCPG - _FOR_OTHER_CLIENTS:
        name = min(unknown)
        # What follows a password may be the rest of it, after a bare &.
        quoted = "" if settings.keys() & {"password", "sslpassword"} else f" {name!r}"
        raise ValueError(
            f"The store URL has an unknown setting{quoted}."
            f"{did_you_mean(name, [*_FOR_ASYNCPG, 'schema'])}"
        )
    kept = {name: value for name, value in settings.items() if name in _FOR_ASYNCPG}
    return {"application_name": "bgtasks"} | kept
