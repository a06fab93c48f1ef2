-- No plan may depend on statistics: a table that was empty when a statement was planned can hold
-- a million rows a minute later. So dispatch() turns off all but index scans and nested loops, and
-- each statement fits exactly one index:
--   * A secondary index is partial, and only the statements meant for it imply its predicate.
--   * Where it repeats a column of the primary key, it has the collation "POSIX". That sorts as
--     "C" does, but the planner cannot use one for the other.
--   * Large tables are never joined. They are reached by `= ANY (...)` or by a subquery that
--     OFFSET 0 or LIMIT keeps from being flattened into a join.

CREATE TABLE bgtasks_store (version int NOT NULL);
INSERT INTO bgtasks_store VALUES ({version});

CREATE TYPE status AS ENUM (
    'held', 'waiting', 'scheduled', 'parked', 'ready', 'running', 'succeeded', 'dead', 'cancelled'
);

-- A job's place in line as one value: the highest priority first, and then the lowest id.
CREATE FUNCTION place(priority bigint, id text) RETURNS text IMMUTABLE LANGUAGE sql AS $$
    SELECT lpad(to_hex(priority # 9223372036854775807), 16, '0') || id
$$;

-- Two names as one number, which indexes and updates compare several times faster.
CREATE FUNCTION digest(task text, name text) RETURNS bigint IMMUTABLE LANGUAGE sql AS $$
    SELECT hashtextextended(name, hashtextextended(task, 0))
$$;

-- Each update looks up every indexed column, which is quick only ahead of the first text or null.
CREATE TABLE jobs (
    queue_digest bigint NOT NULL,            -- of the task and the queue
    limit_digest bigint NOT NULL,            -- of the task and the limit key
    priority     bigint NOT NULL,
    created_at   float8 NOT NULL,
    run_at       float8 NOT NULL,
    unique_until float8 NOT NULL DEFAULT 0,  -- -1: a debounced call
    status       status NOT NULL,
    run          int NOT NULL DEFAULT 0,
    used         int NOT NULL DEFAULT 0,
    crashes      int NOT NULL DEFAULT 0,
    suspect      boolean NOT NULL DEFAULT false,
    orphan       boolean NOT NULL DEFAULT false,
    cancelling   boolean NOT NULL DEFAULT false,
    limited      boolean NOT NULL DEFAULT false,  -- parked, ready or running under a limit
    -- The index leaves room for the entries that a job's claim and its outcome will add.
    id           text COLLATE "C" PRIMARY KEY WITH (fillfactor = 30),
    queue        text COLLATE "C" NOT NULL,
    task         text COLLATE "C" NOT NULL,
    limit_key    text COLLATE "C" NOT NULL,
    payload      text NOT NULL,
    owner        text COLLATE "C",                -- only while held or running
    started_at   float8,
    finished_at  float8,
    unique_key   text COLLATE "C",
    tag          text COLLATE "C",
    token        text,
    envelope     text,
    progress     text,
    error        text,
    result       text,
    failures     text[]
) WITH (
    -- Each job leaves two dead rows, and their entries stand at the heads of the indexes.
    autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_scale_factor = 0.01,
    vacuum_index_cleanup = on,
    -- Truncation would lock the table for space that is about to be used again.
    vacuum_truncate = off
);

CREATE INDEX jobs_by_lane ON jobs (status, queue_digest, id COLLATE "POSIX") WHERE id <> '';
CREATE INDEX jobs_ready ON jobs (queue_digest, place(priority, id)) WHERE status = 'ready' AND NOT suspect;
CREATE INDEX jobs_suspect ON jobs (place(priority, id)) WHERE status = 'ready' AND suspect;
CREATE INDEX jobs_scheduled ON jobs (run_at) WHERE status = 'scheduled';
CREATE INDEX jobs_by_age
    ON jobs (status, queue_digest, greatest(finished_at, unique_until), id COLLATE "POSIX")
    WHERE finished_at IS NOT NULL;
CREATE INDEX jobs_cancelling ON jobs (cancelling) WHERE cancelling;
CREATE INDEX jobs_by_tag ON jobs (tag, status, queue_digest, id COLLATE "POSIX") WHERE tag IS NOT NULL;
CREATE INDEX jobs_by_limit ON jobs (limit_digest, status, queue_digest, place(priority, id))
    WHERE limited;
CREATE INDEX jobs_by_key ON jobs (unique_key, unique_until)
    WHERE unique_key IS NOT NULL AND status <> 'held' AND (finished_at IS NULL OR unique_until > 0);

-- The digest finds a job in an index. The names settle it, should two pairs share a digest.
CREATE FUNCTION is_for(job jobs, queue text, task text) RETURNS boolean IMMUTABLE LANGUAGE sql AS $$
    SELECT job.queue_digest = digest(task, queue) AND job.task = task AND job.queue = queue
$$;

CREATE FUNCTION is_behind(job jobs, task text, limit_key text) RETURNS boolean IMMUTABLE LANGUAGE sql AS $$
    SELECT job.limited AND job.limit_digest = digest(task, limit_key)
        AND job.task = task AND job.limit_key = limit_key
$$;

CREATE TABLE steps (
    seq    bigint GENERATED ALWAYS AS IDENTITY,
    job    text COLLATE "C" NOT NULL,
    name   text COLLATE "C" NOT NULL,
    result text NOT NULL,
    PRIMARY KEY (job, name)
);

CREATE TABLE aliases (id text COLLATE "C" PRIMARY KEY, original text COLLATE "C" NOT NULL, token text);
CREATE INDEX aliases_by_original ON aliases (original);

CREATE TABLE edges (
    child text COLLATE "C" NOT NULL, parent text COLLATE "C" NOT NULL, is_strict boolean NOT NULL
);
CREATE UNIQUE INDEX edges_by_child ON edges (child, parent COLLATE "POSIX");
CREATE INDEX edges_by_parent ON edges (parent);
-- In a database that publishes all its tables, one with no primary key cannot otherwise change.
ALTER TABLE edges REPLICA IDENTITY FULL;

CREATE TABLE limits (
    task text COLLATE "C" PRIMARY KEY, concurrency bigint, rate bigint, period float8 NOT NULL
);

-- Limit keys whose READY jobs must be chosen again, at once or when their rate frees up.
CREATE TABLE gates (
    task text COLLATE "C", limit_key text COLLATE "C", check_at float8 NOT NULL,
    PRIMARY KEY (task, limit_key)
);
CREATE INDEX gates_by_time ON gates (check_at);

CREATE TABLE rate_buckets (
    task text COLLATE "C", limit_key text COLLATE "C", bucket bigint,
    claims bigint NOT NULL, expires_at float8 NOT NULL,
    PRIMARY KEY (task, limit_key, bucket)
);
CREATE INDEX rate_buckets_by_expiry ON rate_buckets (expires_at);

-- A lane is the jobs of one status, queue and task. Concurrent transactions count in different
-- slots, so that none waits for another's commit.
CREATE TABLE counts (
    status status, queue text COLLATE "C", task text COLLATE "C", slot int,
    jobs bigint NOT NULL,
    head text COLLATE "C",
    PRIMARY KEY (status, queue, task, slot)
) WITH (fillfactor = 20, vacuum_truncate = off);

-- No READY job has a place before its lane's head. Claims start there, past the index entries of
-- the jobs that were claimed since the last vacuum.
CREATE VIEW lanes AS
SELECT status, queue, task, sum(jobs)::bigint AS jobs, min(head) AS head
FROM counts GROUP BY status, queue, task HAVING sum(jobs) > 0;

CREATE TABLE paused (queue text COLLATE "C" PRIMARY KEY);

CREATE TABLE workers (
    id          text COLLATE "C" PRIMARY KEY,
    description jsonb NOT NULL,
    runs_jobs   boolean NOT NULL,
    lingering   boolean NOT NULL DEFAULT false,
    expires_at  timestamptz NOT NULL
);

-- Each worker's latest commit. It is apart from the lease, whose renewal must wait for no commit.
CREATE TABLE commits (worker text COLLATE "C" PRIMARY KEY, number bigint NOT NULL);

-- Jobs written in users' transactions, which may stay open for long and so must lock nothing.
CREATE TABLE inbox (seq bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, jobs jsonb NOT NULL)
WITH (vacuum_truncate = off);

CREATE TABLE schedules (
    id text COLLATE "C" PRIMARY KEY, version text NOT NULL, due_at float8, body text NOT NULL
);
CREATE INDEX schedules_by_time ON schedules (due_at);

CREATE TABLE tallies (
    period bigint, name text COLLATE "C", amount float8 NOT NULL, PRIMARY KEY (period, name)
);
