"""Durable background jobs inside an ASGI app: one middleware and one decorator."""

from bgtasks.batching import batch
from bgtasks.decorator import Task, background
from bgtasks.engine.current import CurrentJob, current_job
from bgtasks.engine.job import Job
from bgtasks.errors import (
    Abort,
    Conflict,
    JobFailed,
    NotFound,
    PayloadTooLarge,
    Retry,
    StoreError,
    StoreUnavailable,
)
from bgtasks.integrations.logging import JobLogFilter
from bgtasks.records import JobInfo, State
from bgtasks.supervisor import Supervisor
from bgtasks.tasks.inject import inject
from bgtasks.web.middleware import BackgroundMiddleware

__all__ = [
    "Abort",
    "BackgroundMiddleware",
    "Conflict",
    "CurrentJob",
    "Job",
    "JobFailed",
    "JobInfo",
    "JobLogFilter",
    "NotFound",
    "PayloadTooLarge",
    "Retry",
    "State",
    "StoreError",
    "StoreUnavailable",
    "Supervisor",
    "Task",
    "background",
    "batch",
    "current_job",
    "inject",
]
