-- The commit: new jobs, outcomes and claims in one transaction.

-- Whether a commit can do without the exclusive lock. Only that lock's holder adds edges, limits,
-- gates or limited jobs, so the answer stays true for as long as the shared lock is held.
CREATE FUNCTION is_plain(request jsonb, now float8) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    with_limit text[];
    has_edges boolean;
    in_use status[] := '{}';
    any_owned boolean;
    touched text[];
BEGIN
    SELECT ARRAY(SELECT task FROM limits), EXISTS (SELECT FROM edges) INTO with_limit, has_edges;
    IF request ? 'release' THEN
        touched := texts(request->'release');
        IF (SELECT bool_or(unique_key IS NOT NULL) FROM jobs WHERE id = ANY (touched)) THEN
            RETURN false;
        END IF;
    END IF;
    IF with_limit <> '{}' THEN
        in_use := ARRAY(SELECT status FROM lanes WHERE task = ANY (with_limit));
        IF request->'new_tasks' ?| with_limit OR (request ? 'claim' AND 'ready' = ANY (in_use)) THEN
            RETURN false;
        END IF;
        IF (SELECT least(next_scheduled, next_gate) FROM timers) <= now THEN
            RETURN false;
        END IF;
    END IF;

    -- The rest is a look-up for each job that the commit touches, all of which have an owner.
    any_owned := in_use && '{held, running}';
    IF NOT has_edges AND NOT any_owned THEN
        RETURN true;
    END IF;
    touched := touched || texts(request->'drop') || finished_ids(request->'outcomes')
        || ARRAY(SELECT report->>0 FROM jsonb_array_elements(request->'reports') AS report);
    IF has_edges AND EXISTS (SELECT FROM edges WHERE parent = ANY (touched)) THEN
        RETURN false;
    END IF;
    RETURN NOT any_owned
        OR NOT EXISTS (SELECT FROM jobs WHERE id = ANY (touched) AND task = ANY (with_limit));
END $$;

CREATE FUNCTION finished_ids(outcomes jsonb) RETURNS text[] IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN ARRAY(SELECT jsonb_array_elements_text(alike->3) FROM jsonb_array_elements(outcomes) AS alike);
END $$;

-- Whether the job of an attempt, which starts [id, run], is being cancelled. NULL if it is not mine.
CREATE FUNCTION is_cancelling(attempt jsonb, me text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT cancelling FROM jobs WHERE id = attempt->>0 AND run = (attempt->1)::int AND owner = me
    );
END $$;

