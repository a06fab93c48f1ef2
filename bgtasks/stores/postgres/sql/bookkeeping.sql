-- What follows from any change to the jobs: counts, heads, gates to check and news for others.

CREATE FUNCTION texts(list jsonb) RETURNS text[] IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT jsonb_array_elements_text(list));
END $$;

-- Have run() wake the other workers once this transaction has committed.
CREATE FUNCTION announce() RETURNS text LANGUAGE sql AS $$
    SELECT set_config('bgtasks.news', 'yes', true)
$$;

CREATE TYPE movement AS (
    status status, queue text COLLATE "C", task text COLLATE "C", gate text COLLATE "C",
    jobs bigint, head text COLLATE "C"
);

CREATE FUNCTION record_movements(movements movement[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    free_slot int := 1;
    gated boolean;
    news boolean;
BEGIN
    WHILE NOT pg_try_advisory_xact_lock({lock_space}, free_slot) LOOP
        free_slot := free_slot + 1;
    END LOOP;
    WITH counted AS (
        INSERT INTO counts
        SELECT status, queue, task, free_slot, sum(jobs), min(head) FROM unnest(movements)
        GROUP BY status, queue, task
        ON CONFLICT (status, queue, task, slot) DO UPDATE
        SET jobs = counts.jobs + excluded.jobs, head = least(counts.head, excluded.head)
    )
    SELECT bool_or(gate IS NOT NULL), bool_or(jobs > 0 AND status IN ('scheduled', 'parked', 'ready'))
    INTO gated, news FROM unnest(movements);

    IF gated THEN
        INSERT INTO gates
        SELECT DISTINCT task, gate, 0 FROM unnest(movements) WHERE gate IS NOT NULL
        ON CONFLICT (task, limit_key) DO UPDATE SET check_at = 0;
    END IF;
    IF news THEN
        PERFORM announce();
    END IF;
END $$;

-- Hashing groups a statement's rows faster than sorting, however few the first statement had.
CREATE FUNCTION jobs_changed() RETURNS trigger SET enable_sort = off LANGUAGE plpgsql AS $$
DECLARE
    movements movement[];
BEGIN
    IF TG_OP <> 'DELETE' THEN
        movements := ARRAY(
            SELECT (
                status, queue, task, CASE WHEN limited THEN limit_key END, count(*),
                min(place(priority, id)) FILTER (WHERE status = 'ready')
            )::movement
            FROM new_jobs GROUP BY status, queue, task, CASE WHEN limited THEN limit_key END
        );
    END IF;
    IF TG_OP <> 'INSERT' THEN
        movements := movements || ARRAY(
            SELECT (status, queue, task, CASE WHEN limited THEN limit_key END, -count(*), NULL)::movement
            FROM old_jobs GROUP BY status, queue, task, CASE WHEN limited THEN limit_key END
        );
    END IF;
    IF cardinality(movements) > 0 THEN
        PERFORM record_movements(movements);
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER jobs_added AFTER INSERT ON jobs
REFERENCING NEW TABLE AS new_jobs EXECUTE FUNCTION jobs_changed();

CREATE TRIGGER jobs_moved AFTER UPDATE ON jobs
REFERENCING OLD TABLE AS old_jobs NEW TABLE AS new_jobs EXECUTE FUNCTION jobs_changed();

CREATE TRIGGER jobs_removed AFTER DELETE ON jobs
REFERENCING OLD TABLE AS old_jobs EXECUTE FUNCTION jobs_changed();

-- Gather each lane's slots into one, and move its head up to its first job. Only the holder of
-- the exclusive lock knows that no job is on its way to an earlier place.
CREATE FUNCTION compact_counts() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    compacted counts[] := ARRAY(
        SELECT (
            lane.status, lane.queue, lane.task, 1, lane.jobs,
            CASE WHEN lane.status = 'ready' THEN (
                SELECT place(priority, id) FROM jobs
                WHERE status = 'ready' AND NOT suspect AND queue = lane.queue AND task = lane.task
                    AND place(priority, id) >= lane.head
                ORDER BY place(priority, id) LIMIT 1
            ) END
        )::counts
        FROM lanes AS lane
    );
BEGIN
    DELETE FROM counts WHERE counts <> ALL (compacted);
    INSERT INTO counts SELECT * FROM unnest(compacted) ON CONFLICT DO NOTHING;
END $$;
