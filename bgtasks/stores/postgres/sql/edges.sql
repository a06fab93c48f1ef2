-- Jobs that wait for other jobs.

-- Add the edges that the jobs of `list` ask for, if they are among the `fresh` ones.
CREATE FUNCTION add_edges(list jsonb, fresh text[], now float8) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    is_fresh jsonb := jsonb_object(fresh, fresh);
    wanted edges[] := ARRAY(
        SELECT (job->>0, parent, is_strict)::edges
        FROM jsonb_array_elements(list) AS job, LATERAL (
            SELECT jsonb_array_elements_text(job->11->3), true
            UNION ALL
            SELECT job->11->>4, false
        ) AS edge (parent, is_strict)
        WHERE parent <> '' AND is_fresh ? (job->>0)
    );
BEGIN
    IF cardinality(wanted) > 0 THEN
        PERFORM link(wanted, now);
    END IF;
END $$;

-- Some parents may be duplicates, or have finished already. Of two like edges the strict one stays.
CREATE FUNCTION link(wanted edges[], now float8) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO edges
    SELECT child, coalesce((SELECT original FROM aliases WHERE id = parent), parent), bool_or(is_strict)
    FROM unnest(wanted) GROUP BY 1, 2
    ON CONFLICT (child, parent COLLATE "POSIX") DO UPDATE
    SET is_strict = edges.is_strict OR excluded.is_strict;
    PERFORM settle(now, children => ARRAY(SELECT DISTINCT child FROM unnest(wanted)));
END $$;

CREATE FUNCTION repoint_edges(duplicates text[], now float8) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    stale edges[];
BEGIN
    WITH deleted AS (DELETE FROM edges WHERE parent = ANY (duplicates) RETURNING edges AS edge)
    SELECT array_agg(edge) INTO stale FROM deleted;
    IF stale IS NOT NULL THEN
        PERFORM link(stale, now);
    END IF;
END $$;

-- Cancel the jobs that are neither finished nor running, and say which they were.
CREATE FUNCTION cancel_idle(ids text[], now float8) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    WITH cancelled AS (
        UPDATE jobs SET
            status = 'cancelled', finished_at = now, owner = NULL, limited = false,
            unique_until = CASE WHEN status = 'held' THEN 0 ELSE unique_until END
        WHERE id = ANY (ids) AND finished_at IS NULL AND status <> 'running'
        RETURNING id
    )
    SELECT coalesce(array_agg(id), '{}') INTO ids FROM cancelled;
    RETURN ids;
END $$;

CREATE FUNCTION stop_waiting(ids text[], now float8) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WITH freed AS (
        UPDATE jobs SET run_at = greatest(run_at, now)
        WHERE id = ANY (ids) AND status = 'waiting'
            AND (orphan OR NOT EXISTS (SELECT FROM edges WHERE child = jobs.id OFFSET 0))
        RETURNING id
    )
    SELECT array_agg(id) INTO ids FROM freed;
    IF ids IS NOT NULL THEN
        PERFORM line_up(ids, now);
    END IF;
END $$;

-- Act on the edges of these jobs, and then on those of each child that this cancels.
CREATE FUNCTION settle(now float8, parents text[] DEFAULT '{}', children text[] DEFAULT '{}')
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    met tid[];
    freed text[];
    orphans text[];
    doomed text[];
BEGIN
    WHILE cardinality(parents) > 0 OR cardinality(children) > 0 LOOP
        SELECT
            array_agg(address) FILTER (WHERE is_met),
            array_agg(child) FILTER (WHERE is_met OR status IS NULL),
            array_agg(child) FILTER (WHERE is_strict AND status IS NULL),
            array_agg(child) FILTER (WHERE is_strict AND status = 'cancelled')
        INTO met, freed, orphans, doomed
        FROM (
            SELECT ctid AS address, * FROM edges WHERE parent = ANY (parents)
            UNION ALL
            SELECT ctid, * FROM edges WHERE child = ANY (children)
        ) AS edge
        LEFT JOIN LATERAL (SELECT status, finished_at FROM jobs WHERE id = parent OFFSET 0) AS job ON true
        CROSS JOIN LATERAL (
            -- A job is its own parent once the one that it waited for has merged into it.
            SELECT status = 'succeeded' OR child = parent
                OR (NOT is_strict AND (status IS NULL OR finished_at IS NOT NULL))
        ) AS verdict (is_met);

        children := '{}';
        parents := CASE WHEN doomed IS NOT NULL THEN cancel_idle(doomed, now) END;
        IF orphans IS NOT NULL THEN
            UPDATE jobs SET orphan = true WHERE id = ANY (orphans) AND finished_at IS NULL;
        END IF;
        IF freed IS NOT NULL THEN
            DELETE FROM edges WHERE ctid = ANY (met);
            PERFORM stop_waiting(freed, now);
        END IF;
    END LOOP;
END $$;
