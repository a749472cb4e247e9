-- A worker's request, which starts at `exchange`, and the end of its session.

-- Each session's running jobs, and the jobs that were taken from the session but whose quotas it still holds.
CREATE TEMP VIEW held AS
SELECT key, session FROM $jobs INDEXED BY $jobs_by_rank WHERE state = $PROCESSING UNION SELECT key, session FROM $holds;

-- Frees the quotas that the session holds for the jobs in `completed`, and notifies any other workers.
PROCEDURE free_quotas (session, completed) WHEN EXISTS (SELECT 1 FROM $holds WHERE session = NEW.session) BEGIN
  DELETE FROM $holds WHERE session = NEW.session AND key IN (SELECT CAST(key AS INTEGER) FROM json_each(NEW.completed));
  INSERT INTO notify_workers VALUES (EXISTS (SELECT 1 FROM $sessions WHERE session <> NEW.session));
END;

-- Completes jobs and stores their results. `completed` is JSON: {key: span in `results`}. A job that the session no
-- longer holds stays as it is, but its quotas are freed.
PROCEDURE complete (session, now, completed, results) WHEN NEW.completed <> '{}' BEGIN
  UPDATE $jobs AS job
  SET state = $COMPLETED, session = NULL, since = NEW.now, timer = NULL, bytes = bytes + (done.value & $SPAN_MASK),
      result = substr(NEW.results, (done.value >> $SPAN_BITS) + 1, done.value & $SPAN_MASK)
  FROM json_each(NEW.completed) AS done
  WHERE job.key = CAST(done.key AS INTEGER) AND job.session = NEW.session;
  INSERT INTO free_quotas VALUES (NEW.session, NEW.completed);
END;

-- Ends one claim in any way but success: it frees the job's quotas, and moves the job to `state` if the session still
-- holds it. A scheduled job is due after `delay`. A NULL `history` keeps the stored one.
PROCEDURE settle (session, now, key, state, delay, history, awaits) BEGIN
  DELETE FROM $holds WHERE session = NEW.session AND key = NEW.key;
  UPDATE $jobs
  SET state = iif(NEW.state = $PENDING AND lane IS NOT NULL, $PENDING_IN_LANE, NEW.state), session = NULL,
      since = iif(NEW.state IN $FINISHED, NEW.now, NULL), history = ifnull(NEW.history, history), awaits = NEW.awaits,
      due = iif(NEW.state = $SCHEDULED, NEW.now + $CLOCK_ROUNDING + NEW.delay, due),
      timer = CASE NEW.state
        WHEN $SCHEDULED THEN NEW.now + $CLOCK_ROUNDING + NEW.delay
        WHEN $PENDING THEN iif(ifnull(NEW.history, history) IS NULL, expires, NULL)
      END
  WHERE key = NEW.key AND session = NEW.session;
  INSERT INTO end_wait VALUES (iif(NEW.awaits IS NULL, NULL, NEW.key));
  INSERT INTO notify_workers VALUES (true);
END;

-- Makes a job that the session holds pending again, in its old position, with `note` added to its history.
PROCEDURE requeue (session, key, note) BEGIN
  INSERT INTO settle VALUES (
    NEW.session, NULL, NEW.key, $PENDING, NULL, (SELECT nullif(ifnull(history, '') || NEW.note, '') FROM $jobs WHERE key = NEW.key), NULL
  );
END;

-- Removes the interrupted attempt that a cancel has recorded for a job that never began in this session. `before` is the
-- history at the job's claim.
PROCEDURE retract_attempt (session, key, before) WHEN NEW.before IS NOT NULL BEGIN
  UPDATE $jobs SET history = nullif(NEW.before || substr(
    history, length(NEW.before) + instr(substr(history, length(NEW.before) + 1), char(10)) + 1
  ), '')
  FROM $sessions AS holder WHERE holder.session = NEW.session AND key = NEW.key
    AND instr(substr(history, length(NEW.before) + 1), '{"outcome":"interrupted","worker":' || json_quote(name)) = 1;
END;

-- Settles each job in `settled`, and forgets the starts of those that never began. It takes JSON:
--   [[key, state, delay, history, [[quota, period], ...] for the unused starts, the history at the claim, awaits,
--   failure], ...]
PROCEDURE settle_all (session, now, settled) WHEN NEW.settled <> '[]' BEGIN
  INSERT INTO forget_start
  SELECT start.value ->> 0, since + $CLOCK_ROUNDING + (start.value ->> 1)
  FROM json_each(NEW.settled) AS each CROSS JOIN json_each(each.value, '$[4]') AS start CROSS JOIN $jobs AS job
  WHERE job.key = each.value ->> 0 AND job.session = NEW.session;
  INSERT INTO retract_attempt SELECT NEW.session, value ->> 0, value ->> 5 FROM json_each(NEW.settled);
  INSERT INTO settle
  SELECT NEW.session, NEW.now, value ->> 0, value ->> 1, value ->> 2, value ->> 3, value ->> 6 FROM json_each(NEW.settled);
  INSERT INTO note_failure SELECT value ->> 0, value ->> 7 FROM json_each(NEW.settled);
