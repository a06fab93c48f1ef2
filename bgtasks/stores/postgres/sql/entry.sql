-- The ways in: run() for the store, and enlist() for users' transactions.
--
-- One advisory lock orders all changes to jobs. Commits of plain jobs share it: they touch only
-- rows that their worker owns or that SKIP LOCKED gave them. Whatever involves unique keys, edges
-- or limits, or acts on another worker's jobs, holds it alone. It is never upgraded, which could
-- deadlock: the operation starts again in a new transaction.

-- Take the shared lock if the operation needs it, and say whether it needs the exclusive one.
CREATE FUNCTION needs_exclusive(operation text, request jsonb, now float8)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    CASE operation
    WHEN 'commit' THEN
        PERFORM pg_advisory_xact_lock_shared({lock_space}, 0);
        RETURN EXISTS (SELECT FROM inbox) OR NOT is_plain(request, now);
    WHEN 'get', 'find', 'census', 'dump' THEN
        RETURN EXISTS (SELECT FROM inbox);
    WHEN 'recover' THEN
        RETURN EXISTS (
            SELECT FROM workers WHERE expires_at < to_timestamp((request->'expired_by')::float8)
        );
    ELSE
        RETURN false;
    END CASE;
END $$;

-- Returns the reply, or NULL to be called again with `exclusive`. A function's settings last only
-- as long as its call, which suits a pooler that keeps no session.
CREATE FUNCTION dispatch(operation text, request jsonb, ticket bigint, exclusive boolean)
RETURNS text
SET search_path = "{schema}", pg_temp
SET lock_timeout = '{timeout}s'
SET extra_float_digits = 1
SET jit = off
SET plan_cache_mode = force_generic_plan
SET max_parallel_workers_per_gather = 0
SET enable_seqscan = off
SET enable_bitmapscan = off
SET enable_hashjoin = off
SET enable_mergejoin = off
LANGUAGE plpgsql AS $$
DECLARE
    me text := request->'worker'->>0;
    now float8 := request->>'now';
    most bigint := request->>'limit';
    reply json;
BEGIN
    -- A client that grows impatient looks for this lock, to tell long work from an outage.
    PERFORM pg_advisory_xact_lock(ticket);
    IF exclusive THEN
        PERFORM pg_advisory_xact_lock({lock_space}, 0);
        PERFORM drain_inbox(now);
    ELSIF needs_exclusive(operation, request, now) THEN
        RETURN NULL;
    END IF;

    CASE operation
    WHEN 'commit' THEN
        IF request ? 'compact' THEN
            PERFORM compact_counts();
        END IF;
        reply := apply_commit(request, me, now, plain => NOT exclusive);
    WHEN 'renew' THEN
        PERFORM renew(request->'worker');
    WHEN 'expire' THEN
        UPDATE workers SET expires_at = '-infinity' WHERE id = me;
    WHEN 'linger' THEN
        UPDATE workers SET lingering = true WHERE id = me;
    WHEN 'leave' THEN
        PERFORM retire(me, NULL, now);
    WHEN 'recover' THEN
        reply := CASE WHEN exclusive THEN recover(
            to_timestamp((request->'expired_by')::float8), (request->>'suspect_after')::int, me, now
        ) ELSE 0 END;
    WHEN 'owned' THEN
        -- Wait for a commit that is still at work, though its caller has given up.
        PERFORM FROM commits WHERE worker = me FOR SHARE;
        reply := to_json(ARRAY(SELECT json_build_array(id, status, run, used) FROM owned_by(me)));
    WHEN 'declare' THEN
        PERFORM declare_limits(request->'limits', (request->'replace')::boolean, now);
    WHEN 'cancel' THEN
        reply := cancel_jobs(originals(texts(request->'ids')), now);
    WHEN 'retry' THEN
        reply := retry_jobs(originals(texts(request->'ids')), now);
    WHEN 'delete' THEN
        reply := delete_jobs(originals(texts(request->'ids')), now);
    WHEN 'pause' THEN
        INSERT INTO paused VALUES (request->>'queue') ON CONFLICT DO NOTHING;
    WHEN 'resume' THEN
        DELETE FROM paused WHERE queue = request->>'queue';
        PERFORM announce();
    WHEN 'prune' THEN
        reply := prune(request->'rules', most, now);
    WHEN 'swap_schedules' THEN
        reply := to_json(swap_schedules(request->'swaps', now));
    WHEN 'add_tallies' THEN
        PERFORM add_tallies(request->'tallies', (request->'forget_before')::bigint);
    WHEN 'load' THEN
        PERFORM load_jobs(request->'dumps', now);
    WHEN 'dump' THEN
        reply := to_json(dump_jobs(request->>'after', most));
    WHEN 'get' THEN
        reply := to_json(get_jobs(texts(request->'ids')));
    WHEN 'find' THEN
        reply := to_json(find_jobs(request->'where', most, request->>'before', (request->'brief')::boolean));
    WHEN 'steps' THEN
        reply := steps_of(request->>'id');
    WHEN 'schedules' THEN
        reply := to_json(list_schedules(request->>'id', (request->>'due_by')::float8));
    WHEN 'census' THEN
        reply := census();
    WHEN 'tallies' THEN
        reply := to_json(ARRAY(
            SELECT json_build_array(period, name, amount) FROM tallies
            WHERE period BETWEEN (request->'first')::bigint AND (request->'last')::bigint
        ));
    WHEN 'time' THEN
        reply := to_json(extract(epoch FROM clock_timestamp()));
    END CASE;
    RETURN coalesce(reply::text, 'null');
END $$;

-- A procedure can commit before it replies. A function would hold its locks until its reply was
-- sent, and so for as long as a frozen client did not read it.
CREATE PROCEDURE run(operation text, request jsonb, ticket bigint, INOUT reply text)
LANGUAGE plpgsql AS $$
DECLARE
    committer text := CASE WHEN operation = 'commit' THEN request->'worker'->>0 ELSE '' END;
    news boolean;
BEGIN
    -- Each statement must see what was committed while this transaction waited for the lock.
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    reply := "{schema}".dispatch(operation, request, ticket, request @> '{"exclusive": true}');
    IF reply IS NULL THEN
        COMMIT AND CHAIN;
        reply := "{schema}".dispatch(operation, request, ticket, true);
    END IF;

    IF NOT request @> '{"durable": true}' THEN
        SET LOCAL synchronous_commit = off;
    ELSIF current_setting('synchronous_commit') = 'off' THEN
        SET LOCAL synchronous_commit = on;
    END IF;
    news := current_setting('bgtasks.news', true) = 'yes';
    COMMIT AND CHAIN;

    -- NOTIFY holds a lock on the whole server while it commits, so it stays clear of the fsync.
    IF news THEN
        PERFORM pg_notify('{channel}', committer)
        WHERE EXISTS (SELECT FROM "{schema}".workers WHERE runs_jobs AND id <> committer);
        COMMIT;
    END IF;
END $$;

-- Tells this store from one of the same name elsewhere. A row would not do, because a user's
-- snapshot may be older than the store.
CREATE FUNCTION store_identity() RETURNS text STABLE LANGUAGE sql AS $$
    SELECT '{identity} ' || current_database()
$$;

CREATE FUNCTION enlist(expected text, list text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF expected <> "{schema}".store_identity() THEN
        RETURN false;
    END IF;
    INSERT INTO "{schema}".inbox (jobs) VALUES (list::jsonb);
    PERFORM pg_notify('{channel}', '');
    RETURN true;
END $$;
