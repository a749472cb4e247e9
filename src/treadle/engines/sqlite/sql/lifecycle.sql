-- Every change of a job's state, and what follows from it.
-- `../__init__.py` explains PROCEDURE and the `$` names, for this file and all the others.

PRAGMA recursive_triggers = ON;

-- The store's time, in microseconds. SQLite's clock counts only whole milliseconds.
CREATE TEMP VIEW clock (now) AS
SELECT CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000 + clock_offset FROM $meta;

-- A procedure leaves its result here. The caller reads it after the commit, when the write lock is free again.
CREATE TEMP TABLE reply (key INTEGER, flag INTEGER);

-- Makes idle workers look for jobs, if `wanted` is true. They poll the counter that this raises.
PROCEDURE notify_workers (wanted) WHEN NEW.wanted BEGIN
  UPDATE $meta SET bell = bell + 1;
END;

-- Gives a new line a tally for every state, so that other code only ever updates tallies.
CREATE TEMP TRIGGER line_added AFTER INSERT ON $lines BEGIN
  INSERT INTO $tallies SELECT value, NEW.line, 0, 0 FROM json_each(json_array($EVERY_STATE));
END;

-- How many jobs each line has in each state.
CREATE TEMP VIEW counts AS
SELECT state, line, jobs + CASE WHEN state IN ($PENDING, $PROCESSING) THEN
  iif(state = $PROCESSING, 1, -1) * (SELECT count(*) FROM $jobs WHERE state = $PROCESSING AND line = tally.line) ELSE 0 END AS jobs
FROM $tallies AS tally;

-- This trigger and the next keep the tallies right.
--
-- Processing jobs count as pending, so the claim of a plain job needs no trigger, and even one that only tests its WHEN
-- would slow it. That is why the triggers on a change of state watch `timer`: every other such change must set it.
CREATE TEMP TRIGGER job_moved AFTER UPDATE OF timer, bytes ON $jobs WHEN NEW.state <> OLD.state OR NEW.bytes <> OLD.bytes BEGIN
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

-- This trigger and the next do the same for the table `tagged`. They stand apart so that other jobs skip them whole.
CREATE TEMP TRIGGER job_with_tags_moved AFTER UPDATE OF timer ON $jobs WHEN NEW.tags IS NOT NULL AND NEW.state <> OLD.state BEGIN
  UPDATE $tagged SET state = iif(NEW.state = $PROCESSING, $PENDING, NEW.state) WHERE key = NEW.key;
  INSERT INTO wake_idle_tags VALUES (iif(NEW.state IN $FINISHED, NEW.key, NULL));
END;

CREATE TEMP TRIGGER job_with_tags_deleted AFTER DELETE ON $jobs WHEN OLD.tags IS NOT NULL BEGIN
  DELETE FROM $tagged WHERE key = OLD.key;
END;

-- The tag of each unfinished job.
CREATE TEMP VIEW busy_tags AS SELECT tag FROM $tagged WHERE state IN $UNFINISHED;

-- The tag that each tag's end waits for, which is the middle part of its `tag_end_name`.
CREATE TEMP VIEW tag_ends AS
SELECT key, substr(rest, 1, instr(rest, char(9)) - 1) AS tag
FROM (SELECT key, substr(uniq, length('$TAG_END') + 2) AS rest FROM $jobs WHERE uniq GLOB '$TAG_END' || char(9) || '*');

-- Lets a tag's end go ahead on each queue that has one.
PROCEDURE wake_tag_ends (tag) BEGIN
  INSERT INTO wake_successor SELECT task || char(9) || NEW.tag || char(9) || queue FROM $lines WHERE task = '$TAG_END';
END;

-- Each job's tags that no unfinished job has.
CREATE TEMP VIEW idle_tags AS SELECT key, tag FROM $tagged AS own WHERE NOT EXISTS (SELECT 1 FROM busy_tags WHERE tag = own.tag);