END;

-- Stores the progress of jobs that the session still holds. It takes JSON: {key: progress}.
PROCEDURE save_progress (session, progress) WHEN NEW.progress <> '{}' BEGIN
  UPDATE $jobs AS job SET progress = note.value FROM json_each(NEW.progress) AS note
  WHERE job.key = CAST(note.key AS INTEGER) AND job.session = NEW.session;
END;

-- Takes the keys that the worker believes it holds, and makes both sides agree. It requeues the session's other jobs,
-- and gives in `reply` the keys that the session has lost.
PROCEDURE resync (session, holding, profile) WHEN NEW.holding IS NOT NULL BEGIN
  INSERT INTO requeue
  SELECT session, key, '' FROM held WHERE session = NEW.session AND key NOT IN (SELECT value FROM json_each(NEW.holding));
  INSERT INTO reply (key)
  SELECT value FROM json_each(NEW.holding)
  WHERE NOT EXISTS (SELECT 1 FROM $jobs WHERE key = value AND session = NEW.session);
  UPDATE $sessions SET synced = 1, profile = NEW.profile WHERE session = NEW.session;
END;

-- Does the steps of `exchange` in order. A session that is not synced claims nothing.
PROCEDURE handle_request (session, now, request, completed, results, settled, progress) BEGIN
  INSERT INTO end_offer VALUES (NEW.session, NEW.request -> 'accepted', NEW.request ->> 'accepted_under');
  INSERT INTO save_progress VALUES (NEW.session, NEW.progress);
  INSERT INTO complete VALUES (NEW.session, NEW.now, NEW.completed, NEW.results);
  INSERT INTO settle_all VALUES (NEW.session, NEW.now, NEW.settled);
  INSERT INTO resync VALUES (NEW.session, NEW.request -> 'holding', NEW.request ->> 'profile');
  INSERT INTO fire_timers VALUES (NEW.now);
  INSERT INTO expire_quotas VALUES (NEW.now);
  INSERT INTO end_pauses VALUES (NEW.now);
  INSERT INTO resolve_dependants VALUES ($DEPENDANTS_AT_ONCE);
  INSERT INTO sweep_steps VALUES ($ROWS_AT_ONCE);
  INSERT INTO claim VALUES (
    (SELECT session FROM $sessions WHERE session = NEW.session AND synced), NEW.now,
    NEW.request -> 'demand', NEW.request -> '$.demand.gates', NEW.request -> '$.demand.queues'
  );
  INSERT INTO make_offer VALUES (
    NEW.session, NEW.now, NEW.request ->> 'number', NEW.request -> 'demand', NEW.request ->> 'offer_for', (SELECT count(*) FROM claimed)
  );
END;

-- Renews or starts the named session, applies the worker's report, does some maintenance, and claims jobs. `request` is
-- an `Exchange` as JSON. It gives the revoked keys in `reply` and the new jobs in `claimed`.
PROCEDURE exchange (name, request, completed, results, settled, progress) BEGIN
  DELETE FROM reply;
  DELETE FROM claimed;
  DELETE FROM wake_times;
  UPDATE claim_end SET cut = false, stopped_after = NULL;
  INSERT INTO $sessions (name, expires) VALUES (NEW.name, (SELECT now FROM clock) + (NEW.request ->> 'lease'))
  ON CONFLICT (name) DO UPDATE SET expires = excluded.expires;
  INSERT INTO handle_request VALUES (
    (SELECT session FROM $sessions WHERE name = NEW.name), (SELECT now FROM clock),
    NEW.request, NEW.completed, NEW.results, NEW.settled, NEW.progress
  );
END;

-- Renews the leases of the sessions in the JSON array `names`. It never creates a session.
PROCEDURE renew (names, lease) BEGIN
  UPDATE $sessions SET expires = (SELECT now FROM clock) + NEW.lease
  WHERE name IN (SELECT value FROM json_each(NEW.names));
END;

-- Requeues a bounded number of the named session's jobs with `note`, and deletes the session once it holds none. With
-- `if_expired`, it leaves a live session alone. It gives the session in `reply` if another call is needed.
PROCEDURE release_jobs (name, note, if_expired) BEGIN
  DELETE FROM reply;
  INSERT INTO reply (key)
  SELECT session FROM $sessions, clock WHERE name = NEW.name AND (expires < now OR NOT NEW.if_expired);
  UPDATE $sessions SET synced = 0 WHERE session IN (SELECT key FROM reply);
  DELETE FROM $offers WHERE session IN (SELECT key FROM reply);
  INSERT INTO requeue SELECT session, key, NEW.note FROM held WHERE session IN (SELECT key FROM reply) LIMIT $ROWS_AT_ONCE;
  DELETE FROM $sessions WHERE session IN (SELECT key FROM reply) AND session NOT IN (SELECT session FROM held);
  DELETE FROM reply WHERE key NOT IN (SELECT session FROM $sessions);
END;
