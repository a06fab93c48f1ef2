-- Reads. Each is one statement, and so sees one moment.

-- The jobs of a lane, through jobs_by_lane. The planner inlines this into its caller.
CREATE FUNCTION jobs_in(lane lanes)
RETURNS TABLE (address tid, id text, owner text, run int, used int) STABLE LANGUAGE sql AS $$
    SELECT ctid, id, owner, run, used FROM jobs
    WHERE status = lane.status AND is_for(jobs.*, lane.queue, lane.task) AND id <> '' OFFSET 0
$$;

-- A JobRow as an array. A brief one never touches the columns that can be large.
CREATE FUNCTION job_row(job jobs, brief boolean DEFAULT false) RETURNS json STABLE LANGUAGE sql AS $$
    SELECT json_build_array(
        job.id, job.task, job.queue, job.priority, job.status,
        CASE WHEN brief THEN '{}' ELSE job.payload END,
        job.envelope, job.created_at, job.run_at, job.started_at, job.finished_at, job.tag, job.token,
        job.run, job.used, job.crashes, job.progress,
        CASE WHEN NOT brief THEN job.result END,
        job.error,
        CASE WHEN brief THEN '{}' ELSE coalesce(job.failures, '{}') END
    )
$$;

CREATE FUNCTION get_jobs(ids text[]) RETURNS json[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT json_build_array(
            asked, CASE WHEN original IS NULL THEN (job).token ELSE duplicate.token END, job_row(job)
        )
        FROM unnest(ids) AS asked
        LEFT JOIN LATERAL (SELECT * FROM aliases WHERE id = asked OFFSET 0) AS duplicate ON true
        CROSS JOIN LATERAL (
            SELECT jobs AS job FROM jobs WHERE id = coalesce(original, asked) OFFSET 0
        ) AS found
    );
END $$;

-- The newest of each lane that matches, merged. `filter` is a Filter as an array.
CREATE FUNCTION find_jobs(filter jsonb, most bigint, before text, brief boolean)
RETURNS json[] LANGUAGE plpgsql AS $$
DECLARE
    wanted_tag text := filter->>3;
BEGIN
    RETURN ARRAY(
        SELECT job_row(jobs, brief) FROM jobs WHERE ctid = ANY (ARRAY(
            SELECT newest.ctid FROM lanes AS lane, LATERAL (
                (
                    SELECT ctid, id FROM jobs
                    WHERE wanted_tag IS NULL AND id <> '' AND id COLLATE "POSIX" < before
                        AND status = lane.status AND is_for(jobs.*, lane.queue, lane.task)
                    ORDER BY id COLLATE "POSIX" DESC LIMIT most
                ) UNION ALL (
                    SELECT ctid, id FROM jobs
                    WHERE tag = wanted_tag AND id COLLATE "POSIX" < before
                        AND status = lane.status AND is_for(jobs.*, lane.queue, lane.task)
                    ORDER BY id COLLATE "POSIX" DESC LIMIT most
                )
            ) AS newest
            WHERE filter->0 ? lane.status::text
                AND lane.task = coalesce(filter->>1, lane.task)
                AND lane.queue = coalesce(filter->>2, lane.queue)
            ORDER BY id DESC LIMIT most
        ))
        ORDER BY id COLLATE "POSIX" DESC
    );
END $$;

CREATE FUNCTION steps_of(wanted text) RETURNS json STABLE LANGUAGE sql AS $$
    SELECT coalesce(json_object_agg(name, result ORDER BY seq), '{}') FROM steps WHERE job = wanted
$$;

CREATE FUNCTION list_schedules(wanted text, due_by float8) RETURNS json[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT json_build_array(id, version, due_at, body) FROM (
            SELECT * FROM schedules WHERE id = wanted
            UNION ALL
            SELECT * FROM schedules WHERE wanted IS NULL AND due_at <= due_by
            UNION ALL
            SELECT * FROM schedules WHERE wanted IS NULL AND due_by IS NULL
            OFFSET 0
        ) AS matching
        ORDER BY id COLLATE "POSIX"
    );
END $$;

CREATE FUNCTION census() RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN json_build_array(
        ARRAY(
            SELECT json_build_array(
                queue, task, status, jobs,
                CASE WHEN status IN ('ready', 'parked') THEN (
                    SELECT run_at FROM jobs
                    WHERE status = lane.status AND is_for(jobs.*, lane.queue, lane.task) AND id <> ''
                    ORDER BY id COLLATE "POSIX" LIMIT 1
                ) END
            )
            FROM lanes AS lane
        ),
        ARRAY(SELECT queue FROM paused ORDER BY queue),
        ARRAY(SELECT description FROM workers WHERE expires_at >= clock_timestamp() ORDER BY id),
        ARRAY(
            SELECT setting FROM unnest(ARRAY['fsync', 'autovacuum']) AS setting
            WHERE current_setting(setting) = 'off'
        )
    );
END $$;

CREATE FUNCTION dump_jobs(after text, most bigint) RETURNS json[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT json_build_array(
            job_row(jobs), limit_key, unique_key, greatest(unique_until, 0), suspect, orphan,
            (SELECT coalesce(json_object_agg(parent, is_strict), '{}') FROM edges WHERE child = jobs.id),
            (SELECT coalesce(json_object_agg(id, token), '{}') FROM aliases WHERE original = jobs.id),
            steps_of(id)
        )
        FROM jobs WHERE ctid = ANY (ARRAY(SELECT ctid FROM jobs WHERE id > after ORDER BY id LIMIT most))
        ORDER BY id COLLATE "POSIX"
    );
END $$;
