"""Jobs that wait for other jobs."""

from collections.abc import Sequence

from bgtasks.stores.rows import Status
from bgtasks.stores.sqlite.session import SQL, Session, as_json


def add(db: Session, edges: Sequence[tuple[str, str, bool]]) -> None:
    """Add (child, parent, strict) edges, some of whose parents may have finished already."""
    db.run(SQL.insert_edges, edges=as_json(edges))
    settle(db, children=list({child for child, _, _ in edges}))


def settle(db: Session, *, parents: Sequence[str] = (), children: Sequence[str] = ()) -> bool:
    """Act on the edges of these jobs, and then on those of each child that this cancels.

    Says whether that changed anything.
    """
    changed = False
    while parents or children:
        met, orphans, doomed = [], [], []
        for child, parent, strict, status in db.json(
            SQL.edges_touching, parents=as_json(parents), children=as_json(children)
        ):
            over = status is None or Status(status).state.finished
            # A job is its own parent once the one that it waited for has merged into it.
            if status == Status.SUCCEEDED or (over and not strict) or child == parent:
                met.append((child, parent))
            elif status is None:
                orphans.append(child)
            elif status == Status.CANCELLED:
                doomed.append(child)
        changed |= bool(met or orphans or doomed)
        parents = db.column(SQL.cancel, ids=as_json(doomed)) if doomed else ()
        children = ()
        if met or orphans:
            db.run(SQL.delete_edges, edges=as_json(met))
            db.run(SQL.make_orphans, ids=as_json(orphans))
            db.run(SQL.stop_waiting, ids=as_json([child for child, _ in met] + orphans))
    return changed
