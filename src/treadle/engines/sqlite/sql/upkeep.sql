-- Timers, expired rate counts and retention. Each call does a bounded piece of the work.

-- The jobs that `fire_timers` or `prune_excess` is working on.
CREATE TEMP TABLE maintenance_batch (key INTEGER PRIMARY KEY);

-- Acts on one job whose timer is due. An expired job is cancelled, a retained job can be pruned again, and a job that
-- was held back gets its state anew.
PROCEDURE fire_timer (key, state, expired) BEGIN
  UPDATE $jobs SET timer = NULL, state = iif(state = $RETAINED, $COMPLETED, state) WHERE key = NEW.key;
  INSERT INTO cancel_job SELECT NEW.key, $EXPIRED WHERE NEW.expired;
  INSERT INTO assign_state VALUES (iif(NEW.state IN $UNCLAIMED AND NEW.state <> $PENDING AND NOT NEW.expired, NEW.key, NULL));
END;

-- Fires a bounded number of the timers that are due, earliest first, and notifies workers. Plain scheduled jobs become
-- pending in one statement.
PROCEDURE fire_timers (now) WHEN EXISTS (SELECT 1 FROM $jobs WHERE timer <= NEW.now) BEGIN
  DELETE FROM maintenance_batch;
  INSERT INTO maintenance_batch
  SELECT key FROM (  -- A change of state writes the whole row again, history and result included.
    SELECT key, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before
    FROM (SELECT key, ifnull(octet_length(history), 0) + ifnull(length(result), 0) AS bytes FROM $jobs WHERE timer <= NEW.now ORDER BY timer LIMIT $TIMERS_AT_ONCE)
  )
  WHERE bytes_before < $MAX_BATCH_BYTES;
  UPDATE $jobs SET state = $PENDING, timer = NULL WHERE key IN maintenance_batch AND +state = $SCHEDULED AND special IS NULL AND expires IS NULL;
  INSERT INTO fire_timer
  SELECT key, state, state IN $UNCLAIMED AND history IS NULL AND ifnull(expires <= NEW.now, false)
  FROM maintenance_batch CROSS JOIN $jobs USING (key) WHERE timer IS NOT NULL;
  INSERT INTO notify_workers VALUES (true);
END;

-- Unparks lanes whose wait for a rate is over, and deletes starts that no longer count. It does a bounded number of
-- each.
PROCEDURE expire_quotas (now)
WHEN EXISTS (SELECT 1 FROM $lanes WHERE timer <= NEW.now) OR EXISTS (SELECT 1 FROM $starts WHERE until <= NEW.now) BEGIN
  UPDATE $lanes SET parked = NULL, timer = NULL
  WHERE (line, lane) IN (SELECT line, lane FROM $lanes WHERE timer <= NEW.now LIMIT $ROWS_AT_ONCE);
  DELETE FROM $starts WHERE (quota, number) IN (SELECT quota, number FROM $starts WHERE until <= NEW.now LIMIT $ROWS_AT_ONCE);
END;

-- The number and size of the jobs that retention applies to.
CREATE TEMP VIEW prunable_totals (jobs, bytes) AS SELECT total(jobs), total(bytes) FROM $tallies WHERE state = $COMPLETED OR state = $CANCELLED;

-- Takes the fields of a `Retention`, and deletes a piece of the oldest finished jobs that are past it. It also deletes a
-- piece of the kept names that have expired.
PROCEDURE prune (age, jobs, bytes, keep_after) BEGIN
  DELETE FROM $kept_names WHERE rowid IN (SELECT rowid FROM $kept_names WHERE until <= (SELECT now FROM clock) LIMIT $ROWS_AT_ONCE);
  INSERT INTO prune_excess
  SELECT now, NEW.age, CAST(jobs - NEW.jobs AS INTEGER), bytes - NEW.bytes, ifnull(NEW.keep_after, $NO_LIMIT) FROM clock, prunable_totals;
END;

-- Deletes a bounded number of the oldest jobs that finished by `latest` and are older than `age` or among the extra
-- jobs or bytes. A job that a dependant may still need is retained instead, with a timer to look at it again.
PROCEDURE prune_excess (now, age, extra_jobs, extra_bytes, latest) BEGIN
  DELETE FROM maintenance_batch;
  INSERT INTO maintenance_batch
  SELECT key FROM (
    SELECT key, since, row_number() OVER oldest AS number, sum(bytes) OVER oldest - bytes AS bytes_before
    FROM (
      SELECT key, since, bytes FROM $jobs INDEXED BY $jobs_by_end
      WHERE (state = $COMPLETED OR state = $CANCELLED)
        AND since <= min(NEW.latest, iif(NEW.extra_jobs > 0 OR NEW.extra_bytes > 0, $NO_LIMIT, NEW.now - NEW.age))
      ORDER BY since LIMIT iif(NEW.extra_jobs > 0 AND NEW.extra_bytes <= 0, min(NEW.extra_jobs, $ROWS_AT_ONCE), $ROWS_AT_ONCE)
    )
    WINDOW oldest AS (ROWS UNBOUNDED PRECEDING)
  )
  WHERE (since <= NEW.now - NEW.age OR number <= NEW.extra_jobs OR bytes_before < NEW.extra_bytes)
    AND bytes_before < $MAX_CLAIM_BYTES;
  UPDATE $jobs AS job SET state = $RETAINED, timer = NEW.now + max($SOONEST_RECHECK, min(NEW.age, $LATEST_RECHECK))
  WHERE key IN maintenance_batch AND special AND +state = $COMPLETED AND EXISTS (
    SELECT 1 FROM $edges CROSS JOIN $jobs ON key = child WHERE parent = job.key AND state NOT IN $SUCCEEDED
  );
  DELETE FROM $jobs WHERE key IN maintenance_batch AND +state <> $RETAINED;
END;
