"""Turns the script's answers into the contract's rows."""

from collections.abc import Sequence
from struct import Struct
from typing import Any

from pydantic_core import from_json

from bgtasks.stores.rows import (
    Census,
    Claimed,
    Count,
    JobDump,
    JobRow,
    Reply,
    Status,
    Tally,
    Worker,
)

_CLAIMED_NUMBERS = Struct("<III?d")


def reply(summary: bytes, texts: bytes, numbers: bytes) -> Reply:
    """The reverse of `claims.encode` in the script."""
    text = iter(texts.decode().split("\0"))
    claimed = [
        Claimed(id, task, queue, payload, envelope or None, *rest)
        for rest, id, task, queue, payload, envelope in zip(
            _CLAIMED_NUMBERS.iter_unpack(numbers), text, text, text, text, text, strict=False
        )
    ]
    return Reply(claimed, *from_json(summary))


def job(columns: Sequence[Any]) -> JobRow:
    return JobRow._make((*columns[:4], Status(columns[4]), *columns[5:]))


def dump(columns: Sequence[Any]) -> JobDump:
    return JobDump._make((job(columns[0]), *columns[1:6], *map(dict, columns[6:])))


def census(answer: Sequence[Any], warnings: list[str]) -> Census:
    counts, paused, workers = answer
    return Census(
        [
            Count(queue, task, Status(status), *rest)
            for queue, task, status, *rest in sorted(counts)
        ],
        sorted(paused),
        [Worker(*from_json(worker)) for worker in workers],
        warnings,
    )


def tallies(periods: Sequence[tuple[int, list[str]]]) -> list[Tally]:
    return sorted(
        Tally(period, name, float(amount))
        for period, flat in periods
        for name, amount in zip(flat[::2], flat[1::2], strict=True)
    )
