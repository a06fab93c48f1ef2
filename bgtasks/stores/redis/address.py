"""What a Redis URL says. No message quotes a part of it that could be a piece of a password."""

import re
from typing import Any
from urllib.parse import unquote, urlsplit

from bgtasks.errors import did_you_mean

_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_TLS_SETTINGS = (*_TLS_FILES, "ssl_cert_reqs", "ssl_check_hostname")
_SETTINGS = ("prefix", "db", "username", "password", *_TLS_SETTINGS)
_VERIFY = {"required": True, "cert_required": True, "none": False, "cert_none": False}
_YES_OR_NO = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_FORM = "Write redis://:password@host:6379/0, with any ? or @ in a value as %3F or %40."


class Address:
    def __init__(self, url: str) -> None:
        scheme, _, rest = url.strip().partition("://")
        # Generated passwords often hold a bare / or #, which would end the host for `urlsplit`.
        credentials, _, rest = rest.rpartition("@")
        if "?" in credentials:
            raise ValueError(f"The Redis URL has a ? before an @, which is ambiguous. {_FORM}")
        place, _, query = rest.partition("?")
        settings = _settings(query)
        host, port, path = _split(place)
        db = settings.get("db", path).strip() or "0"
        if not db.isdecimal():
            raise ValueError(f"The Redis URL's database must be a number. {_FORM}")
        prefix = settings.get("prefix", "bgtasks").strip().rstrip(":")
        if not prefix or not prefix.isprintable():
            raise ValueError("The Redis URL's prefix must be a name, as in ?prefix=myapp.")
        # A lone word before the @ is a password, as it is for redis-cli.
        username, password = credentials.split(":", 1) if ":" in credentials else ("", credentials)

        self.tls = scheme.lower() == "rediss"
        self.prefix = f"{prefix}:"
        # Channels belong to the whole server, not to one of its databases.
        self.channel = f"{prefix}:wake:{int(db)}"
        self.password = settings.get("password", unquote(password))
        self.options: dict[str, Any] = {
            "host": host,
            "port": port,
            "db": int(db),
            "username": settings.get("username", unquote(username)) or None,
            **_tls_options(settings, self.tls),
        }
        shown_host = f"[{host}]" if ":" in host else host
        shown_prefix = "" if prefix == "bgtasks" else f"?prefix={prefix}"
        self.location = f"{scheme.lower()}://{shown_host}:{port}/{int(db)}{shown_prefix}"

    def redact(self, message: str) -> str:
        return message.replace(self.password, "***") if self.password else message


def _split(place: str) -> tuple[str, int, str]:
    try:
        parts = urlsplit(f"//{place}")
        if parts.hostname:
            return parts.hostname, parts.port or 6379, parts.path.strip("/")
    except ValueError:
        pass  # Raised anew below, because this error quotes the URL.
    raise ValueError(f"The Redis URL has no host, or a port that is not a number. {_FORM}")


def _settings(query: str) -> dict[str, str]:
    settings: dict[str, str] = {}
    for setting in filter(None, query.split("&")):
        written, _, value = setting.partition("=")
        name = unquote(written).strip().lower().replace("-", "_")
        if name not in _SETTINGS:
            # What follows a password may be the rest of it, after a bare &.
            quotable = "password" not in settings and re.fullmatch(r"\w+", name)
            raise ValueError(
                f"The Redis URL has an unknown setting{f' {name!r}' if quotable else ''}."
                f"{did_you_mean(name, _SETTINGS)} The settings are {', '.join(_SETTINGS)}."
            )
        settings[name] = unquote(value)
    return settings


def _tls_options(settings: dict[str, str], tls: bool) -> dict[str, Any]:
    if not tls:
        if given := [name for name in _TLS_SETTINGS if name in settings]:
            raise ValueError(f"The setting {given[0]} needs TLS: begin the URL with rediss://.")
        return {}
    verify = _choice(settings, "ssl_cert_reqs", _VERIFY)
    return {
        "ssl_cert_reqs": "required" if verify else "none",
        "ssl_check_hostname": _choice(settings, "ssl_check_hostname", _YES_OR_NO) and verify,
        **{name: settings[name] for name in _TLS_FILES if name in settings},
    }


def _choice(settings: dict[str, str], name: str, choices: dict[str, bool]) -> bool:
    if name not in settings:
        return True
    if (choice := choices.get(settings[name].strip().lower())) is None:
        raise ValueError(f"The Redis URL's {name} must be one of {', '.join(choices)}.")
    return choice