-- Takes a job that has just finished, and wakes the ends of the tags whose last unfinished job it was.
PROCEDURE wake_idle_tags (key) WHEN EXISTS (SELECT 1 FROM idle_tags WHERE key = NEW.key) BEGIN
  INSERT INTO wake_tag_ends SELECT tag FROM idle_tags WHERE key = NEW.key;
END;

-- Does the same when a tag's last unfinished job is deleted.
CREATE TEMP TRIGGER tagged_job_deleted AFTER DELETE ON $tagged
WHEN OLD.state IN $UNFINISHED AND NOT EXISTS (SELECT 1 FROM busy_tags WHERE tag = OLD.tag) BEGIN
  INSERT INTO wake_tag_ends VALUES (OLD.tag);
END;

-- This trigger and the next call `after_transition` for jobs that other rows may depend on. A claim is left out,
-- because it affects only the job's lane, and it updates that lane itself.
CREATE TEMP TRIGGER special_job_moved AFTER UPDATE OF timer ON $jobs
WHEN NEW.special AND NEW.state <> $PROCESSING AND NEW.state <> OLD.state BEGIN
  INSERT OR REPLACE INTO $kept_names
  SELECT NEW.uniq, NEW.key, NEW.since + NEW.unique_for WHERE NEW.unique_for AND OLD.state = $PROCESSING AND NEW.state = $COMPLETED;
  INSERT INTO after_transition VALUES (OLD.key, OLD.line, OLD.lane, OLD.uniq, OLD.state, NEW.state);
END;

CREATE TEMP TRIGGER special_job_deleted AFTER DELETE ON $jobs WHEN OLD.special BEGIN
  DELETE FROM $edges WHERE child = OLD.key;
  DELETE FROM $created WHERE key = OLD.key;
  INSERT OR IGNORE INTO $discarded_steps SELECT OLD.key WHERE OLD.output_bytes;
  INSERT INTO after_transition VALUES (OLD.key, OLD.line, OLD.lane, OLD.uniq, OLD.state, $DELETED);
END;

-- Takes a job that has gone from the state `was` to `state`, and frees what the job may no longer keep: its place in a
-- lane, its unique name and its steps. If the job's dependants are affected, it queues them for `resolve_dependants`.
PROCEDURE after_transition (key, line, lane, uniq, was, state) BEGIN
  INSERT INTO refresh_lane VALUES (NEW.line, iif($PENDING_IN_LANE IN (NEW.was, NEW.state), NEW.lane, NULL));
  INSERT INTO wake_successor VALUES (iif(
    (NEW.was IN $READY OR NEW.was = $PROCESSING) AND NEW.state NOT IN $READY
      OR NEW.was = $SCHEDULED AND NEW.state NOT IN $UNFINISHED,
    NEW.uniq, NULL
  ));
  INSERT INTO $chores
  SELECT NEW.key, 0
  WHERE (NEW.was IN $UNFINISHED AND NEW.state IN $FINISHED OR NEW.was IN $UNSUCCESSFUL OR NEW.state = $DELETED)
    AND NOT (NEW.was = $CANCELLED AND NEW.state = $DELETED)  -- This would cancel a child again that has been retried.
    AND EXISTS (SELECT 1 FROM $edges WHERE parent = NEW.key)
  ON CONFLICT DO UPDATE SET told = 0;
  DELETE FROM $heads WHERE key = NEW.key AND NEW.state NOT IN $UNFINISHED;
  INSERT INTO discard_steps VALUES (NEW.key, NEW.state);
END;

-- Queues a job's steps for `sweep_steps`, if the job has completed or been deleted.
PROCEDURE discard_steps (key, state) WHEN NEW.state IN ($COMPLETED, $DELETED) AND EXISTS (SELECT 1 FROM $steps WHERE key = NEW.key) BEGIN
  INSERT OR IGNORE INTO $discarded_steps VALUES (NEW.key);
END;

-- The steps that are no longer needed, and the output of jobs that are gone.
CREATE TEMP VIEW leftovers AS
SELECT key, step.rowid AS step, NULL AS block, length(value) AS bytes FROM $discarded_steps CROSS JOIN $steps AS step USING (key)
UNION ALL
SELECT key, NULL, block.rowid, length(data) FROM $discarded_steps AS discarded CROSS JOIN $output AS block USING (key)
WHERE NOT EXISTS (SELECT 1 FROM $jobs WHERE key = discarded.key);

