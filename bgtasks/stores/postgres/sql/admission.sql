-- How a job gets in and out: insertion, release, the merging of unique calls, and removal.

CREATE FUNCTION limited_tasks() RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT task FROM limits);
END $$;

CREATE FUNCTION originals(ids text[]) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(
        SELECT coalesce((SELECT original FROM aliases WHERE id = asked), asked) FROM unnest(ids) AS asked
    );
END $$;

CREATE FUNCTION is_known(job text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM jobs WHERE id = job) OR EXISTS (SELECT FROM aliases WHERE id = job);
END $$;

CREATE FUNCTION line_up(ids text[], now float8) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    with_limit text[] := limited_tasks();
BEGIN
    UPDATE jobs SET owner = NULL, (status, limited) = (
        SELECT next::status, next = 'parked' FROM (
            SELECT CASE
                WHEN NOT orphan AND EXISTS (SELECT FROM edges WHERE child = jobs.id OFFSET 0)
                    THEN 'waiting'
                WHEN NOT orphan AND run_at > now THEN 'scheduled'
                WHEN task = ANY (with_limit) THEN 'parked'
                ELSE 'ready'
            END AS next OFFSET 0
        ) AS decided
    )
    WHERE id = ANY (ids);
END $$;

CREATE FUNCTION remove(ids text[]) RETURNS int LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM jobs WHERE id = ANY (ids);
    DELETE FROM steps WHERE job = ANY (ids);
    DELETE FROM aliases WHERE original = ANY (ids);
    DELETE FROM edges WHERE child = ANY (ids);
    RETURN cardinality(ids);
END $$;

CREATE FUNCTION held_by(me text, ids text[]) RETURNS text[] LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT id FROM jobs WHERE id = ANY (ids) AND status = 'held' AND owner = me);
END $$;

