-- The number and size of each line's jobs in each state.

-- Processing jobs are tallied as pending, so that a claim changes no tally.
CREATE FUNCTION tallied(_state state) RETURNS state LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN _state IN ('in_lane', 'processing') THEN 'pending' ELSE _state END
$$;

-- The sum of these rows is the tally of each line and state. `bytes` is right only for the finished states.
CREATE VIEW tally_parts AS
SELECT state, line, jobs, bytes FROM tally_totals
UNION ALL SELECT state, line, jobs, bytes FROM tally_changes WHERE number > (SELECT tallied FROM meta);

-- Adds the changes to the totals, once there are many. It does not wait for the lock, which its caller may not hold.
-- It is declared as a write because `finish_write`, which calls it, has no search path.
CREATE FUNCTION fold_tallies() $WRITES AS $$ BEGIN
  IF (SELECT max(number) FROM tally_changes) >= (SELECT tallied FROM meta) + $CHANGES_TO_FOLD THEN
    IF pg_try_advisory_xact_lock(lock_space(), $JOBS_AREA) THEN
      WITH changes AS (
        DELETE FROM tally_changes WHERE number > (SELECT tallied FROM meta) RETURNING *
      ), added AS (
        INSERT INTO tally_totals AS total SELECT state, line, sum(jobs), sum(bytes) FROM changes GROUP BY state, line
        ON CONFLICT (state, line) DO UPDATE SET jobs = total.jobs + excluded.jobs, bytes = total.bytes + excluded.bytes
      )
      UPDATE meta SET tallied = greatest(tallied, (SELECT max(number) FROM changes));
    END IF;
  END IF;
  RETURN NULL;
END $$;
