-- Concurrency and rate limits: which of a limit key's jobs are READY, and which PARKED.

CREATE FUNCTION declare_limits(declared jsonb, replacing boolean, now float8)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    wanted limits;
    stored limits;
    has_limit boolean;
BEGIN
    FOR wanted IN SELECT key, value->>0, value->>1, value->>2 FROM jsonb_each(declared) LOOP
        has_limit := wanted.period IS NOT NULL;
        SELECT * INTO stored FROM limits WHERE task = wanted.task;
        CONTINUE WHEN CASE WHEN FOUND THEN stored = wanted OR NOT replacing ELSE NOT has_limit END;

        DELETE FROM limits WHERE task = wanted.task;
        INSERT INTO limits SELECT wanted.* WHERE has_limit;
        UPDATE jobs SET
            limited = has_limit,
            status = CASE WHEN status = 'running' THEN status WHEN has_limit THEN 'parked' ELSE 'ready' END
        WHERE ctid = ANY (ARRAY(
            SELECT address FROM lanes AS lane, jobs_in(lane)
            WHERE lane.task = wanted.task AND lane.status IN ('parked', 'ready', 'running')
        ));
    END LOOP;
    PERFORM tidy(now);
END $$;

-- The first jobs of one status behind a gate. The planner inlines this into its caller.
CREATE FUNCTION behind_gate(gate gates, in_queue text, wanted status, most bigint)
RETURNS TABLE (job text, is_ready boolean, job_place text) STABLE LANGUAGE sql AS $$
    SELECT id, status = 'ready', place(priority, id) FROM jobs
    WHERE is_behind(jobs.*, gate.task, gate.limit_key) AND status = wanted
        AND is_for(jobs.*, in_queue, gate.task)
    ORDER BY place(priority, id) LIMIT most
$$;

-- Choose the READY jobs of each gate that is due, and say whether any job moved.
CREATE FUNCTION balance(now float8) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    moving text[];
    timers gates[];
BEGIN
    WITH rooms AS MATERIALIZED (
        SELECT
            gate, queues, frees_at, rate - claims AS rate_room,
            least({limit_window}, concurrency - running, rate - claims) AS room
        FROM (
            SELECT *, ARRAY(
                SELECT DISTINCT queue FROM lanes
                WHERE lanes.task = limits.task AND status IN ('parked', 'ready')
            ) AS queues
            FROM limits OFFSET 0
        ) AS rule
        JOIN (SELECT gates AS gate FROM gates WHERE check_at <= now OFFSET 0) AS due
            ON (gate).task = rule.task
        CROSS JOIN LATERAL (
            SELECT count(*) AS running FROM jobs
            WHERE is_behind(jobs.*, rule.task, (gate).limit_key) AND status = 'running'
        ) AS attempts
        CROSS JOIN LATERAL (
            SELECT
                coalesce(sum(claims) FILTER (WHERE expires_at > now), 0)::bigint AS claims,
                min(expires_at) FILTER (WHERE expires_at > now) AS frees_at
            FROM rate_buckets
            WHERE rule.rate IS NOT NULL AND task = rule.task AND limit_key = (gate).limit_key
        ) AS spent
    )
    SELECT
        array_agg(job) FILTER (WHERE is_ready <> (turn <= room)),
        array_agg(DISTINCT ((gate).task, (gate).limit_key, frees_at)::gates)
            FILTER (WHERE turn > room AND room = rate_room AND frees_at IS NOT NULL)
    INTO moving, timers
    FROM rooms, unnest(queues) AS queue, LATERAL (
        SELECT job, is_ready, row_number() OVER (ORDER BY job_place COLLATE "C") AS turn FROM (
            SELECT * FROM behind_gate(gate, queue, 'ready', NULL)
            UNION ALL
            -- One more than there is room for shows whether any are left behind.
            SELECT * FROM behind_gate(gate, queue, 'parked', greatest(room, 0) + 1)
        ) AS candidates
    ) AS line;

    IF moving IS NOT NULL THEN
        UPDATE jobs SET status = CASE WHEN status = 'ready' THEN 'parked'::status ELSE 'ready' END
        WHERE id = ANY (moving);
    END IF;
    DELETE FROM gates WHERE check_at <= now;
    INSERT INTO gates SELECT * FROM unnest(timers);
    RETURN moving IS NOT NULL;
END $$;

CREATE FUNCTION count_claims(ids text[], now float8) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM limits WHERE rate IS NOT NULL) THEN
        RETURN;
    END IF;
    INSERT INTO rate_buckets
    SELECT task, limit_key, floor(now * {rate_buckets} / period), count(*), now + period
    FROM (SELECT task, limit_key FROM jobs WHERE id = ANY (ids) OFFSET 0) AS claimed
    JOIN limits USING (task)
    WHERE rate IS NOT NULL GROUP BY task, limit_key, period
    ON CONFLICT (task, limit_key, bucket) DO UPDATE SET
        claims = rate_buckets.claims + excluded.claims,
        expires_at = greatest(rate_buckets.expires_at, excluded.expires_at);
END $$;
