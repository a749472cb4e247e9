-- Storing jobs. The engine calls `add_one`, `add_plain`, `add_mixed`, `add_groups`, `save_step` and `add_output`.
-- `bodies` is always the jobs' bodies joined into one blob, and `spans` says where each is (see `../constants.py`).

-- The result of an insert. For each group, it has the position of the group's first job in the insert (counted from 1),
-- that job's key, and whether the job is new.
CREATE TEMP TABLE inserted (position INTEGER PRIMARY KEY, key INTEGER, created INTEGER);

-- Creates the line with this name, which is a queue and a task joined by a tab, unless the line exists.
PROCEDURE add_line (name) WHEN NOT EXISTS (SELECT 1 FROM $lines WHERE name = NEW.name) BEGIN
  INSERT INTO $lines (name, queue, task)
  VALUES (NEW.name, substr(NEW.name, 1, instr(NEW.name, char(9)) - 1), substr(NEW.name, instr(NEW.name, char(9)) + 1));
END;

-- Records when the jobs with the keys `first` to `last` were stored, if their keys are too far ahead of the clock to
-- say so.
PROCEDURE record_creation (first, last) WHEN NEW.first > (SELECT now FROM clock) + $CLOCK_TOLERANCE BEGIN
  INSERT INTO $created SELECT key, now FROM $jobs, clock WHERE key BETWEEN NEW.first AND NEW.last;
  UPDATE $jobs SET special = 1 WHERE key BETWEEN NEW.first AND NEW.last;
END;

-- When a job was stored.
CREATE TEMP VIEW creation AS SELECT key, ifnull(time, key) AS time FROM $jobs LEFT JOIN $created USING (key);

-- Writes `count` jobs and their bodies, with keys from `first` on. It updates the tally, notifies workers, and adds the
-- group to `inserted`.
PROCEDURE store_jobs (position, first, line, state, priority, count, spans, bodies) BEGIN
  INSERT INTO $jobs (key, line, state, priority, bytes)
  SELECT NEW.first + key, NEW.line, NEW.state, NEW.priority, value & $SPAN_MASK FROM json_each(NEW.spans);
  INSERT INTO $bodies
  SELECT NEW.first + key, substr(NEW.bodies, (value >> $SPAN_BITS) + 1, value & $SPAN_MASK) FROM json_each(NEW.spans);
  UPDATE $tallies SET jobs = jobs + NEW.count, bytes = bytes + length(NEW.bodies)
  WHERE state = NEW.state AND line = NEW.line;
  UPDATE $meta SET last_key = max(last_key, NEW.first + NEW.count - 1), bell = bell + 1;
  INSERT INTO inserted VALUES (NEW.position, NEW.first, 1);
  INSERT INTO record_creation VALUES (NEW.first, NEW.first + NEW.count - 1);
END;

-- Takes a line's name, chooses the keys, and calls `store_jobs`. Keys always rise. `first` is NULL unless the engine
-- hands out keys itself.
PROCEDURE add_jobs (position, first, line, state, priority, count, spans, bodies) BEGIN
  DELETE FROM inserted WHERE position >= NEW.position;
  INSERT INTO add_line VALUES (NEW.line);
  INSERT INTO store_jobs VALUES (
    NEW.position, ifnull(NEW.first, max((SELECT now FROM clock), (SELECT last_key + 1 FROM $meta))),
    (SELECT line FROM $lines WHERE name = NEW.line), NEW.state, NEW.priority, NEW.count, NEW.spans, NEW.bodies
  );
END;

-- Makes the jobs `first` to `last` depend on the parents in the JSON array `after`. Each parent is a key, or -n for the
-- nth job of this insert.
PROCEDURE link (first, last, after) WHEN NEW.after IS NOT NULL BEGIN
  UPDATE $jobs SET parents = (
    SELECT json_group_array(iif(value > 0, value, (
      SELECT key - value - position FROM inserted WHERE position <= -value ORDER BY position DESC LIMIT 1
    )))
    FROM json_each(NEW.after)
  )
  WHERE key BETWEEN NEW.first AND NEW.last;
  INSERT INTO link_to SELECT value, NEW.first, NEW.last FROM $jobs AS job, json_each(parents) WHERE job.key = NEW.first;
