-- How jobs bear on each other: unique keys, edges and limits.

-- name: set_keys
-- Debouncing is asked for once, at release, so until then a window of -1 stands for it.
UPDATE jobs SET unique_key = json_extract(value, '$[1]'), unique_until = json_extract(value, '$[2]')
FROM json_each(:keys) WHERE jobs.id = json_extract(value, '$[0]');

-- name: held_with_keys
SELECT json_group_array(json_array(id, unique_key, unique_until < 0, {key_would_hold}))
FROM (SELECT * FROM jobs WHERE {mine} ORDER BY id);

-- name: holds_key
unique_key = wanted.value AND status <> 'held' AND (finished_at IS NULL OR unique_until > 0)

-- name: key_holders
SELECT json_group_array(json_array(unique_key, id, run > 0 OR finished_at IS NOT NULL)) FROM (
    SELECT unique_key, jobs.id, run, finished_at FROM json_each(:keys) AS wanted
    CROSS JOIN jobs INDEXED BY jobs_by_key ON {holds_key} AND unique_until <= 0
    UNION ALL
    SELECT unique_key, jobs.id, run, finished_at FROM json_each(:keys) AS wanted
    CROSS JOIN jobs INDEXED BY jobs_by_key ON {holds_key} AND unique_until > :now
);

-- name: unready
UPDATE jobs SET status = 'waiting' WHERE id = :original AND status IN ('ready', 'parked');

-- name: hand_over
UPDATE jobs SET (payload, envelope, run_at, limit_key) = (
    SELECT payload, envelope, run_at, limit_key FROM jobs WHERE id = :id
) WHERE id = :original;

-- name: forget_large_payload
DELETE FROM large_payloads WHERE id = :original;

-- name: hand_over_large_payload
UPDATE large_payloads SET id = :original WHERE id = :id;

-- name: line_up_original
UPDATE jobs SET {line_up} WHERE id = :original AND status <> 'held';

-- name: insert_aliases
INSERT INTO aliases
SELECT jobs.id, merged.value, token FROM json_each(:merged) AS merged
CROSS JOIN jobs ON jobs.id = merged.key;

-- name: repoint_edges
UPDATE OR REPLACE edges SET parent = (SELECT original FROM aliases WHERE id = edges.parent)
WHERE parent IN ({ids})
RETURNING child;

-- name: insert_edges
INSERT INTO edges
SELECT
    json_extract(value, '$[0]'),
    coalesce(
        (SELECT original FROM aliases WHERE aliases.id = json_extract(value, '$[1]')),
        json_extract(value, '$[1]')
    ),
    json_extract(value, '$[2]')
FROM json_each(:edges) WHERE true
ON CONFLICT DO NOTHING;

-- name: edges_touching
SELECT json_group_array(json_array(child, parent, strict, (SELECT status FROM jobs WHERE id = parent)))
FROM (
    SELECT edges.* FROM json_each(:parents) CROSS JOIN edges ON edges.parent = value
    UNION ALL
    SELECT edges.* FROM json_each(:children) CROSS JOIN edges ON edges.child = value
);

-- name: delete_edges
DELETE FROM edges WHERE (child, parent) IN (
    SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(:edges)
);

-- name: make_orphans
UPDATE jobs SET orphan = 1 WHERE id IN ({ids}) AND +finished_at IS NULL;

-- name: stop_waiting
UPDATE jobs SET {line_up}, run_at = max(run_at, :now)
WHERE id IN ({ids}) AND +status = 'waiting'
    AND (orphan OR NOT EXISTS (SELECT 1 FROM edges WHERE child = jobs.id));

-- name: limits
SELECT * FROM limits;

-- name: set_limit
REPLACE INTO limits VALUES (:task, :concurrency, :rate, :period);

-- name: delete_limit
DELETE FROM limits WHERE task = :task;

-- name: apply_limit
UPDATE jobs SET
    limited = :limited,
    status = CASE WHEN status = 'running' THEN status WHEN :limited THEN 'parked' ELSE 'ready' END
WHERE seq IN (
    SELECT seq FROM counts AS lane CROSS JOIN {listed_in_lane}
        AND lane.status IN ('ready', 'parked') AND lane.task = :task
    UNION ALL
    SELECT seq FROM counts AS lane CROSS JOIN {plain_in_lane} AND lane.task = :task
    UNION ALL
    SELECT seq FROM {owned_jobs} AND +status = 'running' AND task = :task
);

-- name: due_lines
SELECT json_group_array(json_array(task, queue, concurrency, rate)) FROM (
    SELECT DISTINCT limits.task, queue, concurrency, rate FROM counts CROSS JOIN limits USING (task)
    WHERE status IN ('ready', 'parked') AND jobs > 0
        AND limits.task IN (SELECT task FROM gates INDEXED BY gates_by_time WHERE check_at <= :now)
);

-- name: of_gate
limited AND jobs.task = :task AND jobs.limit_key = gates.limit_key

-- name: behind_gate
jobs INDEXED BY jobs_in_line WHERE {of_gate}

-- name: live_buckets
rate_buckets
WHERE rate_buckets.task = :task AND rate_buckets.limit_key = gates.limit_key AND expires_at > :now

-- name: gate_lines
-- One PARKED job more than the window holds shows whether any are left behind.
SELECT json_group_array(json_array(
    limit_key,
    (SELECT count(*) FROM jobs INDEXED BY jobs_past_gate WHERE {of_gate} AND status = 'running'),
    (SELECT coalesce(sum(claims), 0) FROM {live_buckets}),
    (
        SELECT json_group_array(json_array(-priority, id, seq, 1))
        FROM {behind_gate} AND status = 'ready' AND queue = :queue
    ),
    (
        SELECT json_group_array(json_array(-priority, id, seq, 0)) FROM (
            SELECT priority, id, seq FROM {behind_gate} AND status = 'parked' AND queue = :queue
            ORDER BY priority DESC, id LIMIT :window + 1
        )
    )
))
FROM gates INDEXED BY gates_by_time
WHERE check_at <= :now AND task = :task
    AND EXISTS (
        SELECT 1 FROM {behind_gate} AND (status = 'ready' OR status = 'parked') AND queue = :queue
    );

-- name: swap_ready_and_parked
UPDATE jobs SET status = iif(status = 'ready', 'parked', 'ready') WHERE seq IN ({ids});

-- name: clear_due_gates
DELETE FROM gates WHERE check_at <= :now;

-- name: set_gate_timers
REPLACE INTO gates
SELECT task, limit_key, min(expires_at) FROM json_each(:gates) CROSS JOIN rate_buckets
ON task = json_extract(value, '$[0]') AND limit_key = json_extract(value, '$[1]')
WHERE +expires_at > :now GROUP BY task, limit_key;

-- name: count_claims
INSERT INTO rate_buckets
SELECT task, limit_key, CAST(:now * :buckets / period AS INTEGER), 1, :now + period
FROM jobs CROSS JOIN limits USING (task) WHERE seq IN ({ids}) AND rate IS NOT NULL
ON CONFLICT DO UPDATE SET claims = claims + 1, expires_at = max(expires_at, excluded.expires_at);

-- name: prune_buckets
DELETE FROM rate_buckets WHERE expires_at <= :now;
