-- Claims, which under the shared lock run side by side.

-- Make mine those of the candidates that no one else has taken. `claimed` has a list for each
-- field of Claimed: JSON looks up a type once for an array, but for every value of a row.
CREATE FUNCTION take(
    candidates tid[], in_queue text, tasks text[], me text, now float8,
    OUT claimed json, OUT taken int, OUT under_limit text[]
) LANGUAGE plpgsql AS $$
DECLARE
    -- As a variable, the status keeps the planner from the index of READY jobs.
    ready CONSTANT status := 'ready';
BEGIN
    WITH started AS (
        UPDATE jobs SET status = 'running', owner = me, run = run + 1, started_at = now, progress = NULL
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM jobs
            -- Since it was read, a candidate's address may have gone to another job.
            WHERE ctid = ANY (candidates) AND status = ready AND queue = in_queue AND task = ANY (tasks)
            FOR UPDATE SKIP LOCKED
        ))
        RETURNING id, task, queue, payload, envelope, run, used, crashes, orphan, run_at, priority, limited
    )
    SELECT
        json_build_array(
            array_agg(id), array_agg(task), array_agg(queue), array_agg(payload), array_agg(envelope),
            array_agg(run), array_agg(used), array_agg(crashes), array_agg(orphan), array_agg(run_at)
        ),
        count(*),
        array_agg(id) FILTER (WHERE limited)
    INTO claimed, taken, under_limit FROM (SELECT * FROM started ORDER BY priority DESC, id) AS in_order;
END $$;

-- `room` is a Claim as an array. Each of the `batches` is what take() claimed.
CREATE FUNCTION claim(room jsonb, me text, now float8, OUT batches json[], OUT next_due float8)
LANGUAGE plpgsql AS $$
DECLARE
    may_take_suspect boolean := room->3;
    line record;
    slots bigint;
    candidates tid[];
    passed text COLLATE "C";
    batch record;
    under_limit text[];
BEGIN
    batches := '{}';
    IF room IS NULL THEN
        RETURN;
    END IF;
    FOR line IN
        SELECT queue, array_agg(task) AS tasks, array_agg(head) AS heads FROM lanes
        WHERE status = 'ready' AND room->0 ? task AND queue <> ALL (ARRAY(SELECT queue FROM paused))
        GROUP BY queue ORDER BY queue
    LOOP
        slots := coalesce(room->1->line.queue, room->2);
        passed := '';
        under_limit := NULL;
        WHILE slots > 0 AND passed IS NOT NULL LOOP
            candidates := NULL;
            IF may_take_suspect AND passed = '' THEN
                SELECT ARRAY[ctid] INTO candidates FROM jobs
                WHERE status = 'ready' AND suspect AND queue = line.queue AND task = ANY (line.tasks)
                ORDER BY place(priority, id) LIMIT 1 FOR UPDATE SKIP LOCKED;
                may_take_suspect := NOT FOUND;
            END IF;
            IF candidates IS NULL THEN
                -- The best of each task, merged: unknown tasks cost nothing, however many jobs
                -- they have. Locking comes after the merge, so as to hide no job that stays.
                SELECT array_agg(ctid), CASE WHEN count(*) = slots THEN max(job_place) END
                INTO candidates, passed
                FROM (
                    SELECT best.* FROM unnest(line.tasks, line.heads) AS lane (task, head), LATERAL (
                        SELECT ctid, place(priority, id) AS job_place FROM jobs
                        WHERE status = 'ready' AND NOT suspect AND is_for(jobs.*, line.queue, lane.task)
                            AND place(priority, id) >= lane.head AND place(priority, id) > passed
                        ORDER BY place(priority, id) LIMIT slots
                    ) AS best
                    ORDER BY job_place LIMIT slots
                ) AS merged;
                EXIT WHEN candidates IS NULL;
            END IF;
            batch := take(candidates, line.queue, line.tasks, me, now);
            CONTINUE WHEN batch.taken = 0;
            batches := batches || batch.claimed;
            under_limit := under_limit || batch.under_limit;
            slots := slots - batch.taken;
        END LOOP;

        IF under_limit IS NOT NULL THEN
            PERFORM count_claims(under_limit, now);
            IF (SELECT next_gate FROM timers) <= now THEN
                next_due := least(next_due, CASE WHEN balance(now) THEN now END);
            END IF;
            next_due := least(next_due, (SELECT next_gate FROM timers));
        END IF;
    END LOOP;
END $$;