END;

-- Adds an edge from one parent, or from the caller, to each of the jobs `first` to `last`. A child does not wait for its
-- caller. It aborts the write with NOTFOUND if the parent does not exist.
PROCEDURE link_to (parent, first, last) WHEN NEW.parent IS NOT NULL BEGIN
  SELECT RAISE(ABORT, 'NOTFOUND ' || NEW.parent) WHERE NOT EXISTS (SELECT 1 FROM $jobs WHERE key = NEW.parent);
  INSERT INTO $edges
  SELECT NEW.parent, key, caller IS NEW.parent OR EXISTS (
    SELECT 1 FROM $jobs WHERE key = NEW.parent AND (state IN $SUCCEEDED OR job.tolerant AND state IN $FINISHED)
  )
  FROM $jobs AS job WHERE key BETWEEN NEW.first AND NEW.last
  ON CONFLICT DO NOTHING;
  UPDATE $jobs SET special = 1 WHERE key = NEW.parent AND special IS NULL;
END;

-- Lists the jobs `first` to `last` under each tag in the JSON array `tags`.
PROCEDURE add_tags (first, last, tags) WHEN NEW.tags IS NOT NULL BEGIN
  INSERT INTO $tagged
  SELECT job.key, value, state FROM json_each(NEW.tags) CROSS JOIN $jobs AS job WHERE job.key BETWEEN NEW.first AND NEW.last;
END;

-- Applies a `Placement` to `count` jobs that have just been stored, and publishes their event.
PROCEDURE add_details (first, count, placement, due, expires) BEGIN
  UPDATE $jobs
  SET lane = NEW.placement ->> 'lane', uniq = NEW.placement ->> 'unique', alias = NEW.placement ->> 'alias',
      due = NEW.due, expires = NEW.expires, timer = iif(state = $SCHEDULED, NEW.due, NEW.expires),
      tags = NEW.placement -> 'tags', caller = NEW.placement ->> 'caller', tolerant = NEW.placement ->> 'tolerant',
      unique_for = NEW.placement ->> 'unique_for',
      special = iif(
        coalesce(NEW.placement -> 'lane', NEW.placement -> 'unique', NEW.placement -> 'after', NEW.placement -> 'caller') IS NULL, special, 1
      )
  WHERE key BETWEEN NEW.first AND NEW.first + NEW.count - 1;
  INSERT INTO add_tags VALUES (NEW.first, NEW.first + NEW.count - 1, NEW.placement -> 'tags');
  INSERT INTO link_to VALUES (NEW.placement ->> 'caller', NEW.first, NEW.first + NEW.count - 1);
  INSERT INTO publish_job_event VALUES ('enqueued', NEW.first, NEW.count);
  INSERT INTO link VALUES (NEW.first, NEW.first + NEW.count - 1, NEW.placement -> 'after');
  INSERT INTO refresh_lane VALUES ((SELECT line FROM $jobs WHERE key = NEW.first), NEW.placement ->> 'lane');
  INSERT INTO assign_new_states VALUES (NEW.first, NEW.count);
END;

-- Works out the true state of new jobs that were stored as waiting because they have parents or a unique name.
PROCEDURE assign_new_states (first, count) WHEN (SELECT state FROM $jobs WHERE key = NEW.first) = $WAITING BEGIN
  INSERT INTO assign_state SELECT key FROM $jobs WHERE key BETWEEN NEW.first AND NEW.first + NEW.count - 1;
END;

-- Stores a group that has options, unless an existing job already stands for the group in `inserted`.
PROCEDURE add_new (position, first, placement, now, due, count, spans, bodies)
WHEN NOT EXISTS (SELECT 1 FROM inserted WHERE position = NEW.position) BEGIN
  INSERT INTO add_jobs VALUES (
    NEW.position, NEW.first, NEW.placement ->> 'line',
    CASE
      WHEN coalesce(NEW.placement -> 'after', NEW.placement -> 'unique') IS NOT NULL THEN $WAITING
      WHEN NEW.due > NEW.now THEN $SCHEDULED
      ELSE iif(NEW.placement -> 'lane' IS NULL, $PENDING, $PENDING_IN_LANE)
    END,
    ifnull(NEW.placement ->> 'priority', 0), NEW.count, NEW.spans, NEW.bodies
  );
  INSERT INTO add_details VALUES (
    (SELECT key FROM inserted WHERE position = NEW.position), NEW.count, NEW.placement, NEW.due,
    max(NEW.now, ifnull(NEW.due, 0)) + (NEW.placement ->> 'expires')
  );
