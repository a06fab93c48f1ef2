CREATE TABLE jobs (
    seq          INTEGER PRIMARY KEY,
    id           TEXT NOT NULL UNIQUE,
    status       TEXT NOT NULL,
    queue        TEXT NOT NULL,
    task         TEXT NOT NULL,
    priority     INTEGER NOT NULL,
    suspect      INTEGER NOT NULL DEFAULT 0,
    orphan       INTEGER NOT NULL DEFAULT 0,
    cancelling   INTEGER NOT NULL DEFAULT 0,
    limited      INTEGER NOT NULL DEFAULT 0,  -- its task had a limit when it was last lined up
    limit_key    TEXT NOT NULL,
    unique_key   TEXT,
    unique_until REAL NOT NULL DEFAULT 0,
    owner        TEXT,
    run          INTEGER NOT NULL DEFAULT 0,
    used         INTEGER NOT NULL DEFAULT 0,
    crashes      INTEGER NOT NULL DEFAULT 0,
    created_at   REAL NOT NULL,
    run_at       REAL NOT NULL,
    started_at   REAL,
    finished_at  REAL,
    tag          TEXT,
    token        TEXT,
    envelope     TEXT,
    payload      TEXT,                        -- NULL: see large_payloads
    progress     TEXT,
    error        TEXT,
    result       TEXT
);

-- Moving index entries is most of a job's cost, so a plain job is in just one of the first three.
-- Held and running jobs are only as many as the work in hand, and need no order. READY jobs of
-- priority 0 are in order of id in jobs_ready, and are listed from there.
CREATE INDEX jobs_owned ON jobs (cancelling) WHERE status IN ('held', 'running');
CREATE INDEX jobs_ready ON jobs (suspect, queue, task, priority DESC, id) WHERE status = 'ready';
CREATE INDEX jobs_by_status ON jobs (status, queue, task, id)
    WHERE status <> 'held' AND status <> 'running' AND (status <> 'ready' OR priority OR suspect);
CREATE INDEX jobs_scheduled ON jobs (run_at) WHERE status = 'scheduled';
CREATE INDEX jobs_by_age ON jobs (status, task, max(finished_at, unique_until))
    WHERE finished_at IS NOT NULL;
CREATE INDEX jobs_by_tag ON jobs (tag, status, id) WHERE tag IS NOT NULL;
-- With many keys, each entry of jobs_in_line is on a page of its own. Running jobs are few, so in
-- an index apart they cost hardly any pages.
CREATE INDEX jobs_in_line ON jobs (limit_key, task, status, queue, priority DESC, id)
    WHERE limited AND (status = 'ready' OR status = 'parked');
CREATE INDEX jobs_past_gate ON jobs (limit_key, task) WHERE limited AND status = 'running';
CREATE INDEX jobs_by_key ON jobs (unique_key, unique_until)
    WHERE unique_key IS NOT NULL AND status <> 'held' AND (finished_at IS NULL OR unique_until > 0);

-- Each change of status rewrites a job's row, so large payloads live apart.
CREATE TABLE large_payloads (id TEXT PRIMARY KEY, payload TEXT NOT NULL);

CREATE TABLE failures (job TEXT NOT NULL, run INTEGER NOT NULL, failure TEXT NOT NULL);
CREATE INDEX failures_by_job ON failures (job, run);

CREATE TABLE steps (job TEXT NOT NULL, name TEXT NOT NULL, result TEXT NOT NULL, UNIQUE (job, name));

CREATE TABLE aliases (id TEXT PRIMARY KEY, original TEXT NOT NULL, token TEXT) WITHOUT ROWID;
CREATE INDEX aliases_by_original ON aliases (original);

CREATE TABLE edges (
    child TEXT, parent TEXT, strict INTEGER NOT NULL, PRIMARY KEY (child, parent)
) WITHOUT ROWID;
CREATE INDEX edges_by_parent ON edges (parent);

CREATE TABLE limits (
    task TEXT PRIMARY KEY, concurrency INTEGER, rate INTEGER, period REAL NOT NULL
) WITHOUT ROWID;

