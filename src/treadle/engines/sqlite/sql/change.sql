-- What users do to stored jobs and queues.

-- Tells a running job's worker that it has lost the job.
PROCEDURE revoke (key) BEGIN
  UPDATE $sessions SET synced = 0 WHERE session = (SELECT session FROM $jobs WHERE key = NEW.key);
END;

PROCEDURE cancel_job (key, cause) BEGIN
  INSERT INTO revoke VALUES (NEW.key);
  UPDATE $jobs SET state = 6, session = NULL, since = (SELECT now FROM clock), timer = NULL, cause = NEW.cause
  WHERE key = NEW.key;
  INSERT INTO tell_of_jobs VALUES ('cancelled', NEW.key, 1);
END;

PROCEDURE retry_job (key, note) BEGIN
  UPDATE $jobs SET due = NULL, expires = NULL, progress = NULL, history = ifnull(history, '') || NEW.note
  WHERE key = NEW.key;
  INSERT INTO place VALUES (NEW.key);
END;

PROCEDURE delete_job (key) BEGIN
  INSERT INTO revoke VALUES (NEW.key);
  DELETE FROM $jobs WHERE key = NEW.key;
END;

-- Leaves the changed jobs in `reply`. A call with no keys only tells some more dependants.
PROCEDURE change (action, keys, states, note) BEGIN
  DELETE FROM reply;
  INSERT INTO reply (key)
  SELECT key FROM $jobs
  WHERE key IN (SELECT value FROM json_each(NEW.keys)) AND +state IN (SELECT value FROM json_each(NEW.states));
  INSERT INTO cancel_job SELECT key, NULL FROM reply WHERE NEW.action = 'cancel';
  INSERT INTO retry_job SELECT key, NEW.note FROM reply WHERE NEW.action = 'retry';
  INSERT INTO delete_job SELECT key FROM reply WHERE NEW.action = 'delete';
  INSERT INTO follow_up VALUES (500);
  INSERT INTO ring_bell VALUES (true);
END;

PROCEDURE pause (queue, paused) BEGIN
  DELETE FROM $paused WHERE queue = NEW.queue;
  INSERT INTO $paused SELECT NEW.queue WHERE NEW.paused;
  INSERT INTO ring_bell VALUES (true);
END;

PROCEDURE advance_clock (span) BEGIN
  UPDATE $meta SET clock_offset = clock_offset + NEW.span, bell = bell + 1;
  UPDATE $sessions SET expires = expires + NEW.span;
END;
