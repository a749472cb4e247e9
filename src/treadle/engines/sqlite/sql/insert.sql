-- Storing jobs. A span is `start << 25 | length` of one body in a blob of many.

-- For each group: the position of its first job in the insert, that job's key, and whether it is new.
CREATE TEMP TABLE inserted (position INTEGER PRIMARY KEY, key INTEGER, created INTEGER);

PROCEDURE add_line (name) WHEN NOT EXISTS (SELECT 1 FROM $lines WHERE name = NEW.name) BEGIN
  INSERT INTO $lines (name, queue, task)
  VALUES (NEW.name, substr(NEW.name, 1, instr(NEW.name, char(9)) - 1), substr(NEW.name, instr(NEW.name, char(9)) + 1));
END;

-- Notes when these jobs were stored, if their keys are too far ahead of the clock to tell.
PROCEDURE note_creation (first, last) WHEN NEW.first > (SELECT now FROM clock) + $CLOCK_TOLERANCE BEGIN
  INSERT INTO $created SELECT key, now FROM $jobs, clock WHERE key BETWEEN NEW.first AND NEW.last;
  UPDATE $jobs SET special = 1 WHERE key BETWEEN NEW.first AND NEW.last;
END;

-- When a job was stored.
CREATE TEMP VIEW creation AS SELECT key, ifnull(time, key) AS time FROM $jobs LEFT JOIN $created USING (key);

PROCEDURE store_jobs (position, first, line, state, priority, count, spans, bodies) BEGIN
  INSERT INTO $jobs (key, line, state, priority, bytes)
  SELECT NEW.first + key, NEW.line, NEW.state, NEW.priority, value & $SPAN_MASK FROM json_each(NEW.spans);
  INSERT INTO $bodies
  SELECT NEW.first + key, substr(NEW.bodies, (value >> $SPAN_BITS) + 1, value & $SPAN_MASK) FROM json_each(NEW.spans);
  UPDATE $tallies SET jobs = jobs + NEW.count, bytes = bytes + length(NEW.bodies)
  WHERE state = NEW.state AND line = NEW.line;
  UPDATE $meta SET last_key = max(last_key, NEW.first + NEW.count - 1), bell = bell + 1;
  INSERT INTO inserted VALUES (NEW.position, NEW.first, 1);
  INSERT INTO note_creation VALUES (NEW.first, NEW.first + NEW.count - 1);
END;

-- `first` is given only by an engine that hands out keys itself.
PROCEDURE add_jobs (position, first, line, state, priority, count, spans, bodies) BEGIN
  DELETE FROM inserted WHERE position >= NEW.position;
  INSERT INTO add_line VALUES (NEW.line);
  INSERT INTO store_jobs VALUES (
    NEW.position, ifnull(NEW.first, max((SELECT now FROM clock), (SELECT last_key + 1 FROM $meta))),
    (SELECT line FROM $lines WHERE name = NEW.line), NEW.state, NEW.priority, NEW.count, NEW.spans, NEW.bodies
  );
END;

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

PROCEDURE link_to (parent, first, last) BEGIN
  SELECT RAISE(ABORT, 'NOTFOUND ' || NEW.parent) WHERE NOT EXISTS (SELECT 1 FROM $jobs WHERE key = NEW.parent);
  INSERT INTO $edges
  SELECT NEW.parent, key, EXISTS (SELECT 1 FROM $jobs WHERE key = NEW.parent AND state IN $SUCCEEDED)
  FROM $jobs WHERE key BETWEEN NEW.first AND NEW.last
  ON CONFLICT DO NOTHING;
  UPDATE $jobs SET special = 1 WHERE key = NEW.parent AND special IS NULL;
END;

PROCEDURE add_details (first, count, placement, due, expires) BEGIN
  UPDATE $jobs
  SET lane = NEW.placement ->> 'lane', uniq = NEW.placement ->> 'unique', alias = NEW.placement ->> 'alias',
      due = NEW.due, expires = NEW.expires, timer = iif(state = $SCHEDULED, NEW.due, NEW.expires),
      special = iif(coalesce(NEW.placement -> 'lane', NEW.placement -> 'unique', NEW.placement -> 'after') IS NULL, special, 1)
  WHERE key BETWEEN NEW.first AND NEW.first + NEW.count - 1;
  INSERT INTO publish_job_event VALUES ('enqueued', NEW.first, NEW.count);
  INSERT INTO link VALUES (NEW.first, NEW.first + NEW.count - 1, NEW.placement -> 'after');
  INSERT INTO offer_lane VALUES ((SELECT line FROM $jobs WHERE key = NEW.first), NEW.placement ->> 'lane');
  INSERT INTO place_waiting VALUES (NEW.first, NEW.count);
END;