-- The rows that `sweep_steps` is deleting.
CREATE TEMP TABLE swept (step INTEGER, block INTEGER);

-- Deletes up to `most` leftovers, and stops early at the bound on bytes.
PROCEDURE sweep_steps (most) WHEN EXISTS (SELECT 1 FROM $discarded_steps) BEGIN
  DELETE FROM swept;
  INSERT INTO swept SELECT step, block FROM (
    SELECT step, block, sum(bytes) OVER (ROWS UNBOUNDED PRECEDING) - bytes AS bytes_before FROM (SELECT * FROM leftovers LIMIT NEW.most)
  )
  WHERE bytes_before < $MAX_BATCH_BYTES;
  DELETE FROM $steps WHERE rowid IN (SELECT step FROM swept);
  DELETE FROM $output WHERE rowid IN (SELECT block FROM swept);
  -- This does not ask `leftovers`, because SQLite would copy the whole of that view first.
  DELETE FROM $discarded_steps WHERE NOT EXISTS (SELECT 1 FROM $steps WHERE key = $discarded_steps.key)
    AND (EXISTS (SELECT 1 FROM $jobs WHERE key = $discarded_steps.key) OR NOT EXISTS (SELECT 1 FROM $output WHERE key = $discarded_steps.key));
END;

-- Makes a lane's row agree with the lane's first job, and unparks the lane. An empty lane loses its row.
PROCEDURE refresh_lane (line, lane) WHEN NEW.lane IS NOT NULL BEGIN
  DELETE FROM $lanes WHERE line = NEW.line AND lane = NEW.lane
    AND NOT EXISTS (SELECT 1 FROM $jobs WHERE state = $PENDING_IN_LANE AND line = NEW.line AND lane = NEW.lane);
  INSERT INTO $lanes (line, lane, priority, turn)
  SELECT line, lane, priority, (SELECT max(now, last_key, last_turn) FROM clock, $meta)
  FROM $jobs INDEXED BY $jobs_by_lane WHERE state = $PENDING_IN_LANE AND line = NEW.line AND lane = NEW.lane
  ORDER BY priority DESC LIMIT 1
  ON CONFLICT DO UPDATE SET priority = excluded.priority, parked = NULL, timer = NULL;
END;

-- This trigger and the next unpark the lanes that were waiting for a quota which has just been freed.
CREATE TEMP TRIGGER hold_freed AFTER DELETE ON $holds BEGIN
  UPDATE $lanes SET parked = NULL, timer = NULL WHERE parked = OLD.quota;
END;

CREATE TEMP TRIGGER head_ended AFTER DELETE ON $heads BEGIN
  UPDATE $lanes SET parked = NULL, timer = NULL WHERE parked = OLD.quota;
  INSERT INTO notify_workers VALUES (true);
END;

-- Lets the oldest waiting job with this unique name go ahead, if no other job has the name now. Only one job with a
-- name may be pending or running. The head of an ordered lane keeps the name while it backs off, because otherwise the
-- head and its successor would wait for each other. The name of a tag's end is also taken while that tag is busy.
PROCEDURE wake_successor (uniq) WHEN NEW.uniq IS NOT NULL BEGIN
  INSERT INTO assign_state VALUES ((SELECT min(key) FROM $jobs WHERE uniq = NEW.uniq AND state = $WAITING));
END;

-- The parents that a job still waits for, but that have failed, been cancelled or been deleted.
CREATE TEMP VIEW dead_parents AS
SELECT parent, child FROM $edges LEFT JOIN $jobs ON key = parent
WHERE met = 0 AND ifnull(state, $CANCELLED) IN $UNSUCCESSFUL AND (SELECT tolerant FROM $jobs WHERE key = child) IS NULL;