END;

-- Takes the job that already has a new job's custom id. A finished job gives up the id. An unfinished job is handled as
-- `on_conflict` says: the write aborts with DUPLICATE, or the job is cancelled and gives up the id, or the job goes
-- into `inserted` in place of the new one.
PROCEDURE resolve_alias_conflict (position, key, placement) WHEN NEW.key IS NOT NULL BEGIN
  SELECT RAISE(ABORT, 'DUPLICATE ' || alias) FROM $jobs
  WHERE key = NEW.key AND state IN $UNFINISHED AND NEW.placement ->> 'on_conflict' = 'error';
  INSERT INTO cancel_job
  SELECT key, NULL FROM $jobs WHERE key = NEW.key AND state IN $UNFINISHED AND NEW.placement ->> 'on_conflict' = 'replace';
  UPDATE $jobs SET alias = NULL WHERE key = NEW.key AND state IN $FINISHED;
  INSERT INTO inserted SELECT NEW.position, key, 0 FROM $jobs WHERE key = NEW.key AND state IN $UNFINISHED;
END;

-- Puts the existing unique job `key` into `inserted` in place of a new job, and debounces it if the placement asks for
-- that.
PROCEDURE merge_into (position, key, placement, now, body) WHEN NEW.key IS NOT NULL BEGIN
  INSERT INTO inserted VALUES (NEW.position, NEW.key, 0);
  INSERT INTO debounce VALUES (
    NEW.key, NEW.now, NEW.placement ->> 'expires', NEW.body,
    min(NEW.now + $CLOCK_ROUNDING + (NEW.placement ->> 'debounce'), ifnull(
      (SELECT min(time, NEW.now) FROM creation WHERE key = NEW.key) + (NEW.placement ->> 'max_wait'), $NO_LIMIT
    ))
  );
END;

-- Puts a job that has started into `inserted` in place of a new one, unless the group has its row there. That is an
-- unfinished job if the request has `unique_for`, or else a completed job that keeps the name.
PROCEDURE merge_with_started (position, uniq, unique_for, now) WHEN NEW.uniq IS NOT NULL BEGIN
  INSERT OR IGNORE INTO inserted SELECT NEW.position, key, 0 FROM (
    SELECT max(key) AS key FROM $jobs WHERE NEW.unique_for AND uniq = NEW.uniq AND state IN $UNFINISHED
      AND (state = $PROCESSING OR history IS NOT NULL)
    UNION ALL SELECT key FROM $kept_names WHERE name = NEW.uniq AND until > NEW.now
  )
  WHERE key IS NOT NULL;
END;

-- Gives a job the body of a later request, and postpones the job until `due`. It does nothing if `due` is NULL.
PROCEDURE debounce (key, now, expires, body, due) WHEN NEW.due IS NOT NULL BEGIN
  UPDATE $bodies SET body = NEW.body WHERE key = NEW.key;
  UPDATE $jobs SET bytes = length(NEW.body), due = NEW.due, expires = max(NEW.now, NEW.due) + NEW.expires
  WHERE key = NEW.key;
  INSERT INTO assign_state VALUES (NEW.key);
END;