CREATE FUNCTION store_reports(reports jsonb, me text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    latest jsonb := (
        SELECT jsonb_object_agg(report->>0, report->2) FROM jsonb_array_elements(reports) AS report
        WHERE is_cancelling(report, me) IS NOT NULL
    );
BEGIN
    UPDATE jobs SET progress = latest->>id WHERE id = ANY (ARRAY(SELECT jsonb_object_keys(latest)));
END $$;

CREATE FUNCTION store_steps(list jsonb, me text, now float8) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    children jsonb;
BEGIN
    WITH accepted AS MATERIALIZED (
        SELECT step FROM jsonb_array_elements(list) AS step WHERE is_cancelling(step, me) IS NOT NULL
    ), inserted AS (
        INSERT INTO steps (job, name, result) SELECT step->>0, step->>2, step->>3 FROM accepted
        ON CONFLICT DO NOTHING
    )
    SELECT jsonb_agg(job) INTO children FROM accepted, jsonb_array_elements(step->4) AS job;
    IF children IS NOT NULL THEN
        PERFORM admit(children, me, now);
    END IF;
END $$;

-- Outcomes come in groups, [run, status, used, ids]. If any of a group has more to say, four maps
-- by id follow: run_at, result, error and failure.
-- Each of `parents` is [id, run, jobs]. Counts those accepted.
CREATE FUNCTION finish(outcomes jsonb, parents jsonb, me text, now float8, plain boolean)
RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    children jsonb;
    their_run int;
    ending status;
    now_used int;
    ids text[];
    run_ats jsonb;
    results jsonb;
    errors jsonb;
    new_failures jsonb;
    updated int;
    accepted int := 0;
BEGIN
    IF parents IS NOT NULL THEN
        SELECT jsonb_agg(job) INTO children
        FROM jsonb_array_elements(parents) AS parent, jsonb_array_elements(parent->2) AS job
        WHERE NOT is_cancelling(parent, me);
    END IF;
    FOR their_run, ending, now_used, ids, run_ats, results, errors, new_failures IN
        SELECT
            (alike->0)::int, (alike->>1)::status, (alike->2)::int,
            ARRAY(SELECT jsonb_array_elements_text(alike->3)), alike->4, alike->5, alike->6, alike->7
        FROM jsonb_array_elements(outcomes) AS alike
    LOOP
        -- A job that runs again passes through 'scheduled', and is lined up with the others due.
        UPDATE jobs SET
            status = CASE WHEN cancelling THEN 'cancelled' ELSE ending END,
            finished_at = CASE WHEN cancelling OR ending <> 'scheduled' THEN now END,
            unique_until = CASE WHEN status = 'held' THEN 0 ELSE unique_until END,
            used = now_used, owner = NULL, cancelling = false, limited = false,
            run_at = coalesce((run_ats->>id)::float8, run_at),
            result = CASE WHEN NOT cancelling THEN results->>id END,
            error = coalesce(errors->>id, CASE WHEN ending IN ('scheduled', 'cancelled') THEN error END),
            failures = CASE WHEN new_failures ? id THEN failures || (new_failures->>id) ELSE failures END
        WHERE id = ANY (ids) AND run = their_run AND owner = me;
        GET DIAGNOSTICS updated = ROW_COUNT;
        accepted := accepted + updated;
    END LOOP;
    -- Edges first, so that no new job merges into a child that is about to be cancelled.
    IF NOT plain THEN
        PERFORM settle(now, parents => finished_ids(outcomes)) WHERE EXISTS (SELECT FROM edges);
    END IF;
    IF children IS NOT NULL THEN
        PERFORM admit(children, me, now);
    END IF;
    RETURN accepted;
END $$;

CREATE VIEW timers AS SELECT
    (SELECT run_at FROM jobs WHERE status = 'scheduled' ORDER BY run_at LIMIT 1) AS next_scheduled,
    (SELECT check_at FROM gates ORDER BY check_at LIMIT 1) AS next_gate;

-- Do what a change has left to do: line up due jobs and balance limits. Says when more is due.
CREATE FUNCTION tidy(now float8) RETURNS float8 LANGUAGE plpgsql AS $$
DECLARE
    due timers;
BEGIN
    SELECT * INTO due FROM timers;
    IF due.next_scheduled <= now THEN
        -- Many jobs that fall due together are lined up over several commits, to keep each short.
        PERFORM line_up(ARRAY(
            SELECT id FROM jobs WHERE status = 'scheduled' AND run_at <= now
            ORDER BY run_at LIMIT 5000 FOR UPDATE SKIP LOCKED
        ), now);
        SELECT * INTO due FROM timers;
    END IF;
    IF due.next_gate <= now THEN
        PERFORM balance(now);
        SELECT * INTO due FROM timers;
    END IF;
    RETURN least(due.next_scheduled, due.next_gate);
END $$;

CREATE FUNCTION apply_commit(request jsonb, me text, now float8, plain boolean)
RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    dropped text[];
    accepted int := 0;
    next_due float8;
    claims record;
BEGIN
    INSERT INTO commits VALUES (me, (request->'number')::bigint)
    ON CONFLICT (worker) DO UPDATE SET number = excluded.number WHERE commits.number <= excluded.number;
    IF NOT FOUND THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = 'a later commit has overtaken this one';
    END IF;
    IF NOT EXISTS (SELECT FROM workers WHERE id = me) THEN
        PERFORM renew(request->'worker');
    END IF;

    IF request ? 'hold' THEN
        PERFORM admit(request->'hold', me, now, held => true);
    END IF;
    IF request ? 'insert' THEN
        PERFORM admit(request->'insert', me, now);
    END IF;
    IF request ? 'drop' THEN
        dropped := held_by(me, texts(request->'drop'));
        PERFORM remove(dropped);
        PERFORM settle(now, parents => dropped);
    END IF;
    IF request ? 'release' THEN
        PERFORM release_held(texts(request->'release'), me, now);
    END IF;
    IF request ? 'reports' THEN
        PERFORM store_reports(request->'reports', me);
    END IF;
    IF request ? 'steps' THEN
        PERFORM store_steps(request->'steps', me, now);
    END IF;
    IF request ? 'outcomes' THEN
        accepted := finish(request->'outcomes', request->'parents', me, now, plain);
    END IF;
    next_due := tidy(now);
    claims := claim(request->'claim', me, now);

    RETURN json_build_array(
        claims.batches,
        ARRAY(SELECT id FROM jobs WHERE cancelling AND owner = me),
        accepted,
        least(next_due, claims.next_due)
    );
END $$;
