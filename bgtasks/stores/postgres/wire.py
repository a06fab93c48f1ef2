"""The contract's rows as the JSON that the SQL takes and gives. A named tuple is an array."""

from collections.abc import Sequence
from typing import Any

from bgtasks.stores.rows import (
    Census,
    Claimed,
    Commit,
    Count,
    JobDump,
    JobRow,
    Outcome,
    Reply,
    Status,
    Worker,
    alike,
)

# Claims step over the index entries of the jobs claimed since the counts were last compacted.
_COMMITS_PER_COMPACTION = 64

_WARNINGS = {
    "fsync": "PostgreSQL has fsync off, so a power loss can lose or corrupt jobs. Turn it on.",
    "autovacuum": "PostgreSQL has autovacuum off, so the store will keep growing. Turn it on.",
}


def commit_request(work: Commit) -> dict[str, object]:
    """Only the parts that are not empty, so that the SQL skips the rest by their absence."""
    parents = [(outcome.id, outcome.run, outcome.jobs) for outcome in work.outcomes if outcome.jobs]
    new = work.hold + work.insert
    new += [job for step in work.steps for job in step.jobs]
    new += [job for _, _, jobs in parents for job in jobs]
    compact = work.claim is not None and work.number % _COMMITS_PER_COMPACTION == 0
    parts = {
        "durable": work.durable,
        "exclusive": compact or any(job.rules for job in new),
        "compact": compact,
        "hold": work.hold,
        "insert": work.insert,
        "drop": work.drop,
        "release": work.release,
        "reports": work.reports,
        "steps": work.steps,
        "outcomes": [(*same, *_by_field(group)) for same, group in alike(work.outcomes).items()],
        "parents": parents,
        "claim": work.claim,
    }
    always = {"number": work.number, "now": work.now, "new_tasks": {job.task for job in new}}
    return always | {name: part for name, part in parts.items() if part}


def _by_field(group: Sequence[Outcome]) -> list[object]:
    ids, _, _, _, *details, _ = zip(*group, strict=True)
    maps = [
        {id: value for id, value in zip(ids, values, strict=True) if value is not None}
        for values in details
    ]
    return [ids, *maps] if any(maps) else [ids]


def commit_reply(work: Commit, reply: Sequence[Any]) -> Reply:
    batches, cancelling, accepted, next_due = reply
    claimed = [job for columns in batches for job in map(Claimed, *columns)]
    return Reply(claimed, cancelling, len(work.outcomes) - accepted, _time(next_due))


def _time(value: float | str | None) -> float | None:
    """JSON has lost the point of a whole number, and spells out infinity."""
    return None if value is None else float(value)


def job_row(columns: Sequence[Any]) -> JobRow:
    times = map(_time, columns[7:11])
    return JobRow._make((*columns[:4], Status(columns[4]), *columns[5:7], *times, *columns[11:]))


def census(reply: Sequence[Any]) -> Census:
    counts, paused, workers, turned_off = reply
    return Census(
        [Count(queue, task, Status(status), *rest) for queue, task, status, *rest in counts],
        paused,
        [Worker(*worker) for worker in workers],
        [_WARNINGS[setting] for setting in turned_off],
    )


def dump_request(dump: JobDump) -> dict[str, object]:
    # The keys of a jsonb object lose their order, which steps must keep.
    fields = dump._asdict() | dump.row._asdict() | {"steps": list(dump.steps.items())}
    del fields["row"]
    return fields
