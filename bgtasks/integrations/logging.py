"""Says which job a log record came from."""

import logging

from bgtasks.engine.current import running_job


class JobLogFilter(logging.Filter):
    """Adds `job_id` and `task` to each record, with a dash for both outside a job.

    Put it on a handler, because a logger's filters never see the records of its children.
    """

    def filter(self, record: logging.LogRecord) -> bool:
        job = running_job()
        # They may be set already: by `extra=`, or before a queue took the record to this thread.
        vars(record).setdefault("job_id", job.id if job else "-")
        vars(record).setdefault("task", job.task if job else "-")
        return True