-- Takes a job that is not running, and sets its state and timer from its parents, its due time and its unique name. A
-- job with a dead parent ends as that parent did. It notifies workers.
PROCEDURE assign_state (key) WHEN NEW.key IS NOT NULL BEGIN
  INSERT INTO assign_state_at VALUES (NEW.key, (SELECT now FROM clock), (SELECT parent FROM dead_parents WHERE child = NEW.key LIMIT 1));
  INSERT INTO notify_workers VALUES (true);
END;

-- Does the work of `assign_state`, given the time and one of the job's dead parents, or NULL if it has none.
PROCEDURE assign_state_at (key, now, dead_parent) BEGIN
  DELETE FROM $failures WHERE key = NEW.key;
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
          UNION ALL SELECT 1 FROM tag_ends CROSS JOIN busy_tags USING (tag) WHERE key = NEW.key
        ) THEN $WAITING
        ELSE iif(lane IS NULL, $PENDING, $PENDING_IN_LANE)
      END
  WHERE key = NEW.key;
  INSERT INTO note_failure VALUES (NEW.key, iif(NEW.dead_parent, '', NULL));
  INSERT INTO publish_job_event
  VALUES (iif((SELECT state FROM $jobs WHERE key = NEW.dead_parent) = $FAILED, 'failed', 'cancelled'), iif(NEW.dead_parent, NEW.key, NULL), 1);
END;

-- Applies a parent's current `state` to one dependant, which may become ready, end, or go back to waiting. A child ends
-- if its caller is cancelled or deleted. Applying the same state twice does no harm.
PROCEDURE resolve_edge (parent, child, state) BEGIN
  UPDATE $edges SET met = 1 WHERE parent = NEW.parent AND child = NEW.child
    AND (NEW.state IN $SUCCEEDED OR NEW.state NOT IN $UNFINISHED AND (SELECT tolerant FROM $jobs WHERE key = NEW.child));
  INSERT INTO cancel_job VALUES ((
    SELECT key FROM $jobs WHERE NEW.state IN ($CANCELLED, $DELETED) AND key = NEW.child AND caller = NEW.parent AND state IN $UNFINISHED
  ), NEW.parent);
  INSERT INTO assign_state VALUES ((
    SELECT key FROM $jobs WHERE key = NEW.child AND (
      state = $WAITING AND NOT EXISTS (SELECT 1 FROM $edges WHERE child = NEW.child AND met = 0) OR iif(
        NEW.state IN $UNSUCCESSFUL OR NEW.state = $DELETED,
        state = $WAITING AND EXISTS (SELECT 1 FROM $edges WHERE parent = NEW.parent AND child = NEW.child AND met = 0),
        cause = NEW.parent
      )
    )
  ));
END;

-- The edges that `resolve_dependants` is working on.
CREATE TEMP TABLE edges_to_resolve (parent INTEGER, child INTEGER);

-- Applies the states of the parents in the table `chores` to at most `most` of their dependants, and records how far it
-- got. A dependant may end as a result, so it goes on to the next generation while any of `most` is left.
PROCEDURE resolve_dependants (most) WHEN NEW.most > 0 AND EXISTS (SELECT 1 FROM $chores) BEGIN
  DELETE FROM edges_to_resolve;
  INSERT INTO edges_to_resolve
  SELECT parent, child FROM $chores CROSS JOIN $edges USING (parent) WHERE child > told
  ORDER BY parent, child LIMIT NEW.most;
  UPDATE $chores SET told = (SELECT child FROM edges_to_resolve ORDER BY rowid DESC LIMIT 1) WHERE parent = (SELECT max(parent) FROM edges_to_resolve);
  DELETE FROM $chores WHERE parent < iif((SELECT count(*) FROM edges_to_resolve) < NEW.most, $NO_LIMIT, (SELECT max(parent) FROM edges_to_resolve));
  INSERT INTO resolve_edge SELECT parent, child, ifnull((SELECT state FROM $jobs WHERE key = parent), $DELETED) FROM edges_to_resolve;
  INSERT INTO resolve_dependants VALUES (NEW.most - $GENERATION_COST - (SELECT count(*) FROM edges_to_resolve));
END;
