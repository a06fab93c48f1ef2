"""Reads the statements of `.sql` files by name."""

import re
from importlib.resources import files
from types import SimpleNamespace


def named_sql(package: str, *filenames: str) -> SimpleNamespace:
    """Each `-- name: x` starts a statement, in which `{y}` stands for the earlier one named y."""
    statements: dict[str, str] = {}
    for filename in filenames:
        text = files(package).joinpath(filename).read_text(encoding="utf-8")
        parts = re.split(r"^-- name: (\w+)\n", text, flags=re.MULTILINE)
        for name, body in zip(parts[1::2], parts[2::2], strict=True):
            statement = body.strip().removesuffix(";")
            statements[name] = re.sub(r"\{(\w+)\}", lambda use: statements[use[1]], statement)
    return SimpleNamespace(**statements)
