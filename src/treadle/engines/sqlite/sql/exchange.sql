-- A worker's turn, and the end of its session.

-- A session's jobs, and those that were taken from it but whose quotas it still has.
CREATE TEMP VIEW held AS
SELECT key, session FROM $jobs INDEXED BY $jobs_by_rank WHERE state = $PROCESSING UNION SELECT key, session FROM $holds;

PROCEDURE free_quotas (session, completed) WHEN EXISTS (SELECT 1 FROM $holds WHERE session = NEW.session) BEGIN
  DELETE FROM $holds WHERE session = NEW.session AND key IN (SELECT CAST(key AS INTEGER) FROM json_each(NEW.completed));
  INSERT INTO ring_bell VALUES (true);
END;

-- completed: {key: span in results}.
PROCEDURE complete (session, now, completed, results) WHEN NEW.completed <> '{}' BEGIN
  UPDATE $jobs AS job
  SET state = $COMPLETED, session = NULL, since = NEW.now, timer = NULL, bytes = bytes + (done.value & $SPAN_MASK),
      result = substr(NEW.results, (done.value >> $SPAN_BITS) + 1, done.value & $SPAN_MASK)
  FROM json_each(NEW.completed) AS done
  WHERE job.key = CAST(done.key AS INTEGER) AND job.session = NEW.session;
  INSERT INTO free_quotas VALUES (NEW.session, NEW.completed);
END;

PROCEDURE settle (session, now, key, state, delay, history) BEGIN
  DELETE FROM $holds WHERE session = NEW.session AND key = NEW.key;
  UPDATE $jobs
  SET state = iif(NEW.state = $PENDING AND lane IS NOT NULL, $PENDING_IN_LANE, NEW.state), session = NULL,
      since = iif(NEW.state IN $FINISHED, NEW.now, NULL), history = ifnull(NEW.history, history),
      due = iif(NEW.state = $SCHEDULED, NEW.now + $CLOCK_ROUNDING + NEW.delay, due),
      timer = CASE NEW.state
        WHEN $SCHEDULED THEN NEW.now + $CLOCK_ROUNDING + NEW.delay
        WHEN $PENDING THEN iif(ifnull(NEW.history, history) IS NULL, expires, NULL)
      END
  WHERE key = NEW.key AND session = NEW.session;
  INSERT INTO ring_bell VALUES (true);
END;

-- Puts a running job back in its place, with `note` added to its history.
PROCEDURE give_back (session, key, note) BEGIN
  INSERT INTO settle VALUES (
    NEW.session, NULL, NEW.key, $PENDING, NULL, (SELECT nullif(ifnull(history, '') || NEW.note, '') FROM $jobs WHERE key = NEW.key)
  );
END;

-- settled: [[key, state, delay, history, [[quota, period], ...] of its unused starts], ...]
PROCEDURE settle_all (session, now, settled) WHEN NEW.settled <> '[]' BEGIN
  INSERT INTO forget_start
  SELECT start.value ->> 0, since + $CLOCK_ROUNDING + (start.value ->> 1)
  FROM json_each(NEW.settled) AS each CROSS JOIN json_each(each.value, '$[4]') AS start CROSS JOIN $jobs AS job
  WHERE job.key = each.value ->> 0 AND job.session = NEW.session;
  INSERT INTO settle
  SELECT NEW.session, NEW.now, value ->> 0, value ->> 1, value ->> 2, value ->> 3 FROM json_each(NEW.settled);
END;

PROCEDURE note_progress (session, progress) WHEN NEW.progress <> '{}' BEGIN
  UPDATE $jobs AS job SET progress = note.value FROM json_each(NEW.progress) AS note
  WHERE job.key = CAST(note.key AS INTEGER) AND job.session = NEW.session;
END;

PROCEDURE resync (session, holding, profile) WHEN NEW.holding IS NOT NULL BEGIN
  INSERT INTO give_back
  SELECT session, key, '' FROM held WHERE session = NEW.session AND key NOT IN (SELECT value FROM json_each(NEW.holding));
  INSERT INTO reply (key)
  SELECT value FROM json_each(NEW.holding)
  WHERE NOT EXISTS (SELECT 1 FROM $jobs WHERE key = value AND session = NEW.session);
  UPDATE $sessions SET synced = 1, profile = NEW.profile WHERE session = NEW.session;
END;

PROCEDURE take_turn (session, now, turn, completed, results, settled, progress) BEGIN
  INSERT INTO note_progress VALUES (NEW.session, NEW.progress);
  INSERT INTO complete VALUES (NEW.session, NEW.now, NEW.completed, NEW.results);
  INSERT INTO settle_all VALUES (NEW.session, NEW.now, NEW.settled);
  INSERT INTO resync VALUES (NEW.session, NEW.turn -> 'holding', NEW.turn ->> 'profile');
  INSERT INTO fire_timers VALUES (NEW.now);
  INSERT INTO tidy_quotas VALUES (NEW.now);
  INSERT INTO follow_up VALUES ($DEPENDANTS_AT_ONCE);
  INSERT INTO sweep_steps VALUES ($ROWS_AT_ONCE);
  INSERT INTO claim VALUES (
    (SELECT session FROM $sessions WHERE session = NEW.session AND synced), NEW.now,
    NEW.turn -> 'demand', NEW.turn -> '$.demand.gates', NEW.turn -> '$.demand.queues'
  );
END;

-- Leaves the revoked keys in `reply` and the new claims in `claimed`.
PROCEDURE exchange (name, turn, completed, results, settled, progress) BEGIN
  DELETE FROM reply;
  DELETE FROM claimed;
  DELETE FROM outlook;
  UPDATE claim_end SET cut = false, stopped_after = NULL;
  INSERT INTO $sessions (name, expires) VALUES (NEW.name, (SELECT now FROM clock) + (NEW.turn ->> 'lease'))
  ON CONFLICT (name) DO UPDATE SET expires = excluded.expires;
  INSERT INTO take_turn VALUES (
    (SELECT session FROM $sessions WHERE name = NEW.name), (SELECT now FROM clock),
    NEW.turn, NEW.completed, NEW.results, NEW.settled, NEW.progress
  );
END;

PROCEDURE renew (names, lease) BEGIN
  UPDATE $sessions SET expires = (SELECT now FROM clock) + NEW.lease
  WHERE name IN (SELECT value FROM json_each(NEW.names));
END;

-- Leaves the session in `reply` if it has jobs left to release.
PROCEDURE release_jobs (name, note, if_expired) BEGIN
  DELETE FROM reply;
  INSERT INTO reply (key)
  SELECT session FROM $sessions, clock WHERE name = NEW.name AND (expires < now OR NOT NEW.if_expired);
  UPDATE $sessions SET synced = 0 WHERE session IN (SELECT key FROM reply);
  INSERT INTO give_back SELECT session, key, NEW.note FROM held WHERE session IN (SELECT key FROM reply) LIMIT $ROWS_AT_ONCE;
  DELETE FROM $sessions WHERE session IN (SELECT key FROM reply) AND session NOT IN (SELECT session FROM held);
  DELETE FROM reply WHERE key NOT IN (SELECT session FROM $sessions);
END;
