-- What follows from any change to the jobs: counts, heads, gates to check and news for others.

CREATE FUNCTION texts(list jsonb) RETURNS text[] IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT jsonb_array_elements_text(list));
END $$;

-- Have run() wake the other workers once this transaction has committed.
CREATE FUNCTION announce() RETURNS text LANGUAGE sql AS $$
    SELECT set_config('bgtasks.news', 'yes', true)
$$;

-- A trigger's transition tables hide these. An INSERT has no old jobs, and a DELETE no new ones.
CREATE VIEW old_jobs AS SELECT * FROM jobs WHERE false;
CREATE VIEW new_jobs AS SELECT * FROM jobs WHERE false;

-- Hashing groups a statement's rows faster than sorting, however few the first statement had.
CREATE FUNCTION jobs_changed() RETURNS trigger SET enable_sort = off LANGUAGE plpgsql AS $$
DECLARE
    free_slot int := 1;
    gated boolean;
    news boolean;
BEGIN
    WHILE NOT pg_try_advisory_xact_lock({lock_space}, free_slot) LOOP
        free_slot := free_slot + 1;
    END LOOP;
    WITH moved AS (
        SELECT
            status, queue, task, sum(change) AS jobs, min(head) AS head, bool_or(limited) AS limited,
            max(change) > 0 AS entered
        FROM (
            SELECT status, queue, task, limited, 1, CASE WHEN status = 'ready' THEN place(priority, id) END
            FROM new_jobs
            UNION ALL
            SELECT status, queue, task, limited, -1, NULL FROM old_jobs
        ) AS job (status, queue, task, limited, change, head)
        GROUP BY status, queue, task
    ), counted AS (
        INSERT INTO counts SELECT status, queue, task, free_slot, jobs, head FROM moved
        ON CONFLICT (status, queue, task, slot) DO UPDATE
        SET jobs = counts.jobs + excluded.jobs, head = least(counts.head, excluded.head)
    )
    SELECT bool_or(limited), bool_or(entered AND status BETWEEN 'scheduled' AND 'ready')
    INTO gated, news FROM moved;

    IF gated THEN
        -- A gate with no job behind it has nothing to choose.
        INSERT INTO gates
        SELECT task, limit_key, 0 FROM (
            SELECT task, limit_key FROM new_jobs WHERE limited
            UNION
            SELECT task, limit_key FROM old_jobs WHERE limited
        ) AS gate
        WHERE EXISTS (
            SELECT FROM jobs
            WHERE is_behind(jobs.*, gate.task, gate.limit_key) AND status BETWEEN 'parked' AND 'ready'
            OFFSET 0
        )
        ON CONFLICT (task, limit_key) DO UPDATE SET check_at = 0;
    END IF;
    IF news THEN
        PERFORM announce();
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
                WHERE status = 'ready' AND NOT suspect AND is_for(jobs.*, lane.queue, lane.task)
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
