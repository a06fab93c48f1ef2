"""Turns a store's rows into the records that users read."""

from datetime import UTC, datetime

from pydantic_core import from_json

from bgtasks.records import Failure, JobInfo, Progress
from bgtasks.stores.rows import JobRow, NewJob, Status
from bgtasks.tasks.parameters import shown_arguments
from bgtasks.tasks.results import shown_result


def as_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def optional_datetime(seconds: float | None) -> datetime | None:
    return None if seconds is None else as_datetime(seconds)


def job_info(row: JobRow) -> JobInfo:
    return JobInfo(
        id=row.id,
        task=row.task,
        queue=row.queue,
        state=row.status.state,
        priority=row.priority,
        tag=row.tag,
        attempt=row.used + (row.status is Status.RUNNING),
        crashes=row.crashes,
        arguments=shown_arguments(row.payload),
        progress=Progress(*from_json(row.progress)) if row.progress else None,
        result=shown_result(row.result),
        error=row.error,
        failures=tuple(
            Failure(attempt, as_datetime(began), as_datetime(ended), error, traceback)
            for attempt, began, ended, error, traceback in map(from_json, row.failures)
        ),
        created_at=as_datetime(row.created_at),
        scheduled_at=as_datetime(row.run_at),
        started_at=optional_datetime(row.started_at),
        finished_at=optional_datetime(row.finished_at),
    )


def row_of(job: NewJob, status: Status, error: str | None = None) -> JobRow:
    """The row of a job that has never run, without asking the store."""
    fields = {name: value for name, value in job._asdict().items() if name in JobRow._fields}
    return JobRow(
        **fields,
        status=status,
        started_at=None,
        finished_at=None,
        run=0,
        used=0,
        crashes=0,
        progress=None,
        result=None,
        error=error,
        failures=(),
    )
