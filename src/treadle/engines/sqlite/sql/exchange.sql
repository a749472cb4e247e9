-- A worker's turn, and the end of its session.

CREATE TEMP TABLE claimed (key INTEGER, bytes INTEGER);
CREATE TEMP TABLE offered (line INTEGER PRIMARY KEY, queue TEXT, unhurried INTEGER);

CREATE TEMP VIEW held AS
SELECT job.key, job.session FROM $jobs AS job INDEXED BY $jobs_by_rank WHERE job.state = 3;

CREATE TEMP VIEW kept (jobs, bytes) AS SELECT total(jobs), total(bytes) FROM $tallies WHERE state IN (4, 6);

-- completed: {key: span in results}.
PROCEDURE complete (session, now, completed, results) BEGIN
  UPDATE $jobs AS job
  SET state = 4, session = NULL, since = NEW.now, bytes = bytes + (done.value & 0x1FFFFFF),
      result = substr(NEW.results, (done.value >> 25) + 1, done.value & 0x1FFFFFF)
  FROM json_each(NEW.completed) AS done
  WHERE job.key = CAST(done.key AS INTEGER) AND job.session = NEW.session;
END;

PROCEDURE settle (session, now, key, state, delay, history) BEGIN
  UPDATE $jobs
  SET state = NEW.state, session = NULL, since = iif(NEW.state >= 4, NEW.now, NULL),
      due = iif(NEW.state = 0, NEW.now + 999 + NEW.delay, due), history = ifnull(NEW.history, history)
  WHERE key = NEW.key AND session = NEW.session;
  INSERT INTO ring_bell SELECT NULL WHERE NEW.state < 4;
END;

PROCEDURE resync (session, holding, profile) WHEN NEW.holding IS NOT NULL BEGIN
  INSERT INTO settle
  SELECT session, NULL, key, 2, NULL, NULL FROM held
  WHERE session = NEW.session AND key NOT IN (SELECT value FROM json_each(NEW.holding));
  INSERT INTO reply (key)
  SELECT value FROM json_each(NEW.holding)
  WHERE NOT EXISTS (SELECT 1 FROM $jobs WHERE key = value AND session = NEW.session);
  UPDATE $sessions SET synced = 1, profile = NEW.profile WHERE session = NEW.session;
END;

PROCEDURE promote (now) WHEN EXISTS (SELECT 1 FROM $jobs INDEXED BY $jobs_by_due WHERE state = 0 AND due <= NEW.now)
BEGIN
  UPDATE $jobs SET state = 2
  WHERE key IN (SELECT key FROM $jobs INDEXED BY $jobs_by_due WHERE state = 0 AND due <= NEW.now ORDER BY due LIMIT 500);
  INSERT INTO ring_bell VALUES (NULL);
END;

PROCEDURE prune (cutoff, extra_jobs, extra_bytes)
WHEN NEW.extra_jobs > 0 OR NEW.extra_bytes > 0
  OR EXISTS (SELECT 1 FROM $jobs INDEXED BY $jobs_by_end WHERE (state = 4 OR state = 6) AND since <= NEW.cutoff)
BEGIN
  DELETE FROM $jobs WHERE key IN (
    SELECT key FROM (
      SELECT key, since, row_number() OVER oldest AS number, sum(bytes) OVER oldest - bytes AS bytes_before
      FROM (
        SELECT key, since, bytes FROM $jobs INDEXED BY $jobs_by_end
        WHERE (state = 4 OR state = 6) AND since <= iif(NEW.extra_jobs > 0 OR NEW.extra_bytes > 0, 1e18, NEW.cutoff)
        ORDER BY since LIMIT iif(NEW.extra_jobs > 0 AND NEW.extra_bytes <= 0, min(NEW.extra_jobs, 1000), 1000)
      )
      WINDOW oldest AS (ROWS UNBOUNDED PRECEDING)
    )
    WHERE (since <= NEW.cutoff OR number <= NEW.extra_jobs OR bytes_before < NEW.extra_bytes)
      AND bytes_before < 16777216
  );
END;

PROCEDURE claim_from (queue, wanted) WHEN (SELECT count(*) FROM claimed) < NEW.wanted BEGIN
  INSERT INTO claimed
  SELECT key, bytes FROM $jobs INDEXED BY $jobs_by_rank
  WHERE state = 2 AND line IN (SELECT line FROM offered WHERE queue = NEW.queue)
  ORDER BY priority DESC, key LIMIT NEW.wanted - (SELECT count(*) FROM claimed);
