-- Workers' leases, and what becomes of their jobs when they go.

-- Also registers a worker that is new, or that was taken for dead. `worker` is a Worker as an array.
CREATE FUNCTION renew(worker jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO workers (id, description, runs_jobs, expires_at)
    VALUES (worker->>0, worker, (worker->4)::boolean, clock_timestamp() + make_interval(secs => {lease}))
    ON CONFLICT (id) DO UPDATE SET expires_at = excluded.expires_at;
END $$;

CREATE FUNCTION owned_by(me text) RETURNS TABLE (id text, status status, run int, used int)
STABLE LANGUAGE sql AS $$
    SELECT job.id, lane.status, run, used FROM lanes AS lane, jobs_in(lane) AS job
    WHERE lane.status IN ('held', 'running') AND owner = me
$$;

-- Take back a worker's jobs and count them. With no `suspect_after`, count no crash.
CREATE FUNCTION retire(gone text, suspect_after int, now float8) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    running text[];
    held text[];
BEGIN
    SELECT
        coalesce(array_agg(id) FILTER (WHERE status = 'running'), '{}'),
        coalesce(array_agg(id) FILTER (WHERE status = 'held'), '{}')
    INTO running, held FROM owned_by(gone);

    UPDATE jobs SET
        status = CASE WHEN cancelling THEN 'cancelled'::status ELSE 'scheduled' END,
        finished_at = CASE WHEN cancelling THEN now END,
        run_at = least(run_at, now),
        crashes = crashes + (suspect_after IS NOT NULL)::int,
        suspect = suspect OR coalesce(crashes + 1 >= suspect_after, false),
        owner = NULL, cancelling = false, limited = false
    WHERE id = ANY (running);
    PERFORM settle(now, parents => running);
    PERFORM release_held(held, gone, now);
    PERFORM tidy(now);

    DELETE FROM workers WHERE id = gone;
    DELETE FROM commits WHERE worker = gone;
    RETURN cardinality(running) + cardinality(held);
END $$;

CREATE FUNCTION recover(expired_by timestamptz, suspect_after int, me text, now float8)
RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    dead workers;
    recovered int := 0;
BEGIN
    -- A row that is locked is being renewed.
    FOR dead IN
        SELECT * FROM workers WHERE expires_at < expired_by AND id IS DISTINCT FROM me
        ORDER BY id FOR UPDATE SKIP LOCKED
    LOOP
        recovered := recovered + retire(dead.id, CASE WHEN NOT dead.lingering THEN suspect_after END, now);
    END LOOP;
    RETURN recovered;
END $$;
