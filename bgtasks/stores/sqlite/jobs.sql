-- The life of a job. Lists go in and out as one JSON value, because Python gives up the GIL for
-- each row that it binds or fetches, and beside a busy event loop it is slow to get it back.
-- CROSS JOIN and INDEXED BY fix the plans, which must not depend on statistics.

-- name: ids
SELECT value FROM json_each(:ids)

-- name: originals
SELECT coalesce((SELECT original FROM aliases WHERE aliases.id = value), value) FROM json_each(:ids)

-- name: owned_jobs
jobs INDEXED BY jobs_owned WHERE status IN ('held', 'running')

-- name: listed_in_lane
-- A lane is a row of `counts`. Its jobs are these and the next, each in order of id.
jobs INDEXED BY jobs_by_status
WHERE jobs.status <> 'held' AND jobs.status <> 'running'
    AND (jobs.status <> 'ready' OR priority OR suspect)
    AND jobs.status = lane.status AND jobs.queue = lane.queue AND jobs.task = lane.task

-- name: plain_in_lane
jobs INDEXED BY jobs_ready
WHERE lane.status = 'ready' AND jobs.status = 'ready' AND priority = 0 AND suspect = 0
    AND jobs.queue = lane.queue AND jobs.task = lane.task

-- name: has_limit
EXISTS (SELECT 1 FROM limits WHERE limits.task = jobs.task)

-- name: place_in_line
CASE
    WHEN NOT orphan AND EXISTS (SELECT 1 FROM edges WHERE child = jobs.id) THEN 'waiting'
    WHEN NOT orphan AND run_at > :now THEN 'scheduled'
    WHEN {has_limit} THEN 'parked'
    ELSE 'ready'
END

-- name: line_up
limited = {has_limit}, status = {place_in_line}

-- name: insert
-- Bound rows cost half as much as taking JSON apart. A row with no id is padding, which keeps the
-- number of prepared statements small; 0 stands for NULL, which Python is slow to bind.
-- Before the rows come the worker, whether the jobs are held, and the time.
INSERT INTO jobs (
    id, task, queue, priority, payload, envelope, created_at, run_at, tag, token, limit_key,
    owner, limited, status
)
SELECT
    id, task, queue, priority, payload, envelope, created_at, run_at, tag, token, limit_key,
    ?, {has_limit},
    CASE
        WHEN ? THEN 'held'
        WHEN run_at > ? THEN 'scheduled'
        WHEN {has_limit} THEN 'parked'
        ELSE 'ready'
    END
FROM (
    SELECT
        column1 AS id, column2 AS task, column3 AS queue, column4 AS priority,
        nullif(column5, 0) AS payload, nullif(column6, 0) AS envelope, column7 AS created_at,
        column8 AS run_at, nullif(column9, 0) AS tag, nullif(column10, 0) AS token,
        column11 AS limit_key
    FROM (VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?))
) AS jobs
WHERE id <> ''
ON CONFLICT DO NOTHING;

-- name: known
SELECT json_group_array(value) FROM json_each(:ids)
WHERE EXISTS (SELECT 1 FROM jobs WHERE jobs.id = value)
    OR EXISTS (SELECT 1 FROM aliases WHERE aliases.id = value);

-- name: insert_large_payload
INSERT INTO large_payloads VALUES (:id, :payload) ON CONFLICT DO NOTHING;

-- name: mine
owner = :worker AND +status = 'held' AND id IN ({ids})

-- name: release_plain
UPDATE jobs SET {line_up} WHERE {mine} AND unique_key IS NULL;

-- name: release
UPDATE jobs SET {line_up} WHERE {mine};

-- name: drop
DELETE FROM jobs WHERE {mine};

-- name: attempt_is_mine
jobs.id = json_extract(value, '$[0]') AND run = json_extract(value, '$[1]')
    AND owner = :worker AND +status IN ('running', 'held')

-- name: accepted
SELECT json_group_array(json_array(jobs.id, run, cancelling))
FROM json_each(:attempts) CROSS JOIN jobs ON {attempt_is_mine};

-- name: report
UPDATE jobs SET progress = json_extract(value, '$[2]')
FROM json_each(:reports) WHERE {attempt_is_mine};

-- name: insert_steps
INSERT INTO steps
SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]')
FROM json_each(:steps) WHERE true
ON CONFLICT DO NOTHING;

-- name: insert_failures
INSERT INTO failures
SELECT jobs.id, run, json_extract(value, '$[2]')
FROM json_each(:failures) CROSS JOIN jobs ON {attempt_is_mine};

-- name: succeed
-- A short cut through `finish` for the commonest outcome, a success with no details.
UPDATE jobs SET status = 'succeeded', finished_at = :now, used = :used, result = NULL, error = NULL
WHERE id IN ({ids}) AND run = :run AND owner = :worker AND +status = 'running' AND NOT cancelling;

-- name: finish
-- Outcomes that are alike, as an object from each id to its details, which most do not have.
-- A job that runs again passes through 'scheduled', and is lined up with the others that are due.
UPDATE jobs SET
    status = iif(cancelling, 'cancelled', :status),
    finished_at = iif(cancelling OR :status <> 'scheduled', :now, NULL),
    used = :used,
    run_at = coalesce(json_extract(value, '$[0]'), run_at),
    result = iif(cancelling, NULL, json_extract(value, '$[1]')),
    error = coalesce(json_extract(value, '$[2]'), iif(:status IN ('succeeded', 'dead'), NULL, error)),
    unique_until = iif(status = 'held', 0, unique_until),
    cancelling = 0
