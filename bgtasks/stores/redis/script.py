"""The store's one Lua script, put together from the files in `lua/`.

Each file is a module: what it returns is known to the later ones by the file's name.
"""

from enum import Enum
from functools import cache
from hashlib import sha1
from importlib.resources import files
from typing import NamedTuple

from bgtasks.stores.contract import LIMIT_WINDOW, RATE_BUCKETS

FORMAT = 1
"""The version of the layout of the keys."""

_CONSTANTS = {"FORMAT": FORMAT, "LIMIT_WINDOW": LIMIT_WINDOW, "RATE_BUCKETS": RATE_BUCKETS}
_MODULES = (
    *("call", "json", "batch", "order", "indexes", "jobs", "limits", "line", "edges", "removal"),
    *("admission", "workers", "claims", "commit", "control", "records", "reads", "main"),
)


class Access(Enum):
    """A script's flags. Redis checks them before it starts, so it never refuses one halfway."""

    READ = "no-cluster,no-writes"
    WRITE = "no-cluster,allow-oom"
    """Allowed on a full server, so that jobs can still run and be pruned to make room."""
    GROW = "no-cluster"
    """Refused on a full server."""


class Script(NamedTuple):
    source: bytes
    sha: str


@cache
def script_for(access: Access) -> Script:
    folder = files("bgtasks.stores.redis") / "lua"
    lines = [f"#!lua flags={access.value}"]
    lines += [f"local {name} = {value}" for name, value in _CONSTANTS.items()]
    for name in _MODULES:
        module = (folder / f"{name}.lua").read_text(encoding="utf-8")
        lines.append(f"local {name} = (function()\n{module}end)()")
    source = "\n".join([*lines, "return main"]).encode()
    return Script(source, sha1(source, usedforsecurity=False).hexdigest())