PROCEDURE place_waiting (first, count) WHEN (SELECT state FROM $jobs WHERE key = NEW.first) = $WAITING BEGIN
  INSERT INTO place SELECT key FROM $jobs WHERE key BETWEEN NEW.first AND NEW.first + NEW.count - 1;
END;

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

-- Frees a custom id, unless an unfinished job is to keep it.
PROCEDURE contest_alias (position, key, placement) WHEN NEW.key IS NOT NULL BEGIN
  SELECT RAISE(ABORT, 'DUPLICATE ' || alias) FROM $jobs
  WHERE key = NEW.key AND state IN $UNFINISHED AND NEW.placement ->> 'on_conflict' = 'error';
  INSERT INTO cancel_job
  SELECT key, NULL FROM $jobs WHERE key = NEW.key AND state IN $UNFINISHED AND NEW.placement ->> 'on_conflict' = 'replace';
  UPDATE $jobs SET alias = NULL WHERE key = NEW.key AND state IN $FINISHED;
  INSERT INTO inserted SELECT NEW.position, key, 0 FROM $jobs WHERE key = NEW.key AND state IN $UNFINISHED;
END;

PROCEDURE merge_into (position, key, placement, now, body) WHEN NEW.key IS NOT NULL BEGIN
  INSERT INTO inserted VALUES (NEW.position, NEW.key, 0);
  INSERT INTO debounce VALUES (
    NEW.key, NEW.now, NEW.placement ->> 'expires', NEW.body,
    min(NEW.now + $CLOCK_ROUNDING + (NEW.placement ->> 'debounce'), ifnull(
      (SELECT min(time, NEW.now) FROM creation WHERE key = NEW.key) + (NEW.placement ->> 'max_wait'), $NO_LIMIT
    ))
  );
END;

-- A later request takes over the job's arguments, and puts it off.
PROCEDURE debounce (key, now, expires, body, due) WHEN NEW.due IS NOT NULL BEGIN
  UPDATE $bodies SET body = NEW.body WHERE key = NEW.key;
  UPDATE $jobs  -- it sets the state so that the tallies see the new size
  SET state = state, bytes = length(NEW.body), due = NEW.due, expires = max(NEW.now, NEW.due) + NEW.expires
  WHERE key = NEW.key;
  INSERT INTO place VALUES (NEW.key);
END;

PROCEDURE add_elaborate (position, first, placement, now, count, spans, bodies) WHEN NEW.placement IS NOT NULL BEGIN
  INSERT INTO contest_alias
  VALUES (NEW.position, (SELECT key FROM $jobs WHERE alias = NEW.placement ->> 'alias'), NEW.placement);
  INSERT INTO merge_into VALUES (NEW.position, (
    SELECT max(key) FROM $jobs
    WHERE uniq = NEW.placement ->> 'unique' AND state IN $UNCLAIMED AND history IS NULL AND ifnull(expires, $NO_LIMIT) > NEW.now
  ), NEW.placement, NEW.now, NEW.bodies);
  INSERT INTO add_new VALUES (
    NEW.position, NEW.first, NEW.placement, NEW.now,
    coalesce(  -- the clock drops microseconds, and early is wrong
      NEW.now + $CLOCK_ROUNDING + min(NEW.placement ->> 'debounce', ifnull(NEW.placement ->> 'max_wait', $NO_LIMIT)),
      NEW.now + $CLOCK_ROUNDING + (NEW.placement ->> 'delay'),
      NEW.placement ->> 'at'
    ),
    NEW.count, NEW.spans, NEW.bodies
  );
END;

PROCEDURE add_plain (position, first, line, priority, count, spans, bodies) WHEN NEW.line IS NOT NULL BEGIN
  INSERT INTO add_jobs VALUES (NEW.position, NEW.first, NEW.line, $PENDING, NEW.priority, NEW.count, NEW.spans, NEW.bodies);
  INSERT INTO publish_job_event VALUES ('enqueued', (SELECT key FROM inserted WHERE position = NEW.position), NEW.count);
END;

-- The commonest write, with no JSON to open. Its key is the one in `newest`.
CREATE TEMP TABLE newest AS SELECT 0 AS key;
PROCEDURE add_one (name, priority, body) BEGIN
  INSERT INTO add_line VALUES (NEW.name);
  UPDATE $meta SET last_key = max((SELECT now FROM clock), last_key + 1), bell = bell + 1;
  INSERT INTO store_one
  VALUES ((SELECT last_key FROM $meta), (SELECT line FROM $lines WHERE name = NEW.name), NEW.priority, NEW.body);
END;

