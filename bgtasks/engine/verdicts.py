"""What becomes of a job when an attempt does not succeed: another try, or death."""

import random
from enum import Enum
from typing import TYPE_CHECKING

from bgtasks.engine import calls
from bgtasks.engine.fault import Fault
from bgtasks.engine.infos import job_info, row_of
from bgtasks.engine.log import logger
from bgtasks.engine.patience import patiently
from bgtasks.errors import Abort
from bgtasks.stores.rows import Claimed, JobRow, NewJob, Outcome, Status
from bgtasks.tasks import units
from bgtasks.tasks.definition import Definition

if TYPE_CHECKING:
    from bgtasks.engine.attempt import Attempt
    from bgtasks.engine.engine import Engine
    from bgtasks.engine.job import Call

SUSPECT_AFTER = 2
DEAD_AFTER = 5

_LONGEST_BACKOFF = 3600


class Stop(Enum):
    """Why an attempt was told to stop."""

    TIMEOUT = "its timeout"
    CANCELLED = "a cancellation"
    SHUTDOWN = "a shutdown"
    CUT_OFF = "the loss of its worker's lease"


def refusal(task: Definition, job: Claimed) -> Abort | None:
    """Why a claimed job must die without running, if it must."""
    if job.orphan:
        return Abort("A job that this one had to run after does not exist.")
    if job.crashes and not task.options.replay:
        return Abort("Its process died during an attempt, and the task has replay=False.")
    if job.crashes >= DEAD_AFTER:
        return Abort(f"Its process died {job.crashes} times while it ran.")
    return None


def backoff(task: Definition, attempt: int) -> float:
    """Seconds from a failed attempt to the next."""
    first = task.options.backoff
    if callable(first):
        try:
            return units.seconds("backoff", first(attempt))
        except BaseException:
            logger.exception("The backoff function of %s failed; using the default.", task.name)
            first = 1.0
    # The jitter keeps jobs that failed together from coming back together.
    delay: float = first * 2.0 ** min(attempt - 1, 64) * random.uniform(1, 1.2)
    return min(delay, _LONGEST_BACKOFF)


async def failed(attempt: "Attempt", error: BaseException, *, ran: bool = True) -> Outcome:
    engine, task, job = attempt.engine, attempt.task, attempt.job
    if engine.harness:
        engine.harness.failed(attempt, error)
    used = job.used + (ran or job.crashes > 0)
    allowed = attempt.envelope.get("attempts", task.options.attempts)
    dead = isinstance(error, Abort) or used >= allowed
    now, fault = engine.clock.now(), Fault.of(error)
    text, failure = fault.text, fault.record(used, attempt.started_at, now)
    delay = 0 if dead else backoff(task, used)
    (logger.error if dead else logger.warning)(
        "Job %s of %s failed on attempt %d of %d, and %s.",
        *(job.id, task.name, job.used + 1, allowed),
        "is dead" if dead else f"will be tried again in {delay:.3g} s",
        exc_info=(type(fault.error), fault.error, fault.error.__traceback__),
    )
    if not dead:
        return Outcome(job.id, job.run, Status.SCHEDULED, used, now + delay, None, text, failure)
    outcome = Outcome(job.id, job.run, Status.DEAD, used, None, None, text, failure)
    handler = task.on_dead or engine.settings.on_dead
    if handler and not attempt.envelope.get("dead_letter"):
        rows = await patiently(lambda: engine.store.get([job.id]))
        if row := rows.get(job.id):
            outcome = _with_dead_letter(engine, handler, row, outcome)
    return outcome._replace(run=attempt.job.run)


def interrupted(attempt: "Attempt", reason: Stop) -> Outcome | Abort:
    job = attempt.job
    if reason is Stop.CANCELLED:
        return Outcome(job.id, job.run, Status.CANCELLED, job.used + attempt.began)
    if attempt.began and not attempt.task.options.replay:
        return Abort(f"It was interrupted by {reason.value}, and the task has replay=False.")
    return Outcome(job.id, job.run, Status.SCHEDULED, job.used)


def bury(engine: "Engine", held: list["Call"], error: BaseException) -> None:
    """Make held jobs dead, because their request failed after its response had begun."""
    now = engine.clock.now()
    fault = Fault.of(error)
    text, failure = fault.text, fault.record(0, now, now)
    for call in held:
        logger.error(
            "Job %s of %s is dead: the app raised %s after its response began.",
            *(call.job.id, call.job.task, type(error).__name__),
        )
        outcome = Outcome(call.job.id, 0, Status.DEAD, 0, None, None, text, failure)
        if handler := call.task.on_dead or engine.settings.on_dead:
            outcome = _with_dead_letter(engine, handler, row_of(call.job, Status.HELD), outcome)
        engine.writer.finish(outcome)


def _with_dead_letter(
    engine: "Engine", handler: Definition, row: JobRow, death: Outcome
) -> Outcome:
    info = job_info(
        row._replace(
            status=Status.DEAD,
            used=death.used,
            error=death.error,
            failures=[*row.failures, str(death.failure)],
            finished_at=engine.clock.now(),
        )
    )
    try:
        letter: NewJob = calls.new_job(
            engine, handler, handler.options, (info,), {}, {"dead_letter": True}, max_size=2**30
        )
    except Exception:
        logger.exception("Cannot tell %s that job %s is dead.", handler.name, row.id)
        return death
    return death._replace(jobs=[letter])
