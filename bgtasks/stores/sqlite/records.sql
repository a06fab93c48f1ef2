-- Reads, and the records that stand beside the jobs: workers, schedules, tallies and dumps.

-- name: columns
-- A read that is :brief never touches the columns that can be large.
jobs.id, task, queue, priority, status,
CASE WHEN :brief THEN '{}'
    ELSE coalesce(payload, (SELECT payload FROM large_payloads AS large WHERE large.id = jobs.id))
END,
envelope, created_at, run_at, started_at, finished_at, tag, jobs.token, run, used, crashes, progress,
CASE WHEN NOT :brief THEN result END,
error,
CASE WHEN :brief THEN '[]' ELSE (
    SELECT json_group_array(failure) FROM (SELECT failure FROM failures WHERE job = jobs.id ORDER BY run)
) END

-- name: get
SELECT value, iif(aliases.id IS NULL, jobs.token, aliases.token), {columns}
FROM json_each(:ids) LEFT JOIN aliases ON aliases.id = value
CROSS JOIN jobs ON jobs.id = coalesce(original, value);

-- name: is_wanted
queue = coalesce(:queue, queue) AND task = coalesce(:task, task)
    AND +status IN (SELECT value FROM json_each(:statuses))

-- name: newest
id < :before ORDER BY id DESC LIMIT :limit

-- name: find
-- The newest of each lane that matches, merged with the held and running jobs that do.
SELECT {columns} FROM (
    SELECT seq, id FROM (SELECT * FROM counts WHERE jobs > 0 AND {is_wanted}) AS lane
    CROSS JOIN jobs ON seq IN (
        SELECT * FROM (SELECT seq FROM {listed_in_lane} AND {newest})
        UNION ALL
        SELECT * FROM (SELECT seq FROM {plain_in_lane} AND {newest})
    )
    UNION ALL
    SELECT seq, id FROM {owned_jobs} AND {is_wanted} AND id < :before
    ORDER BY id DESC LIMIT :limit
) CROSS JOIN jobs USING (seq)
ORDER BY jobs.id DESC;

-- name: find_by_tag
SELECT {columns} FROM jobs WHERE seq IN (
    SELECT seq FROM json_each(:statuses) AS wanted CROSS JOIN jobs ON seq IN (
        SELECT seq FROM jobs INDEXED BY jobs_by_tag
        WHERE tag = :tag AND status = wanted.value AND id < :before
            AND queue = coalesce(:queue, queue) AND task = coalesce(:task, task)
        ORDER BY id DESC LIMIT :limit
    )
    ORDER BY jobs.id DESC LIMIT :limit
)
ORDER BY id DESC;

-- name: steps
SELECT name, result FROM steps WHERE job = :id ORDER BY rowid;

-- name: census
SELECT json_array(
    (
        SELECT json_group_array(json_array(queue, task, status, jobs, oldest)) FROM (
            SELECT queue, task, status, jobs, CASE WHEN status IN ('ready', 'parked') THEN (
                SELECT run_at FROM (
                    SELECT * FROM (SELECT id, run_at FROM {listed_in_lane} ORDER BY id LIMIT 1)
                    UNION ALL
                    SELECT * FROM (SELECT id, run_at FROM {plain_in_lane} ORDER BY id LIMIT 1)
                )
                ORDER BY id LIMIT 1
            ) END AS oldest
            FROM counts AS lane WHERE jobs > 0
            UNION ALL
            SELECT queue, task, status, count(*), NULL FROM {owned_jobs} GROUP BY queue, task, status
        )
    ),
    (SELECT json_group_array(queue) FROM paused),
    (SELECT json_group_array(json(description)) FROM workers)
);

-- name: pause
REPLACE INTO paused VALUES (:queue);

-- name: resume
DELETE FROM paused WHERE queue = :queue;

-- name: workers
SELECT id, lingering FROM workers;

-- name: listeners
-- The other workers that run jobs.
SELECT id FROM workers WHERE id IS NOT :worker AND json_extract(description, '$[4]');

-- name: insert_worker
INSERT INTO workers (id, description) VALUES (:worker, :description);

-- name: linger
UPDATE workers SET lingering = 1 WHERE id = :worker;

-- name: delete_worker
DELETE FROM workers WHERE id = :worker;

-- name: all_schedules
SELECT * FROM schedules ORDER BY id;

-- name: schedule
SELECT * FROM schedules WHERE id = :id;

-- name: due_schedules
SELECT * FROM schedules INDEXED BY schedules_by_time WHERE due_at <= :due_by ORDER BY id;

-- name: put_schedule
REPLACE INTO schedules VALUES (:id, :version, :due_at, :body);

-- name: delete_schedule
DELETE FROM schedules WHERE id = :id;

-- name: tallies
SELECT json_group_array(json_array(period, name, amount)) FROM tallies
WHERE period BETWEEN :first AND :last;

-- name: add_tallies
INSERT INTO tallies
SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]')
FROM json_each(:tallies) WHERE true
ON CONFLICT DO UPDATE SET amount = amount + excluded.amount;

-- name: forget_tallies
DELETE FROM tallies WHERE period > 0 AND period < :before;

-- name: dump
SELECT
    limit_key, unique_key, max(unique_until, 0), suspect, orphan,
    (SELECT json_group_object(parent, strict) FROM edges WHERE child = jobs.id),
    (SELECT json_group_object(id, token) FROM aliases WHERE original = jobs.id),
    (
        SELECT json_group_object(name, result)
        FROM (SELECT name, result FROM steps WHERE job = jobs.id ORDER BY rowid)
    ),
    {columns}
FROM jobs WHERE id > :after ORDER BY id LIMIT :limit;

-- name: load_job
INSERT INTO jobs (
    id, task, queue, priority, status, payload, envelope, created_at, run_at, started_at,
    finished_at, tag, token, run, used, crashes, progress, result, error,
    limit_key, unique_key, unique_until, suspect, orphan
) VALUES (
    :id, :task, :queue, :priority, :status, :payload, :envelope, :created_at, :run_at, :started_at,
    :finished_at, :tag, :token, :run, :used, :crashes, :progress, :result, :error,
    :limit_key, :unique_key, :unique_until, :suspect, :orphan
);

-- name: load_failure
INSERT INTO failures VALUES (?, 0, ?);

-- name: load_step
INSERT INTO steps VALUES (?, ?, ?);

-- name: load_alias
INSERT INTO aliases (original, id, token) VALUES (?, ?, ?);

-- name: load_edge
INSERT INTO edges VALUES (?, ?, ?);

-- name: line_up_loaded
UPDATE jobs SET {line_up} WHERE id IN ({ids}) AND +finished_at IS NULL;
