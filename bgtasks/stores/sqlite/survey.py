"""One look at the store, which tells a commit what work it can skip."""

from typing import NamedTuple

from pydantic_core import from_json

from bgtasks.stores.sqlite.session import SQL, Session


class Survey(NamedTuple):
    next_scheduled: float | None
    next_gate: float | None
    has_edges: bool
    has_rates: bool
    has_suspects: bool
    cancelling: list[str]
    ready: list[tuple[str, str]]
    """Each queue that is not paused, with a task that has READY jobs in it."""


def take_survey(db: Session) -> Survey:
    [(scheduled, gate, facts)] = db.rows(SQL.survey)
    return Survey(scheduled, gate, *from_json(facts))
