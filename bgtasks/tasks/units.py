"""Durations, rates, counts and labels, as people write them."""

import math
import re
from datetime import datetime, timedelta

from bgtasks.errors import did_you_mean

Duration = float | timedelta | str
"""Seconds, a `timedelta`, or text such as "90s" or "1h 30m"."""

_LONGEST = 100 * 365 * 86400
_LONGEST_LABEL = 256
"""In bytes of UTF-8, so that several fit in one row of a PostgreSQL index."""
_UNITS = {
    name: length
    for length, names in {
        0.001: "ms msec msecs millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_NUMBER = r"\d+(?:\.\d+)?|\.\d+"
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def seconds(name: str, value: object) -> float:
    if isinstance(value, timedelta):
        length = value.total_seconds()
    elif isinstance(value, str):
        length = _parse_duration(name, value)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        length = value
    else:
        raise TypeError(f"{name} must be seconds or a timedelta, not {type(value).__name__}.")
    if not 0 <= length <= _LONGEST:
        raise ValueError(f"{name} must be from 0 seconds to 100 years, not {value!r}.")
    return float(length)


def positive_seconds(name: str, value: object) -> float:
    if not (length := seconds(name, value)):
        raise ValueError(f"{name} must be longer than 0 seconds. Leave it out to have none.")
    return length


def _parse_duration(name: str, text: str) -> float:
    clean = text.strip().lower()
    if re.fullmatch(_NUMBER, clean):
        return float(clean)
    part = rf"({_NUMBER})\s*([a-z]+)[\s,]*"
    parts = re.findall(part, clean) if len(clean) < 100 else []
    unknown = [unit for _, unit in parts if unit not in _UNITS]
    if not parts or unknown or re.sub(part, "", clean):
        hint = did_you_mean(unknown[0], _UNITS) if unknown else ""
        raise ValueError(
            f"{name} has {text!r}, which is not a duration.{hint} Write seconds, or text such "
            "as '90s', '5m', '1h 30m' or '7d'."
        )
    return math.fsum(float(amount) * _UNITS[unit] for amount, unit in parts)


def rate(name: str, value: object) -> tuple[int, float]:
    """How many, and in how many seconds."""
    text = value.strip().lower() if isinstance(value, str) else ""
    match = re.fullmatch(r"(\d{1,9})\s*(?:/|per\b)\s*(.+)", text)
    if not match or not int(match[1]):
        raise ValueError(
            f"{name}={value!r} is not a rate. Write a whole number above 0 and a period, such "
            "as '10/s', '100/minute' or '1/30s'."
        )
    period = f"1{match[2]}" if match[2][0].isalpha() else match[2]
    return int(match[1]), positive_seconds(f"{name}={value!r}", period)


def moment(name: str, value: object) -> float:
    if not isinstance(value, datetime):
        raise TypeError(f"{name} must be a datetime, not {type(value).__name__}. Or use delay=.")
    if value.utcoffset() is None:
        raise ValueError(
            f"{name} is a naive datetime, which could mean any time zone. Give it one, as in "
            "datetime.now(UTC) or tzinfo=ZoneInfo('Europe/Berlin')."
        )
    if not 1970 <= value.year < 2200:
        raise ValueError(f"{name} must be in a year from 1970 to 2199, not {value.year}.")
    return value.timestamp()


def whole(name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if not least <= value < 2**31:
        raise ValueError(f"{name} must be from {least} to {2**31 - 1}, not {value}.")
    return int(value)


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be True or False, not {value!r}.")
    return value


def is_label(text: str) -> bool:
    if not 0 < len(text) <= _LONGEST_LABEL or _CONTROL.search(text):
        return False
    return len(text.encode()) <= _LONGEST_LABEL


def label(name: str, value: object) -> str:
    """A name that is safe to index and to print."""
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {type(value).__name__}.")
    if not is_label(text := value.strip()):
        raise ValueError(
            f"{name} must be 1 to {_LONGEST_LABEL} bytes of UTF-8 with no control character, "
            f"not {value[:40]!r}."
        )
    return text


def choice(name: str, value: object, choices: tuple[str, ...]) -> str:
    if (text := str(value).strip().lower()) not in choices:
        raise ValueError(
            f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}."
            f"{did_you_mean(text, choices)}"
        )
    return text
