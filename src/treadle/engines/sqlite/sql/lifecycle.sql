-- Every change of a job's state, and what follows from it. All of it is TEMP: code, not stored format.
--
-- `INSERT INTO procedure SELECT` builds a temporary table first. So a call that is made for every job
-- uses VALUES, and leaves the decision to the procedure's WHEN.

PRAGMA recursive_triggers = ON;

CREATE TEMP VIEW clock (now) AS
SELECT CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000 + clock_offset FROM $meta;

-- What a procedure has to say. It is read after the commit, when the write lock is free again.
CREATE TEMP TABLE reply (key INTEGER, flag INTEGER);

PROCEDURE ring_bell (wanted) WHEN NEW.wanted BEGIN
  UPDATE $meta SET bell = bell + 1;
END;

CREATE TEMP TRIGGER line_added AFTER INSERT ON $lines BEGIN
  INSERT INTO $tallies SELECT value, NEW.line, 0, 0 FROM json_each(json_array($EVERY_STATE));
END;

-- How many jobs each line has in each state.
CREATE TEMP VIEW counts AS
SELECT state, line, jobs + CASE WHEN state IN ($PENDING, $PROCESSING) THEN
  iif(state = $PROCESSING, 1, -1) * (SELECT count(*) FROM $jobs WHERE state = $PROCESSING AND line = tally.line) ELSE 0 END AS jobs
FROM $tallies AS tally;

CREATE TEMP TRIGGER job_moved AFTER UPDATE OF state ON $jobs WHEN NEW.state <> $PROCESSING OR OLD.state <> $PENDING BEGIN
  UPDATE $tallies SET jobs = jobs - 1, bytes = bytes - OLD.bytes
  WHERE state = iif(OLD.state = $PROCESSING, $PENDING, OLD.state) AND line = OLD.line;
  UPDATE $tallies SET jobs = jobs + 1, bytes = bytes + NEW.bytes
  WHERE state = iif(NEW.state = $PROCESSING, $PENDING, NEW.state) AND line = NEW.line;
END;

CREATE TEMP TRIGGER job_deleted AFTER DELETE ON $jobs BEGIN
  UPDATE $tallies SET jobs = jobs - 1, bytes = bytes - OLD.bytes
  WHERE state = iif(OLD.state = $PROCESSING, $PENDING, OLD.state) AND line = OLD.line;
  DELETE FROM $bodies WHERE key = OLD.key;
END;

-- A claim is left out: it changes nothing here but the lane, which it sees to itself.
CREATE TEMP TRIGGER special_job_moved AFTER UPDATE OF state ON $jobs
WHEN NEW.special AND NEW.state <> $PROCESSING AND NEW.state <> OLD.state BEGIN
  INSERT INTO let_go VALUES (OLD.key, OLD.line, OLD.lane, OLD.uniq, OLD.state, NEW.state);
END;

CREATE TEMP TRIGGER special_job_deleted AFTER DELETE ON $jobs WHEN OLD.special BEGIN
  DELETE FROM $edges WHERE child = OLD.key;
  DELETE FROM $created WHERE key = OLD.key;
  INSERT INTO let_go VALUES (OLD.key, OLD.line, OLD.lane, OLD.uniq, OLD.state, $DELETED);
END;

-- Frees what a job may not keep in its new state, which is 8 once it is deleted. Every ending comes through here.
PROCEDURE let_go (key, line, lane, uniq, was, state) BEGIN
  INSERT INTO offer_lane VALUES (NEW.line, iif($PENDING_IN_LANE IN (NEW.was, NEW.state), NEW.lane, NULL));
  INSERT INTO wake_successor VALUES (iif(
    (NEW.was IN $READY OR NEW.was = $PROCESSING) AND NEW.state NOT IN $READY
      OR NEW.was = $SCHEDULED AND NEW.state NOT IN $UNFINISHED,
    NEW.uniq, NULL
  ));
  INSERT INTO $chores
  SELECT NEW.key, 0
  WHERE (NEW.was IN $UNFINISHED AND NEW.state IN $FINISHED OR NEW.was IN $UNSUCCESSFUL OR NEW.state = $DELETED)
    AND EXISTS (SELECT 1 FROM $edges WHERE parent = NEW.key)
  ON CONFLICT DO UPDATE SET told = 0;
  DELETE FROM $heads WHERE key = NEW.key AND NEW.state NOT IN $UNFINISHED;
  INSERT INTO drop_steps VALUES (NEW.key, NEW.state);