FROM json_each(:details)
WHERE jobs.id = key AND run = :run AND owner = :worker AND +status IN ('running', 'held');

-- name: survey
-- All that a commit needs to know to skip the work that it does not have to do.
-- The times stay out of the JSON, which would round them.
SELECT
    (SELECT min(run_at) FROM jobs INDEXED BY jobs_scheduled WHERE status = 'scheduled'),
    (SELECT min(check_at) FROM gates),
    json_array(
        EXISTS (SELECT 1 FROM edges),
        EXISTS (SELECT 1 FROM limits WHERE rate IS NOT NULL),
        EXISTS (SELECT 1 FROM jobs INDEXED BY jobs_ready WHERE status = 'ready' AND suspect = 1),
        (SELECT json_group_array(id) FROM {owned_jobs} AND cancelling = 1 AND owner = :worker),
        (
            SELECT json_group_array(json_array(queue, task)) FROM counts
            WHERE status = 'ready' AND jobs > 0 AND queue NOT IN paused
        )
    );

-- name: line_up_due
UPDATE jobs SET {line_up} WHERE seq IN (
    SELECT seq FROM jobs INDEXED BY jobs_scheduled
    WHERE status = 'scheduled' AND run_at <= :now ORDER BY run_at LIMIT :limit
);

-- name: candidates
-- SQLite is slow to print a float, so the time is in microseconds.
json_group_array(json_array(
    -priority, id, seq, limited, task, queue, payload, envelope, run + 1, used, crashes, orphan,
    CAST(run_at * 1e6 AS INTEGER)
))

-- name: restrictions
SELECT json_array(
    (SELECT json_group_array(task) FROM limits), (SELECT json_group_array(queue) FROM paused)
);

-- name: ready_jobs
jobs INDEXED BY jobs_ready WHERE status = 'ready' AND suspect = :suspect AND queue = :queue

-- name: best
ORDER BY priority DESC, id LIMIT :limit

-- name: best_of_task
SELECT {candidates} FROM (SELECT * FROM {ready_jobs} AND task = :task {best});

-- name: best_of_tasks
-- The best of each task, merged: unknown tasks cost nothing, however many jobs they have.
SELECT {candidates} FROM (
    SELECT seq FROM (SELECT value FROM json_each(:tasks)) AS known
    CROSS JOIN jobs ON seq IN (SELECT seq FROM {ready_jobs} AND task = known.value {best})
    {best}
) CROSS JOIN jobs USING (seq);

-- name: start
status = 'running', owner = :worker, run = run + 1, started_at = :now, progress = NULL

-- name: claim
UPDATE jobs SET {start} WHERE seq IN ({ids});

-- name: claim_held
UPDATE jobs SET {start} WHERE {mine};

-- name: large_payloads
SELECT id, payload FROM large_payloads WHERE id IN ({ids});

-- name: owned
SELECT json_group_array(json_array(id, status, run, used)) FROM {owned_jobs} AND owner = :worker;

-- name: interrupt
UPDATE jobs SET
    status = iif(cancelling, 'cancelled', 'scheduled'),
    finished_at = iif(cancelling, :now, NULL),
    run_at = min(run_at, :now),
    crashes = crashes + :crashed,
    suspect = suspect OR (:crashed AND crashes + 1 >= :suspect_after),
    cancelling = 0
WHERE id IN ({ids});

-- name: ask_to_stop
UPDATE jobs SET cancelling = 1 WHERE id IN ({originals}) AND +status = 'running';

-- name: cancel
UPDATE jobs SET
    status = 'cancelled', finished_at = :now, unique_until = iif(status = 'held', 0, unique_until)
WHERE id IN ({originals}) AND +finished_at IS NULL AND status <> 'running'
RETURNING id;

-- name: key_would_hold
(unique_until <= 0 OR unique_until > :now)

-- name: retryable
SELECT id, unique_key, {key_would_hold} FROM jobs
WHERE id IN ({originals}) AND +status IN ('dead', 'cancelled') ORDER BY id;

-- name: revive
UPDATE jobs SET
    status = 'waiting', run_at = :now, used = 0, crashes = 0, suspect = 0, orphan = 0,
    error = NULL, finished_at = NULL
WHERE id IN ({ids});

-- name: delete
DELETE FROM jobs WHERE id IN ({originals}) AND +status NOT IN ('held', 'running') RETURNING id;

-- name: count_scope
SELECT json_group_array(json_array(status, task, jobs)) FROM json_each(:scope) CROSS JOIN counts
ON status = json_extract(value, '$[0]') AND task = json_extract(value, '$[1]') AND jobs > 0;

-- name: expired
jobs AS old INDEXED BY jobs_by_age
WHERE finished_at IS NOT NULL AND max(finished_at, unique_until) <= :until
    AND NOT EXISTS (SELECT 1 FROM edges WHERE parent = old.id)

-- name: prune_pair
DELETE FROM jobs WHERE seq IN (
    SELECT seq FROM {expired} AND status = :status AND task = :task
    ORDER BY max(finished_at, unique_until) LIMIT :limit
);

-- name: prune_pairs
DELETE FROM jobs WHERE seq IN (
    SELECT seq FROM json_each(:scope) AS pair CROSS JOIN jobs ON seq IN (
        SELECT seq FROM {expired}
            AND status = json_extract(pair.value, '$[0]') AND task = json_extract(pair.value, '$[1]')
        ORDER BY max(finished_at, unique_until) LIMIT :limit
    )
    ORDER BY max(finished_at, unique_until), jobs.id LIMIT :limit
);

-- name: prune_counts
DELETE FROM counts WHERE jobs = 0;