END;

PROCEDURE claim (session, now, demand) BEGIN
  DELETE FROM offered;
  INSERT INTO offered
  SELECT line, queue, task IN (SELECT value FROM json_each(NEW.demand, '$.unhurried'))
  FROM $tallies CROSS JOIN $lines USING (line)
  WHERE state = 2 AND jobs > 0
    AND task IN (SELECT value FROM json_each(NEW.demand, '$.tasks'))
    AND (NEW.demand -> 'queues' IS NULL OR queue IN (SELECT value FROM json_each(NEW.demand, '$.queues')))
    AND queue NOT IN $paused;
  INSERT INTO claim_from
  SELECT queue, NEW.demand ->> 'jobs' FROM offered
  GROUP BY queue ORDER BY queue <= NEW.demand ->> 'after_queue', queue;

  -- A claim ends at the first unhurried job that could not start at once, or past 16 MiB.
  DELETE FROM claimed WHERE rowid >= (
    SELECT min(claimed.rowid) FROM claimed CROSS JOIN $jobs USING (key) CROSS JOIN offered USING (line)
    WHERE NEW.demand -> 'unhurried' IS NOT NULL AND claimed.rowid > NEW.demand ->> 'slots' AND unhurried
  );
  INSERT INTO trim_claim SELECT NULL WHERE (SELECT sum(bytes) FROM claimed) > 16777216;

  UPDATE $jobs SET state = 3, session = NEW.session, since = NEW.now WHERE key IN (SELECT key FROM claimed);
END;

PROCEDURE trim_claim (unused) BEGIN
  DELETE FROM claimed WHERE rowid > (
    SELECT min(number) FROM (SELECT rowid AS number, sum(bytes) OVER (ORDER BY rowid) AS upto FROM claimed)
    WHERE upto > 16777216
  );
END;

PROCEDURE take_turn (session, now, turn, completed, results, settled, progress) BEGIN
  UPDATE $jobs AS job SET progress = note.value FROM json_each(NEW.progress) AS note
  WHERE job.key = CAST(note.key AS INTEGER) AND job.session = NEW.session;
  INSERT INTO complete VALUES (NEW.session, NEW.now, NEW.completed, NEW.results);
  INSERT INTO settle
  SELECT NEW.session, NEW.now, value ->> 0, value ->> 1, value ->> 2, value ->> 3 FROM json_each(NEW.settled);
  INSERT INTO resync VALUES (NEW.session, NEW.turn -> 'holding', NEW.turn ->> 'profile');
  INSERT INTO promote VALUES (NEW.now);
  INSERT INTO prune
  SELECT NEW.now - (NEW.turn ->> 'keep_age'), CAST(jobs - (NEW.turn ->> 'keep_jobs') AS INTEGER),
         bytes - (NEW.turn ->> 'keep_bytes')
  FROM kept;
  INSERT INTO claim
  SELECT session, NEW.now, NEW.turn -> 'demand' FROM $sessions
  WHERE session = NEW.session AND synced AND NEW.turn ->> '$.demand.jobs' > 0;
END;

-- Leaves the revoked keys in `reply` and the new claims in `claimed`.
PROCEDURE exchange (name, turn, completed, results, settled, progress) BEGIN
  DELETE FROM reply;
  DELETE FROM claimed;
  INSERT INTO $sessions (name, expires) SELECT NEW.name, now + (NEW.turn ->> 'lease') FROM clock WHERE true
  ON CONFLICT (name) DO UPDATE SET expires = excluded.expires;
  INSERT INTO take_turn
  SELECT session, now, NEW.turn, NEW.completed, NEW.results, NEW.settled, NEW.progress
  FROM $sessions, clock WHERE name = NEW.name;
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
  UPDATE $jobs SET state = 2, session = NULL, since = NULL, history = nullif(ifnull(history, '') || NEW.note, '')
  WHERE key IN (SELECT key FROM held WHERE session IN (SELECT key FROM reply) LIMIT 1000);
  DELETE FROM $sessions WHERE session IN (SELECT key FROM reply) AND session NOT IN (SELECT session FROM held);
  DELETE FROM reply WHERE key NOT IN (SELECT session FROM $sessions);
  INSERT INTO ring_bell VALUES (NULL);
END;