PROCEDURE store_one (key, line, priority, body) BEGIN
  INSERT INTO $jobs (key, line, state, priority, bytes) VALUES (NEW.key, NEW.line, $PENDING, NEW.priority, length(NEW.body));
  INSERT INTO $bodies VALUES (NEW.key, NEW.body);
  UPDATE $tallies SET jobs = jobs + 1, bytes = bytes + length(NEW.body) WHERE state = $PENDING AND line = NEW.line;
  UPDATE newest SET key = NEW.key;
  INSERT INTO note_creation VALUES (NEW.key, NEW.key);
  INSERT INTO publish_job_event VALUES ('enqueued', NEW.key, 1);
END;

CREATE TEMP TABLE numbered_lines (number INTEGER PRIMARY KEY, line INTEGER);

PROCEDURE number_line (number, name, count, bytes) BEGIN
  INSERT INTO add_line VALUES (NEW.name);
  INSERT INTO numbered_lines VALUES (NEW.number, (SELECT line FROM $lines WHERE name = NEW.name));
  UPDATE $tallies SET jobs = jobs + NEW.count, bytes = bytes + NEW.bytes
  WHERE state = $PENDING AND line = (SELECT line FROM numbered_lines WHERE number = NEW.number);
END;

PROCEDURE tell_of_each (first, last) WHEN EXISTS (SELECT 1 FROM $listeners) BEGIN
  INSERT INTO publish_job_event SELECT 'enqueued', key, 1 FROM $jobs WHERE key BETWEEN NEW.first AND NEW.last;
END;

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
  INSERT INTO note_creation VALUES (NEW.first, NEW.first + NEW.last);
  INSERT INTO tell_of_each VALUES (NEW.first, NEW.first + NEW.last);
END;

-- Plain jobs of several lines or priorities, with no work for each group. Keys are offsets from `first`, up to `last`.
-- lines: {name: [number, jobs, bytes]}; jobs: {offset << LINE_BITS | line's number: priority}; spans: {offset: span}
PROCEDURE add_mixed (first, last, lines, jobs, spans, bodies) BEGIN
  INSERT INTO store_mixed VALUES (
    ifnull(NEW.first, max((SELECT now FROM clock), (SELECT last_key + 1 FROM $meta))),
    NEW.last, NEW.lines, NEW.jobs, NEW.spans, NEW.bodies
  );
END;

-- A plain group has a line and a priority, and any other its placement.
PROCEDURE add_group (position, first, line, priority, placement, count, spans, bodies) BEGIN
  INSERT INTO add_plain VALUES (NEW.position, NEW.first, NEW.line, NEW.priority, NEW.count, NEW.spans, NEW.bodies);
  INSERT INTO add_elaborate VALUES (
    NEW.position, NEW.first, NEW.placement, iif(NEW.line IS NULL, (SELECT now FROM clock), NULL),
    NEW.count, NEW.spans, NEW.bodies
  );
END;

PROCEDURE save_step (step, value) WHEN NEW.step ->> 'type' = 'step' BEGIN
  SELECT RAISE(ABORT, 'CONDITION') WHERE NOT EXISTS (
    SELECT 1 FROM $jobs JOIN $sessions USING (session) WHERE key = NEW.step ->> 'key' AND name = NEW.step ->> 'session'
  );
  INSERT INTO $steps VALUES (NEW.step ->> 'key', NEW.step ->> 'name', NEW.value)
  ON CONFLICT DO UPDATE SET value = excluded.value;
  UPDATE $jobs SET special = 1 WHERE key = NEW.step ->> 'key';
END;

PROCEDURE swap_schedule (swap) WHEN NEW.swap ->> 'type' = 'schedule' BEGIN
  SELECT RAISE(ABORT, 'CONDITION')
  WHERE (SELECT text FROM $schedules WHERE name = NEW.swap ->> 'name') IS NOT NEW.swap ->> 'expected';
  DELETE FROM $schedules WHERE name = NEW.swap ->> 'name' AND NEW.swap ->> 'text' IS NULL;
  INSERT INTO $schedules
  SELECT NEW.swap ->> 'name', NEW.swap ->> 'text', NEW.swap ->> 'due', (SELECT key FROM inserted WHERE position = 1)
  WHERE NEW.swap ->> 'text' IS NOT NULL
  ON CONFLICT DO UPDATE SET text = excluded.text, due = excluded.due, last_job = ifnull(excluded.last_job, last_job);
  INSERT INTO ring_bell VALUES (true);
END;

-- groups: the first seven arguments of `add_group` for each, then the start and length of its bodies.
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
  WHERE position = 1 AND created AND NEW.condition ->> 'type' = 'fence';
  INSERT INTO save_step VALUES (NEW.condition, NEW.step_value);
  INSERT INTO swap_schedule VALUES (NEW.condition);
  INSERT INTO follow_up VALUES ($DEPENDANTS_AT_ONCE);
END;