-- Limit keys whose READY jobs must be chosen again, at once or when their rate frees up.
CREATE TABLE gates (
    task TEXT, limit_key TEXT, check_at REAL NOT NULL, PRIMARY KEY (task, limit_key)
) WITHOUT ROWID;
CREATE INDEX gates_by_time ON gates (check_at);

CREATE TABLE rate_buckets (
    task TEXT, limit_key TEXT, bucket INTEGER, claims INTEGER NOT NULL, expires_at REAL NOT NULL,
    PRIMARY KEY (task, limit_key, bucket)
) WITHOUT ROWID;
CREATE INDEX rate_buckets_by_expiry ON rate_buckets (expires_at);

-- Held and running jobs are left out: they come and go quickly, and are few enough to count.
CREATE TABLE counts (
    status TEXT, queue TEXT, task TEXT, jobs INTEGER NOT NULL, PRIMARY KEY (status, queue, task)
) WITHOUT ROWID;

CREATE TABLE paused (queue TEXT PRIMARY KEY) WITHOUT ROWID;

CREATE TABLE workers (
    id TEXT PRIMARY KEY, description TEXT NOT NULL, lingering INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;

CREATE TABLE schedules (id TEXT PRIMARY KEY, version TEXT NOT NULL, due_at REAL, body TEXT NOT NULL);
CREATE INDEX schedules_by_time ON schedules (due_at);

CREATE TABLE tallies (
    period INTEGER, name TEXT, amount REAL NOT NULL, PRIMARY KEY (period, name)
) WITHOUT ROWID;

CREATE TRIGGER job_added AFTER INSERT ON jobs
WHEN new.status <> 'held' AND new.status <> 'running' BEGIN
    INSERT INTO counts VALUES (new.status, new.queue, new.task, 1)
        ON CONFLICT DO UPDATE SET jobs = jobs + 1;
END;

CREATE TRIGGER job_left AFTER UPDATE OF status ON jobs
WHEN old.status <> 'held' AND old.status <> 'running' BEGIN
    UPDATE counts SET jobs = jobs - 1
        WHERE status = old.status AND queue = old.queue AND task = old.task;
END;

CREATE TRIGGER job_arrived AFTER UPDATE OF status ON jobs
WHEN new.status <> 'held' AND new.status <> 'running' BEGIN
    INSERT INTO counts VALUES (new.status, new.queue, new.task, 1)
        ON CONFLICT DO UPDATE SET jobs = jobs + 1;
END;

CREATE TRIGGER job_removed AFTER DELETE ON jobs BEGIN
    UPDATE counts SET jobs = jobs - 1
        WHERE status = old.status AND queue = old.queue AND task = old.task;
    DELETE FROM large_payloads WHERE id = old.id;
    DELETE FROM failures WHERE job = old.id;
    DELETE FROM steps WHERE job = old.id;
    DELETE FROM aliases WHERE original = old.id;
    DELETE FROM edges WHERE child = old.id;
END;

CREATE TRIGGER limited_job_added AFTER INSERT ON jobs WHEN new.status = 'parked' BEGIN
    INSERT INTO gates VALUES (new.task, new.limit_key, 0) ON CONFLICT DO UPDATE SET check_at = 0;
END;

-- A gate with no job behind it has nothing to choose. `OR` would build a table for each row.
CREATE TRIGGER limited_job_moved AFTER UPDATE OF status ON jobs
WHEN new.limited AND EXISTS (
    SELECT 1 FROM jobs INDEXED BY jobs_in_line
    WHERE limited AND status = 'parked' AND task = new.task AND limit_key = new.limit_key
    UNION ALL
    SELECT 1 FROM jobs INDEXED BY jobs_in_line
    WHERE limited AND status = 'ready' AND task = new.task AND limit_key = new.limit_key
) BEGIN
    INSERT INTO gates VALUES (new.task, new.limit_key, 0) ON CONFLICT DO UPDATE SET check_at = 0;
END;

CREATE TRIGGER limited_job_removed AFTER DELETE ON jobs
WHEN old.limited AND old.finished_at IS NULL BEGIN
    INSERT INTO gates VALUES (old.task, old.limit_key, 0) ON CONFLICT DO UPDATE SET check_at = 0;
END;
