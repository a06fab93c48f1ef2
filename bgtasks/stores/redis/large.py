"""Large payloads and results, which the script leaves out of its answers.

Lua hashes every string that it sees, so a few of them would stall the server. Fetched one by one,
each also has a deadline of its own, however many an answer has.
"""

from collections.abc import Iterable
from typing import Any

from bgtasks.errors import StoreUnavailable
from bgtasks.stores.redis.link import Link
from bgtasks.stores.rows import Claimed, JobRow

_HASHES = {JobRow._fields.index("payload"): "payloads", JobRow._fields.index("result"): "results"}


async def complete_rows(link: Link, rows: Iterable[list[Any]]) -> bool:
    """Fill in the columns that are `True`. False if a job has been deleted meanwhile."""
    for row in rows:
        for column, name in _HASHES.items():
            if row[column] is True:
                row[column] = await link.field(name, row[0])
                if row[column] is None:
                    return False
    return True


async def complete_claims(link: Link, claimed: list[Claimed]) -> None:
    """Fill in the payloads that are empty."""
    for job in claimed:
        if not job.payload:
            payload = await link.field("payloads", job.id)
            if payload is None:
                raise StoreUnavailable(f"Job {job.id} was taken away as it was being claimed.")
            job.payload = payload
