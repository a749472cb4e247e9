-- What users do to stored jobs and queues.

-- Marks the session that runs this job as not synced, so that its worker resyncs and learns that it has lost the job.
PROCEDURE revoke (key) BEGIN
  UPDATE $sessions SET synced = 0 WHERE session = (SELECT session FROM $jobs WHERE key = NEW.key);
END;

-- Cancels an unfinished job and publishes the event. A running job is revoked, and its attempt is recorded as
-- interrupted. `cause` is as in `Details`, and defaults to the job's caller if that is cancelled.
PROCEDURE cancel_job (key, cause) WHEN NEW.key IS NOT NULL BEGIN
  INSERT INTO revoke VALUES (NEW.key);
  UPDATE $jobs SET state = $CANCELLED, session = NULL, since = (SELECT now FROM clock), timer = NULL,
      cause = ifnull(NEW.cause, (SELECT key FROM $jobs AS above WHERE above.key = $jobs.caller AND above.state = $CANCELLED)),
      history = iif(state = $PROCESSING, ifnull(history, '') || json_object(
        'outcome', 'interrupted', 'worker', (SELECT name FROM $sessions AS holder WHERE holder.session = $jobs.session),
        'started', since / 1e6, 'finished', (SELECT now / 1e6 FROM clock)
      ) || char(10), history)
  WHERE key = NEW.key;
  INSERT INTO publish_job_event VALUES ('cancelled', NEW.key, 1);
END;

-- Lets a job run again, with `note` added to its history, and adds its key to `reply`. It does nothing if the job has a
-- dead parent.
PROCEDURE retry_job (key, note) WHEN NOT EXISTS (SELECT 1 FROM dead_parents WHERE child = NEW.key) BEGIN
  INSERT INTO reply (key) VALUES (NEW.key);
  UPDATE $jobs SET due = NULL, expires = NULL, progress = NULL, history = ifnull(history, '') || NEW.note
  WHERE key = NEW.key;
  INSERT INTO assign_state VALUES (NEW.key);
END;

-- Deletes a job along with any unique name that it keeps, and revokes it first if it is running.
PROCEDURE delete_job (key) BEGIN
  INSERT INTO revoke VALUES (NEW.key);
  DELETE FROM $kept_names WHERE name = (SELECT uniq FROM $jobs WHERE key = NEW.key) AND key = NEW.key;
  DELETE FROM $failures WHERE key = NEW.key;
  DELETE FROM $jobs WHERE key = NEW.key;
END;

-- The jobs that a change is about, with their positions among its keys. Those that are `left_over` are for a later call.
CREATE TEMP TABLE to_change (position INTEGER PRIMARY KEY, key INTEGER UNIQUE, bytes INTEGER, left_over INTEGER);

-- Cancels, retries or deletes those jobs in `keys` that are in one of `states`, and gives the changed keys in `reply`.
-- It stops at the bound on bytes, and marks the rest in `to_change`. A call with no keys only continues the work that
-- earlier calls left.
PROCEDURE change (action, keys, states, note) BEGIN
  DELETE FROM reply;
  DELETE FROM to_change;
  -- Deleting a completed job before all its dependants are resolved would cancel the rest, so it must wait.
  INSERT OR IGNORE INTO to_change
  SELECT wanted.key, job.key, iif(NEW.action = 'delete', bytes, 0) + ifnull(octet_length(history), 0),
         NEW.action = 'delete' AND state IN $SUCCEEDED AND EXISTS (SELECT 1 FROM $chores WHERE parent = job.key)
  FROM json_each(NEW.keys) AS wanted CROSS JOIN $jobs AS job ON job.key = wanted.value
  WHERE +state IN (SELECT value FROM json_each(NEW.states));
  UPDATE to_change SET left_over = true WHERE position >= (
    SELECT min(position) FROM (SELECT position, left_over, sum(bytes) OVER (ORDER BY position) - bytes AS bytes_before FROM to_change)
    WHERE left_over OR bytes_before >= $MAX_BATCH_BYTES
  );
  INSERT INTO reply (key) SELECT key FROM to_change WHERE NOT left_over AND NEW.action <> 'retry';
  INSERT INTO cancel_job SELECT key, NULL FROM reply WHERE NEW.action = 'cancel';
  INSERT INTO delete_job SELECT key FROM reply WHERE NEW.action = 'delete';
  INSERT INTO retry_job SELECT key, NEW.note FROM to_change WHERE NOT left_over AND NEW.action = 'retry' ORDER BY position;
  INSERT INTO resolve_dependants VALUES ($DEPENDANTS_AT_ONCE);
  INSERT INTO sweep_steps VALUES ($ROWS_AT_ONCE);
  INSERT INTO notify_workers VALUES (true);
END;

-- Pauses or resumes a queue, and notifies workers.
PROCEDURE pause (queue, paused) BEGIN
  DELETE FROM $paused WHERE queue = NEW.queue;
  INSERT INTO $paused SELECT NEW.queue WHERE NEW.paused;
  INSERT INTO notify_workers VALUES (true);
END;

-- Moves the store's clock forward by `span`, for tests. Leases move with the clock, so no session expires.
PROCEDURE advance_clock (span) BEGIN
  UPDATE $meta SET clock_offset = clock_offset + NEW.span, bell = bell + 1;
  UPDATE $sessions SET expires = expires + NEW.span;
END;
