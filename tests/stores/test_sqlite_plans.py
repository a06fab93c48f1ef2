"""No statement of the SQLite store gets slower as jobs pile up."""

import re
import sqlite3
from collections import defaultdict
from contextlib import closing
from importlib.resources import files

import pytest

from bgtasks.stores.sqlite.session import SQL

# The other names are fragments, which are planned as parts of these.
STATEMENTS = [
    name
    for name, text in vars(SQL).items()
    if re.match(r"(--.*\n)*(SELECT|INSERT|REPLACE|UPDATE|DELETE|WITH)\b", text)
]

SMALL_TABLES = {"counts", "limits", "paused", "workers"}
MEANT_TO_SCAN = {
    "all_schedules": {"schedules"},
    "survey": {"edges"},  # It stops at the first row.
}

BY_ID = ("(id=?)", "(rowid=?)")
OWNED = "jobs_owned"  # It holds only the work in hand.
LANE = {
    "jobs_by_status (status=? AND queue=? AND task=?)",
    "jobs_ready (suspect=? AND queue=? AND task=? AND priority=?)",
}
RANGES_OF_JOBS = {
    "apply_limit": {*LANE, OWNED},
    "best_of_task": {"jobs_ready (suspect=? AND queue=? AND task=?)"},
    "best_of_tasks": {"jobs_ready (suspect=? AND queue=? AND task=?)"},
    "census": {*LANE, OWNED},
    "dump": {"sqlite_autoindex_jobs_1 (id>?)"},
    "find": {*(part.replace(")", " AND id<?)") for part in LANE), OWNED},
    "find_by_tag": {"jobs_by_tag (tag=? AND status=? AND id<?)"},
    "gate_lines": {
        "jobs_past_gate (limit_key=? AND task=?)",
        "jobs_in_line (limit_key=? AND task=? AND status=? AND queue=?)",
    },
    "key_holders": {
        "jobs_by_key (unique_key=? AND unique_until<?)",
        "jobs_by_key (unique_key=? AND unique_until>?)",
    },
    "line_up_due": {"jobs_scheduled (run_at<?)"},
    "owned": {OWNED},
    "prune_pair": {"jobs_by_age (status=? AND task=? AND <expr><?)"},
    "prune_pairs": {"jobs_by_age (status=? AND task=? AND <expr><?)"},
    "survey": {"jobs_scheduled", "jobs_ready (suspect=?)", "jobs_owned (cancelling=?)"},
}


@pytest.fixture(scope="module")
def database():
    schema = files("bgtasks.stores.sqlite").joinpath("schema.sql").read_text(encoding="utf-8")
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(schema)
        yield connection


def accesses(database, name):
    """Each SCAN or SEARCH of a table in a statement's plan, with the index and terms it uses."""
    text = getattr(SQL, name)
    tables = {table for (table,) in database.execute("SELECT tbl_name FROM sqlite_master")}
    aliases = {alias: table for table, alias in re.findall(r"(\w+) AS (\w+)", text)}
    aliases = {alias: table for alias, table in aliases.items() if table in tables}
    nulls = [None] * text.count("?") or defaultdict(lambda: None)
    for *_, step in database.execute(f"EXPLAIN QUERY PLAN {text}", nulls):
        if found := re.match(r"(SCAN|SEARCH) (?:TABLE )?(\w+)(?:.* USING (.*))?", step):
            verb, table, index = found.groups("")
            if (table := aliases.get(table, table)) in tables:
                yield verb, table, index


@pytest.mark.parametrize("name", STATEMENTS)
def test_no_table_that_grows_is_scanned(database, name):
    scanned = {
        table
        for verb, table, index in accesses(database, name)
        if (verb == "SCAN" and not index.endswith(OWNED)) or "AUTOMATIC" in index
    }
    assert scanned <= SMALL_TABLES | MEANT_TO_SCAN.get(name, set())


@pytest.mark.parametrize("name", sorted({*STATEMENTS, *RANGES_OF_JOBS}))
def test_jobs_are_found_by_id_or_in_the_range_meant_for_the_statement(database, name):
    ranges = {
        index.rpartition("INDEX ")[2]
        for _, table, index in accesses(database, name)
        if table == "jobs" and not index.endswith(BY_ID)
    }
    assert ranges == RANGES_OF_JOBS.get(name, set())
