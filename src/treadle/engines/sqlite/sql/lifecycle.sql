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
  INSERT INTO $tallies SELECT value, NEW.line, 0, 0 FROM json_each('[-1, 0, 1, 2, 3, 4, 5, 6, 7]');
END;

-- How many jobs each line has in each state.
CREATE TEMP VIEW counts AS
SELECT state, line, jobs + CASE WHEN state IN (2, 3) THEN
  iif(state = 3, 1, -1) * (SELECT count(*) FROM $jobs WHERE state = 3 AND line = tally.line) ELSE 0 END AS jobs
FROM $tallies AS tally;

CREATE TEMP TRIGGER job_moved AFTER UPDATE OF state ON $jobs WHEN NEW.state <> 3 OR OLD.state <> 2 BEGIN
  UPDATE $tallies SET jobs = jobs - 1, bytes = bytes - OLD.bytes WHERE state = OLD.state - (OLD.state = 3) AND line = OLD.line;
  UPDATE $tallies SET jobs = jobs + 1, bytes = bytes + NEW.bytes WHERE state = NEW.state - (NEW.state = 3) AND line = NEW.line;
END;

CREATE TEMP TRIGGER job_deleted AFTER DELETE ON $jobs BEGIN
  UPDATE $tallies SET jobs = jobs - 1, bytes = bytes - OLD.bytes WHERE state = OLD.state - (OLD.state = 3) AND line = OLD.line;
  DELETE FROM $bodies WHERE key = OLD.key;
END;

-- A claim is left out: it changes nothing here but the lane, which it sees to itself.
CREATE TEMP TRIGGER special_job_moved AFTER UPDATE OF state ON $jobs
WHEN NEW.special AND NEW.state <> 3 AND NEW.state <> OLD.state BEGIN
  INSERT INTO let_go VALUES (OLD.key, OLD.line, OLD.lane, OLD.uniq, OLD.state, NEW.state);
END;

CREATE TEMP TRIGGER special_job_deleted AFTER DELETE ON $jobs WHEN OLD.special BEGIN
  DELETE FROM $edges WHERE child = OLD.key;
  DELETE FROM $created WHERE key = OLD.key;
  INSERT INTO let_go VALUES (OLD.key, OLD.line, OLD.lane, OLD.uniq, OLD.state, 8);
END;

-- Frees what a job may not keep in its new state, which is 8 once it is deleted. Every ending comes through here.
PROCEDURE let_go (key, line, lane, uniq, was, state) BEGIN
  INSERT INTO offer_lane VALUES (NEW.line, iif(-1 IN (NEW.was, NEW.state), NEW.lane, NULL));
  INSERT INTO wake_successor
  VALUES (iif(NEW.was IN (-1, 2, 3) AND NEW.state NOT IN (-1, 2) OR NEW.was = 0 AND NEW.state >= 4, NEW.uniq, NULL));
  INSERT INTO $chores
  SELECT NEW.key, 0 WHERE (NEW.was < 4 AND NEW.state >= 4 OR NEW.was IN (5, 6) OR NEW.state = 8)
    AND EXISTS (SELECT 1 FROM $edges WHERE parent = NEW.key)
  ON CONFLICT DO UPDATE SET told = 0;
  DELETE FROM $heads WHERE key = NEW.key AND NEW.state >= 4;
  INSERT INTO drop_steps VALUES (NEW.key, NEW.state);
END;

PROCEDURE drop_steps (key, state) WHEN NEW.state IN (4, 8) AND EXISTS (SELECT 1 FROM $steps WHERE key = NEW.key) BEGIN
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
    AND NOT EXISTS (SELECT 1 FROM $jobs WHERE state = -1 AND line = NEW.line AND lane = NEW.lane);
  INSERT INTO $lanes (line, lane, priority, turn)
  SELECT line, lane, priority, (SELECT max(now, last_key, last_turn) FROM clock, $meta)
  FROM $jobs INDEXED BY $jobs_by_lane WHERE state = -1 AND line = NEW.line AND lane = NEW.lane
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
  INSERT INTO place VALUES ((SELECT min(key) FROM $jobs WHERE uniq = NEW.uniq AND state = 1));
END;

-- The jobs that others still wait for, but that are failed, cancelled or gone.
CREATE TEMP VIEW dead_parents AS
SELECT parent, child FROM $edges LEFT JOIN $jobs ON key = parent WHERE met = 0 AND ifnull(state, 6) IN (5, 6);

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
        WHEN NEW.dead_parent THEN ifnull((SELECT state FROM $jobs WHERE key = NEW.dead_parent), 6)
        WHEN EXISTS (SELECT 1 FROM $edges WHERE child = NEW.key AND met = 0) THEN 1
        WHEN due > NEW.now THEN 0
        WHEN uniq IS NOT NULL AND EXISTS (
          SELECT 1 FROM $jobs WHERE uniq = job.uniq AND state BETWEEN 2 AND 3 AND key <> NEW.key
          UNION ALL SELECT 1 FROM $jobs WHERE uniq = job.uniq AND state = -1 AND key <> NEW.key
          UNION ALL SELECT 1 FROM $jobs CROSS JOIN $heads USING (key) WHERE uniq = job.uniq AND state = 0 AND key <> NEW.key
        ) THEN 1
        ELSE iif(lane IS NULL, 2, -1)
      END
  WHERE key = NEW.key;
  INSERT INTO publish_job_event
  VALUES (iif((SELECT state FROM $jobs WHERE key = NEW.dead_parent) = 5, 'failed', 'cancelled'), iif(NEW.dead_parent, NEW.key, NULL), 1);
END;

-- It acts on the parent's state as it is now (8 if deleted), so being told twice does no harm.
PROCEDURE tell (parent, child, state) BEGIN
  UPDATE $edges SET met = 1 WHERE parent = NEW.parent AND child = NEW.child AND NEW.state IN (4, 7);
  INSERT INTO place VALUES ((
    SELECT key FROM $jobs WHERE key = NEW.child AND iif(
      NEW.state IN (5, 6, 8),
      state = 1 AND EXISTS (SELECT 1 FROM $edges WHERE parent = NEW.parent AND child = NEW.child AND met = 0),
      cause = NEW.parent OR state = 1 AND NOT EXISTS (SELECT 1 FROM $edges WHERE child = NEW.child AND met = 0)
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
  DELETE FROM $chores WHERE parent < iif((SELECT count(*) FROM told) < NEW.most, 1e18, (SELECT max(parent) FROM told));
  INSERT INTO tell SELECT parent, child, ifnull((SELECT state FROM $jobs WHERE key = parent), 8) FROM told;
  INSERT INTO follow_up VALUES (NEW.most - 4 - (SELECT count(*) FROM told));
END;