-- Each job is a NewJob as an array. Element 11 is its Rules, if it has any.
CREATE FUNCTION admit(list jsonb, me text, now float8, held boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    with_limit text[] := limited_tasks();
    ruled text[];
BEGIN
    WITH inserted AS (
        INSERT INTO jobs (
            id, task, queue, priority, payload, envelope, created_at, run_at, tag, token, limit_key,
            unique_key, unique_until, status, limited, owner, queue_digest, limit_digest
        )
        SELECT
            job->>0, job->>1, job->>2, (job->3)::bigint, job->>4, job->>5, (job->>6)::float8,
            run_at, job->>8, job->>9, job->>10,
            nullif(rules->>0, ''),
            CASE
                WHEN nullif(rules->>0, '') IS NULL THEN 0
                WHEN (rules->2)::boolean THEN -1
                ELSE (rules->>1)::float8
            END,
            next, next = 'parked', CASE WHEN next = 'held' THEN me END,
            digest(job->>1, job->>2), digest(job->>1, job->>10)
        FROM (
            SELECT job, run_at, rules, CASE
                -- Rules are applied on release, so a job with any is held at first.
                WHEN held OR rules IS NOT NULL THEN 'held'::status
                WHEN run_at > now THEN 'scheduled'
                WHEN job->>1 = ANY (with_limit) THEN 'parked'
                ELSE 'ready'
            END AS next
            FROM (
                SELECT job, (job->>7)::float8 AS run_at, nullif(job->11, 'null') AS rules
                FROM jsonb_array_elements(list) AS job OFFSET 0
            ) AS parsed
            WHERE rules IS NULL OR NOT is_known(job->>0) OFFSET 0
        ) AS decided
        ON CONFLICT (id) DO NOTHING
        RETURNING id, status
    )
    SELECT array_agg(id) INTO ruled FROM inserted WHERE status = 'held';

    IF ruled IS NULL THEN
        RETURN;
    END IF;
    IF list @? '$[*][11] ? (@ != null)' THEN
        PERFORM add_edges(list, ruled, now);
    END IF;
    IF NOT held THEN
        PERFORM release_held(ruled, me, now);
    END IF;
END $$;

CREATE FUNCTION release_held(ids text[], me text, now float8) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    keyed boolean;
BEGIN
    SELECT array_agg(id), bool_or(unique_key IS NOT NULL) INTO ids, keyed
    FROM jobs WHERE id = ANY (ids) AND status = 'held' AND owner = me;
    IF keyed THEN
        PERFORM merge_duplicates(ids, now);
        ids := held_by(me, ids);
    END IF;
    PERFORM line_up(ids, now);
END $$;

CREATE FUNCTION would_hold_key(job jobs, now float8) RETURNS boolean IMMUTABLE LANGUAGE sql AS $$
    SELECT job.unique_key IS NOT NULL AND (job.unique_until <= 0 OR job.unique_until > now)
$$;

-- A holder is spent once it has been claimed or has finished: its arguments can no longer change.
CREATE FUNCTION key_holders(wanted text, now float8) RETURNS TABLE (id text, spent boolean)
STABLE LANGUAGE sql AS $$
    SELECT id, run > 0 FROM jobs
    WHERE unique_key = wanted AND unique_until <= 0 AND status <> 'held' AND finished_at IS NULL
    UNION ALL
    SELECT id, run > 0 OR finished_at IS NOT NULL FROM jobs
    WHERE unique_key = wanted AND unique_until > now AND status <> 'held' AND unique_until > 0
$$;

CREATE FUNCTION merge_duplicates(ids text[], now float8) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    job record;
    current_key text;
    holder text COLLATE "C";
    holder_is_spent boolean;
    merged aliases[];
    debounced aliases[];
    successors edges[];
    duplicates text[];
BEGIN
    FOR job IN
        SELECT held.*, stored.id AS holder, stored.spent AS holder_is_spent
        FROM (
            SELECT id, token, unique_key, unique_until < 0 AS debounce, would_hold_key(jobs, now)
            FROM jobs WHERE id = ANY (ids) OFFSET 0
        ) AS held
        LEFT JOIN LATERAL (
            SELECT * FROM key_holders(unique_key, now) ORDER BY id COLLATE "POSIX" DESC LIMIT 1
        ) AS stored ON true
        WHERE unique_key IS NOT NULL ORDER BY unique_key, held.id
    LOOP
        IF job.unique_key IS DISTINCT FROM current_key THEN
            current_key := job.unique_key;
            holder := job.holder;
            holder_is_spent := job.holder_is_spent;
        END IF;
        IF holder IS NULL OR (job.debounce AND holder_is_spent) THEN
            IF holder IS NOT NULL THEN
                successors := successors || (job.id, holder, false)::edges;
            END IF;
            IF job.would_hold_key AND (holder IS NULL OR job.id > holder) THEN
                holder := job.id;
                holder_is_spent := false;
            END IF;
        ELSE
            merged := merged || (job.id, holder, job.token)::aliases;
            IF job.debounce THEN
                debounced := debounced || (job.id, holder, job.token)::aliases;
            END IF;
        END IF;
    END LOOP;

    IF debounced IS NOT NULL THEN
        PERFORM hand_over(debounced, now);
    END IF;
    IF successors IS NOT NULL THEN
        PERFORM link(successors, now);
    END IF;
    IF merged IS NOT NULL THEN
        duplicates := ARRAY(SELECT id FROM unnest(merged));
        PERFORM remove(duplicates);
        INSERT INTO aliases SELECT * FROM unnest(merged);
        PERFORM repoint_edges(duplicates, now);
    END IF;
END $$;

-- Each original takes the arguments of its latest duplicate.
CREATE FUNCTION hand_over(debounced aliases[], now float8) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    latest jsonb := (SELECT jsonb_object_agg(original, id ORDER BY id) FROM unnest(debounced));
    takers text[] := ARRAY(SELECT jsonb_object_keys(latest));
BEGIN
    UPDATE jobs SET (payload, envelope, run_at, limit_key, limit_digest) = (
        SELECT payload, envelope, run_at, limit_key, digest(jobs.task, limit_key) FROM jobs AS duplicate
        WHERE duplicate.id = latest->>jobs.id
    )
    WHERE id = ANY (takers);
    PERFORM line_up(ARRAY(SELECT id FROM jobs WHERE id = ANY (takers) AND status <> 'held'), now);
END $$;

-- Admit what users' transactions have committed. A read has no `now`, and goes by the jobs' own.
CREATE FUNCTION drain_inbox(now float8) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    list jsonb;
    made_at float8;
BEGIN
    WHILE EXISTS (SELECT FROM inbox) LOOP
        WITH taken AS (
            DELETE FROM inbox WHERE seq = ANY (ARRAY(SELECT seq FROM inbox ORDER BY seq LIMIT 1000))
            RETURNING seq, jobs
        )
        SELECT jsonb_agg(job ORDER BY seq), max((job->>6)::float8) INTO list, made_at
        FROM taken, jsonb_array_elements(jobs) AS job;
        PERFORM admit(list, 'inbox', coalesce(now, made_at));
        PERFORM tidy(coalesce(now, made_at));
        -- Stop once caught up, or busy writers could keep this transaction going for ever.
        EXIT WHEN jsonb_array_length(list) < 1000;
    END LOOP;
END $$;