-- Stores a group that has a `Placement`, unless its custom id or unique name leads to an existing job. Either way, the
-- group gets one row in `inserted`.
PROCEDURE add_with_options (position, first, placement, now, count, spans, bodies) WHEN NEW.placement IS NOT NULL BEGIN
  INSERT INTO resolve_alias_conflict
  VALUES (NEW.position, (SELECT key FROM $jobs WHERE alias = NEW.placement ->> 'alias'), NEW.placement);
  INSERT INTO merge_into VALUES (NEW.position, (
    SELECT max(key) FROM $jobs
    WHERE uniq = NEW.placement ->> 'unique' AND state IN $UNCLAIMED AND history IS NULL AND ifnull(expires, $NO_LIMIT) > NEW.now
  ), NEW.placement, NEW.now, NEW.bodies);
  INSERT INTO merge_with_started VALUES (NEW.position, NEW.placement ->> 'unique', NEW.placement ->> 'unique_for', NEW.now);
  INSERT INTO add_new VALUES (
    NEW.position, NEW.first, NEW.placement, NEW.now,
    coalesce(
      NEW.now + $CLOCK_ROUNDING + min(NEW.placement ->> 'debounce', ifnull(NEW.placement ->> 'max_wait', $NO_LIMIT)),
      NEW.now + $CLOCK_ROUNDING + (NEW.placement ->> 'delay'),
      NEW.placement ->> 'at'
    ),
    NEW.count, NEW.spans, NEW.bodies
  );
END;

-- Stores `count` pending jobs that share a line and a priority and have no other options. It gives their first key in
-- `inserted`.
PROCEDURE add_plain (position, first, line, priority, count, spans, bodies) WHEN NEW.line IS NOT NULL BEGIN
  INSERT INTO add_jobs VALUES (NEW.position, NEW.first, NEW.line, $PENDING, NEW.priority, NEW.count, NEW.spans, NEW.bodies);
  INSERT INTO publish_job_event VALUES ('enqueued', (SELECT key FROM inserted WHERE position = NEW.position), NEW.count);
END;

-- The job that `add_one` stored last, and the session that it was handed to, if any.
CREATE TEMP TABLE newest AS SELECT 0 AS key, NULL AS session;

-- Stores one plain job in the named line, and gives its key in `newest`. This is the commonest write, so its arguments
-- are not JSON.
PROCEDURE add_one (name, priority, body) BEGIN
  INSERT INTO add_line VALUES (NEW.name);
  INSERT INTO note_newest VALUES (
    max((SELECT now FROM clock), (SELECT last_key + 1 FROM $meta)), (SELECT line FROM $lines WHERE name = NEW.name), length(NEW.body)
  );
  INSERT INTO store_one
  VALUES ((SELECT key FROM newest), (SELECT session FROM newest), (SELECT line FROM $lines WHERE name = NEW.name), NEW.priority, NEW.body);
END;

-- Writes the rows and the event of the job that `add_one` has chosen a key for. It notifies workers, unless the job is
-- handed to a `session`.
PROCEDURE store_one (key, session, line, priority, body) BEGIN
  UPDATE $meta SET last_key = NEW.key, bell = bell + (NEW.session IS NULL), last_handed = iif(NEW.session, NEW.key, last_handed);
  INSERT INTO $jobs (key, line, state, priority, bytes, session, since) VALUES (
    NEW.key, NEW.line, iif(NEW.session, $PROCESSING, $PENDING), NEW.priority, length(NEW.body), NEW.session, iif(NEW.session, NEW.key, NULL)
  );
  INSERT INTO $bodies VALUES (NEW.key, NEW.body);
  UPDATE $tallies SET jobs = jobs + 1, bytes = bytes + length(NEW.body) WHERE state = $PENDING AND line = NEW.line;
  INSERT INTO record_creation VALUES (NEW.key, NEW.key);
  INSERT INTO publish_job_event VALUES ('enqueued', NEW.key, 1);
END;

-- The lines of a call to `add_mixed`, by the numbers that the call gives them.
CREATE TEMP TABLE numbered_lines (number INTEGER PRIMARY KEY, line INTEGER);

-- Adds the named line to `numbered_lines`, and adds its new jobs and their bytes to its tally.
PROCEDURE number_line (number, name, count, bytes) BEGIN
  INSERT INTO add_line VALUES (NEW.name);
  INSERT INTO numbered_lines VALUES (NEW.number, (SELECT line FROM $lines WHERE name = NEW.name));
  UPDATE $tallies SET jobs = jobs + NEW.count, bytes = bytes + NEW.bytes
  WHERE state = $PENDING AND line = (SELECT line FROM numbered_lines WHERE number = NEW.number);
END;