END;

PROCEDURE drop_steps (key, state) WHEN NEW.state IN ($COMPLETED, $DELETED) AND EXISTS (SELECT 1 FROM $steps WHERE key = NEW.key) BEGIN
  INSERT OR IGNORE INTO $discarded_steps VALUES (NEW.key);
END;

-- Deletes the steps of jobs that have no more use for them, a bounded piece at a time.
PROCEDURE sweep_steps (most) WHEN EXISTS (SELECT 1 FROM $discarded_steps) BEGIN
  DELETE FROM $steps WHERE rowid IN (
    SELECT number FROM (
      SELECT number, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before
      FROM (SELECT step.rowid AS number, length(value) AS bytes FROM $discarded_steps CROSS JOIN $steps AS step USING (key) LIMIT NEW.most)
    )
    WHERE bytes_before < $MAX_BATCH_BYTES
  );
  DELETE FROM $discarded_steps WHERE NOT EXISTS (SELECT 1 FROM $steps AS step WHERE step.key = $discarded_steps.key);
END;

-- Brings a lane up to date with its first job, and unparks it.
PROCEDURE offer_lane (line, lane) WHEN NEW.lane IS NOT NULL BEGIN
  DELETE FROM $lanes WHERE line = NEW.line AND lane = NEW.lane
    AND NOT EXISTS (SELECT 1 FROM $jobs WHERE state = $PENDING_IN_LANE AND line = NEW.line AND lane = NEW.lane);
  INSERT INTO $lanes (line, lane, priority, turn)
  SELECT line, lane, priority, (SELECT max(now, last_key, last_turn) FROM clock, $meta)
  FROM $jobs INDEXED BY $jobs_by_lane WHERE state = $PENDING_IN_LANE AND line = NEW.line AND lane = NEW.lane
  ORDER BY priority DESC LIMIT 1
  ON CONFLICT DO UPDATE SET priority = excluded.priority, parked = NULL, timer = NULL;
END;

CREATE TEMP TRIGGER hold_freed AFTER DELETE ON $holds BEGIN
  UPDATE $lanes SET parked = NULL, timer = NULL WHERE parked = OLD.quota;
END;

CREATE TEMP TRIGGER head_ended AFTER DELETE ON $heads BEGIN
  UPDATE $lanes SET parked = NULL, timer = NULL WHERE parked = OLD.quota;
  INSERT INTO ring_bell VALUES (true);
END;

-- Of the jobs with one unique name, only one may be pending or running. The head of an ordered lane
-- keeps the name while it backs off, or it and its successor would wait for each other.
PROCEDURE wake_successor (uniq) WHEN NEW.uniq IS NOT NULL BEGIN
  INSERT INTO place VALUES ((SELECT min(key) FROM $jobs WHERE uniq = NEW.uniq AND state = $WAITING));
END;

-- The jobs that others still wait for, but that are failed, cancelled or gone.
CREATE TEMP VIEW dead_parents AS
SELECT parent, child FROM $edges LEFT JOIN $jobs ON key = parent WHERE met = 0 AND ifnull(state, $CANCELLED) IN $UNSUCCESSFUL;

-- Gives a job that is not running the state that the facts call for.
PROCEDURE place (key) WHEN NEW.key IS NOT NULL BEGIN
  INSERT INTO place_at VALUES (NEW.key, (SELECT now FROM clock), (SELECT parent FROM dead_parents WHERE child = NEW.key LIMIT 1));
  INSERT INTO ring_bell VALUES (true);
