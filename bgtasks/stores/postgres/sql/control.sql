-- The changes besides the commit: job control, retention, schedules, tallies and loading.

CREATE FUNCTION cancel_jobs(ids text[], now float8) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    stopping int;
BEGIN
    UPDATE jobs SET cancelling = true WHERE id = ANY (ids) AND status = 'running';
    GET DIAGNOSTICS stopping = ROW_COUNT;
    IF stopping > 0 THEN
        PERFORM announce();
    END IF;
    ids := cancel_idle(ids, now);
    PERFORM settle(now, parents => ids);
    PERFORM tidy(now);
    RETURN stopping + cardinality(ids);
END $$;

CREATE FUNCTION retry_jobs(ids text[], now float8) RETURNS int LANGUAGE plpgsql AS $$
BEGIN
    ids := ARRAY(
        SELECT id FROM (
            -- Of several jobs with one free key, the first that can hold it keeps out the rest.
            SELECT id, min(id) FILTER (WHERE would_hold_key(jobs, now)) OVER same_key AS taker
            FROM jobs
            WHERE id = ANY (ids) AND status IN ('dead', 'cancelled') AND NOT EXISTS (
                SELECT FROM key_holders(unique_key, now) AS holder WHERE holder.id <> jobs.id OFFSET 0
            )
            WINDOW same_key AS (PARTITION BY unique_key)
        ) AS candidates
        WHERE taker IS NULL OR id <= taker
    );
    UPDATE jobs SET
        status = 'waiting', run_at = now, used = 0, crashes = 0, suspect = false, orphan = false,
        error = NULL, finished_at = NULL
    WHERE id = ANY (ids);
    PERFORM settle(now, children => ids);
    PERFORM stop_waiting(ids, now);
    PERFORM tidy(now);
    RETURN cardinality(ids);
END $$;

CREATE FUNCTION delete_jobs(ids text[], now float8) RETURNS int LANGUAGE plpgsql AS $$
BEGIN
    ids := ARRAY(SELECT id FROM jobs WHERE id = ANY (ids) AND owner IS NULL);
    PERFORM remove(ids);
    PERFORM settle(now, parents => ids);
    PERFORM tidy(now);
    RETURN cardinality(ids);
END $$;

-- `scope` lists [status, task] pairs.
CREATE FUNCTION prune_oldest(scope jsonb, until float8, most bigint) RETURNS int LANGUAGE plpgsql AS $$
BEGIN
    RETURN remove(ARRAY(
        SELECT id FROM jsonb_array_elements(scope) AS pair
        JOIN lanes AS lane ON lane.status = (pair->>0)::status AND lane.task = pair->>1, LATERAL (
            SELECT id, greatest(finished_at, unique_until) AS age FROM jobs
            WHERE finished_at IS NOT NULL AND status = lane.status AND is_for(jobs.*, lane.queue, lane.task)
                AND greatest(finished_at, unique_until) <= until
                AND NOT EXISTS (SELECT FROM edges WHERE parent = jobs.id OFFSET 0)
            ORDER BY age, id COLLATE "POSIX" LIMIT most
        ) AS oldest
        ORDER BY age, id LIMIT most
    ));
END $$;

-- Each rule is a Retention as an array.
CREATE FUNCTION prune(rules jsonb, most bigint, now float8) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    rule record;
    pruned int;
    excess bigint;
    total int := 0;
BEGIN
    FOR rule IN
        SELECT value->0 AS scope, (value->>1)::float8 AS before, (value->>2)::bigint AS keep
        FROM jsonb_array_elements(rules)
    LOOP
        pruned := 0;
        IF rule.before IS NOT NULL THEN
            -- A window that ends after `now` is still open.
            pruned := prune_oldest(rule.scope, least(rule.before, now), most);
        END IF;
        SELECT sum(jobs) - rule.keep INTO excess
        FROM jsonb_array_elements(rule.scope) AS pair
        JOIN counts ON status = (pair->>0)::status AND task = pair->>1;
        IF excess > 0 THEN
            pruned := pruned + prune_oldest(rule.scope, now, least(excess, most - pruned));
        END IF;
        total := total + pruned;
    END LOOP;
    DELETE FROM rate_buckets WHERE expires_at <= now;
    PERFORM compact_counts();
    RETURN total;
END $$;

-- Each swap is a Swap as an array.
CREATE FUNCTION swap_schedules(swaps jsonb, now float8) RETURNS boolean[] LANGUAGE plpgsql AS $$
DECLARE
    swap jsonb;
    holds boolean;
    applied boolean[] := '{}';
BEGIN
    FOR swap IN SELECT jsonb_array_elements(swaps) LOOP
        holds := swap->>1 IS NOT DISTINCT FROM (SELECT version FROM schedules WHERE id = swap->>0);
        applied := applied || holds;
        CONTINUE WHEN NOT holds;
        DELETE FROM schedules WHERE id = swap->>0;
        INSERT INTO schedules SELECT swap->>0, swap->2->>1, (swap->2->>2)::float8, swap->2->>3
        WHERE swap->2 <> 'null';
        PERFORM announce();
    END LOOP;
    PERFORM admit(jsonb_agg(job), 'schedule', now)
    FROM jsonb_array_elements(swaps) WITH ORDINALITY AS listed (one, nth), jsonb_array_elements(one->3) AS job
    WHERE applied[nth];
    PERFORM tidy(now);
    RETURN applied;
END $$;

CREATE FUNCTION add_tallies(list jsonb, forget_before bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Writers take turns, in a lock of their own, so that they cannot deadlock over rows.
    PERFORM pg_advisory_xact_lock({lock_space}, -1);
    INSERT INTO tallies
    SELECT (tally->0)::bigint, tally->>1, sum((tally->>2)::float8) FROM jsonb_array_elements(list) AS tally
    GROUP BY 1, 2
    ON CONFLICT (period, name) DO UPDATE SET amount = tallies.amount + excluded.amount;
    DELETE FROM tallies WHERE period > 0 AND period < forget_before;
END $$;

-- Each dump is an object with the columns of a job, and its edges, aliases and steps.
CREATE FUNCTION load_jobs(dumps jsonb, now float8) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    unfinished text[];
BEGIN
    SELECT jsonb_agg(dump) INTO dumps FROM jsonb_array_elements(dumps) AS dump
    WHERE NOT is_known(dump->>'id');

    WITH inserted AS (
        INSERT INTO jobs
        SELECT job.* FROM jsonb_array_elements(dumps) AS dump,
            jsonb_populate_record(NULL::jobs, dump || jsonb_build_object(
                'queue_digest', digest(dump->>'task', dump->>'queue'),
                'limit_digest', digest(dump->>'task', dump->>'limit_key'),
                'cancelling', false, 'limited', false
            )) AS job
        RETURNING id, finished_at
    )
    SELECT array_agg(id) INTO unfinished FROM inserted WHERE finished_at IS NULL;

    INSERT INTO steps (job, name, result)
    SELECT dump->>'id', step->>0, step->>1
    FROM jsonb_array_elements(dumps) AS dump, jsonb_array_elements(dump->'steps') AS step;
    INSERT INTO aliases
    SELECT key, dump->>'id', duplicate.value
    FROM jsonb_array_elements(dumps) AS dump, jsonb_each_text(dump->'aliases') AS duplicate
    ON CONFLICT DO NOTHING;
    INSERT INTO edges
    SELECT dump->>'id', key, edge.value::boolean
    FROM jsonb_array_elements(dumps) AS dump, jsonb_each(dump->'edges') AS edge;

    PERFORM line_up(unfinished, now);
    PERFORM tidy(now);
END $$;