-- Publishes an `enqueued` event for each of the jobs `first` to `last`, if anybody listens.
PROCEDURE publish_enqueued (first, last) WHEN EXISTS (SELECT 1 FROM $listeners) BEGIN
  INSERT INTO publish_job_event SELECT 'enqueued', key, 1 FROM $jobs WHERE key BETWEEN NEW.first AND NEW.last;
END;

-- Does the work of `add_mixed`, once the first key is known.
PROCEDURE store_mixed (first, last, lines, jobs, spans, bodies) BEGIN
  DELETE FROM numbered_lines;
  INSERT INTO number_line SELECT value ->> 0, key, value ->> 1, value ->> 2 FROM json_each(NEW.lines);
  INSERT INTO $bodies
  SELECT NEW.first + key, substr(NEW.bodies, (value >> $SPAN_BITS) + 1, value & $SPAN_MASK) FROM json_each(NEW.spans);
  INSERT INTO $jobs (key, line, state, priority, bytes)
  SELECT stored.key, line, $PENDING, value, length(body) FROM json_each(NEW.jobs) AS job
  CROSS JOIN numbered_lines ON number = job.key & $LINE_MASK
  CROSS JOIN $bodies AS stored ON stored.key = NEW.first + (job.key >> $LINE_BITS);
  UPDATE $meta SET last_key = max(last_key, NEW.first + NEW.last), bell = bell + 1;
  DELETE FROM inserted;
  INSERT INTO inserted VALUES (1, NEW.first, 1);
  INSERT INTO record_creation VALUES (NEW.first, NEW.first + NEW.last);
  INSERT INTO publish_enqueued VALUES (NEW.first, NEW.first + NEW.last);
END;