END;

PROCEDURE place_at (key, now, dead_parent) BEGIN
  UPDATE $jobs AS job
  SET cause = NEW.dead_parent,
      since = iif(NEW.dead_parent, NEW.now, NULL),
      timer = CASE
        WHEN NEW.dead_parent THEN NULL
        WHEN due > NEW.now THEN min(due, ifnull(iif(history IS NULL, expires, NULL), due))
        WHEN history IS NULL THEN expires
      END,
      state = CASE
        WHEN NEW.dead_parent THEN ifnull((SELECT state FROM $jobs WHERE key = NEW.dead_parent), $CANCELLED)
        WHEN EXISTS (SELECT 1 FROM $edges WHERE child = NEW.key AND met = 0) THEN $WAITING
        WHEN due > NEW.now THEN $SCHEDULED
        WHEN uniq IS NOT NULL AND EXISTS (
          SELECT 1 FROM $jobs WHERE uniq = job.uniq AND state = $PENDING AND key <> NEW.key
          UNION ALL SELECT 1 FROM $jobs WHERE uniq = job.uniq AND state = $PROCESSING AND key <> NEW.key
          UNION ALL SELECT 1 FROM $jobs WHERE uniq = job.uniq AND state = $PENDING_IN_LANE AND key <> NEW.key
          UNION ALL SELECT 1 FROM $jobs CROSS JOIN $heads USING (key) WHERE uniq = job.uniq AND state = $SCHEDULED AND key <> NEW.key
        ) THEN $WAITING
        ELSE iif(lane IS NULL, $PENDING, $PENDING_IN_LANE)
      END
  WHERE key = NEW.key;
  INSERT INTO publish_job_event
  VALUES (iif((SELECT state FROM $jobs WHERE key = NEW.dead_parent) = $FAILED, 'failed', 'cancelled'), iif(NEW.dead_parent, NEW.key, NULL), 1);
END;

-- It acts on the parent's state as it is now (8 if deleted), so being told twice does no harm.
PROCEDURE tell (parent, child, state) BEGIN
  UPDATE $edges SET met = 1 WHERE parent = NEW.parent AND child = NEW.child AND NEW.state IN $SUCCEEDED;
  INSERT INTO place VALUES ((
    SELECT key FROM $jobs WHERE key = NEW.child AND iif(
      NEW.state IN $UNSUCCESSFUL OR NEW.state = $DELETED,
      state = $WAITING AND EXISTS (SELECT 1 FROM $edges WHERE parent = NEW.parent AND child = NEW.child AND met = 0),
      cause = NEW.parent OR state = $WAITING AND NOT EXISTS (SELECT 1 FROM $edges WHERE child = NEW.child AND met = 0)
    )
  ));
END;

CREATE TEMP TABLE told (parent INTEGER, child INTEGER);

-- Tells up to `most` dependants how their parents ended. Those that end in turn tell theirs, while any of `most` is left.
PROCEDURE follow_up (most) WHEN NEW.most > 0 AND EXISTS (SELECT 1 FROM $chores) BEGIN
  DELETE FROM told;
  INSERT INTO told
  SELECT parent, child FROM $chores CROSS JOIN $edges USING (parent) WHERE child > told
  ORDER BY parent, child LIMIT NEW.most;
  UPDATE $chores SET told = (SELECT child FROM told ORDER BY rowid DESC LIMIT 1) WHERE parent = (SELECT max(parent) FROM told);
  DELETE FROM $chores WHERE parent < iif((SELECT count(*) FROM told) < NEW.most, $NO_LIMIT, (SELECT max(parent) FROM told));
  INSERT INTO tell SELECT parent, child, ifnull((SELECT state FROM $jobs WHERE key = parent), $DELETED) FROM told;
  INSERT INTO follow_up VALUES (NEW.most - $GENERATION_COST - (SELECT count(*) FROM told));
END;