-- Stores plain jobs of several lines or priorities, and gives the first key in `inserted`. A job's key is `first` plus
-- its offset, and `last` is the highest offset. The JSON arguments are:
--   lines: {name: [number, jobs, bytes]}
--   jobs: {offset << LINE_BITS | the line's number: priority}
--   spans: {offset: span in `bodies`}
PROCEDURE add_mixed (first, last, lines, jobs, spans, bodies) BEGIN
  INSERT INTO store_mixed VALUES (
    ifnull(NEW.first, max((SELECT now FROM clock), (SELECT last_key + 1 FROM $meta))),
    NEW.last, NEW.lines, NEW.jobs, NEW.spans, NEW.bodies
  );
END;

-- Stores one group of an insert. A plain group has a `line` and a `priority`, and any other group has a `placement`.
PROCEDURE add_group (position, first, line, priority, placement, count, spans, bodies) BEGIN
  INSERT INTO add_plain VALUES (NEW.position, NEW.first, NEW.line, NEW.priority, NEW.count, NEW.spans, NEW.bodies);
  INSERT INTO add_with_options VALUES (
    NEW.position, NEW.first, NEW.placement, iif(NEW.line IS NULL, (SELECT now FROM clock), NULL),
    NEW.count, NEW.spans, NEW.bodies
  );
END;

-- Takes a `SaveStep` and saves `value` with its job. It aborts the write with CONDITION unless the step's terms hold.
PROCEDURE save_step (step, value) WHEN NEW.step ->> 'type' = 'step' BEGIN
  SELECT RAISE(ABORT, 'CONDITION') WHERE NOT EXISTS (
    SELECT 1 FROM $jobs LEFT JOIN $sessions USING (session)
    WHERE key = NEW.step ->> 'key' AND iif(NEW.step ->> 'session' IS NULL, state NOT IN $SUCCEEDED, name = NEW.step ->> 'session')
      AND NOT (NEW.step ->> 'once' AND (
        state IN $FINISHED OR EXISTS (SELECT 1 FROM $steps WHERE key = NEW.step ->> 'key' AND name = NEW.step ->> 'name')
      ))
  );
  INSERT INTO $steps VALUES (NEW.step ->> 'key', NEW.step ->> 'name', NEW.value)
  ON CONFLICT DO UPDATE SET value = excluded.value;
  UPDATE $jobs SET special = 1 WHERE key = NEW.step ->> 'key' AND special IS NULL;
  INSERT INTO end_wait VALUES (iif(NEW.step ->> 'session' IS NULL, NEW.step ->> 'key', NULL));
END;

-- Makes a scheduled job due now, if it has one of the steps that it awaits.
PROCEDURE end_wait (key) WHEN NEW.key IS NOT NULL AND EXISTS (
  SELECT 1 FROM $jobs AS job CROSS JOIN json_each(awaits) AS awaited CROSS JOIN $steps AS step
  WHERE job.key = NEW.key AND state = $SCHEDULED AND step.key = NEW.key AND name = awaited.value
) BEGIN
  UPDATE $jobs SET due = (SELECT now FROM clock) WHERE key = NEW.key;
  INSERT INTO assign_state VALUES (NEW.key);
END;

-- Takes the fields of a `NewOutput`, and stores the block unless it is there already. It aborts the write with
-- CONDITION unless the session still holds the job.
PROCEDURE add_output (session, key, bytes_before, count, data) BEGIN
  SELECT RAISE(ABORT, 'CONDITION')
  WHERE NOT EXISTS (SELECT 1 FROM $jobs JOIN $sessions USING (session) WHERE key = NEW.key AND name = NEW.session);
  INSERT INTO $output
  SELECT key, NEW.count + ifnull((SELECT max(position) FROM $output WHERE key = NEW.key), 0), NEW.data
  FROM $jobs WHERE key = NEW.key AND ifnull(output_bytes, 0) = NEW.bytes_before;
  UPDATE $jobs SET special = 1, bytes = bytes + length(NEW.data), output_bytes = NEW.bytes_before + length(NEW.data)
  WHERE key = NEW.key AND ifnull(output_bytes, 0) = NEW.bytes_before;
END;

-- Takes a `SwapSchedule`, and replaces or deletes the schedule. It aborts the write with CONDITION unless the schedule
-- has the expected text.
PROCEDURE swap_schedule (swap) WHEN NEW.swap ->> 'type' = 'schedule' BEGIN
  SELECT RAISE(ABORT, 'CONDITION')
  WHERE (SELECT text FROM $schedules WHERE name = NEW.swap ->> 'name') IS NOT NEW.swap ->> 'expected';
  DELETE FROM $schedules WHERE name = NEW.swap ->> 'name' AND NEW.swap ->> 'text' IS NULL;
  INSERT INTO $schedules
  SELECT NEW.swap ->> 'name', NEW.swap ->> 'text', NEW.swap ->> 'due', (SELECT key FROM inserted ORDER BY position DESC LIMIT 1)
  WHERE NEW.swap ->> 'text' IS NOT NULL
  ON CONFLICT DO UPDATE SET text = excluded.text, due = excluded.due, last_job = ifnull(excluded.last_job, last_job);
  INSERT INTO notify_workers VALUES (true);
END;

-- Stores all the groups of an insert or none, under an optional `Condition`, and gives their keys in `inserted`. A
-- batch that has already passed its fence is not stored again. Each item of the JSON array `groups` has the first seven
-- arguments of `add_group`, and then the start and length of the group's part of `bodies`.
PROCEDURE add_groups (groups, bodies, condition, step_value) BEGIN
  DELETE FROM inserted;
  INSERT INTO inserted
  SELECT 1, key, 0 FROM $fences WHERE source = NEW.condition ->> 'source' AND number >= NEW.condition ->> 'number';
  INSERT INTO add_group
  SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3, value ->> 4, value ->> 5, value -> 6,
         substr(NEW.bodies, (value ->> 7) + 1, value ->> 8)
  FROM json_each(NEW.groups) WHERE NOT EXISTS (SELECT 1 FROM inserted);
  INSERT OR REPLACE INTO $fences
  SELECT NEW.condition ->> 'source', NEW.condition ->> 'number', key FROM inserted
  WHERE position = 1 AND NEW.condition ->> 'type' = 'fence'
    AND NOT EXISTS (SELECT 1 FROM $fences WHERE source = NEW.condition ->> 'source' AND number >= NEW.condition ->> 'number');
  INSERT INTO save_step VALUES (NEW.condition, NEW.step_value);
  INSERT INTO swap_schedule VALUES (NEW.condition);
  INSERT INTO resolve_dependants VALUES ($DEPENDANTS_AT_ONCE);
END;
