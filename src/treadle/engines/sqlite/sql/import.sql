-- Stores what comes from another store. States stay as they were, and workers resolve the dependants later.

-- Imports one dependency. If the parent may have changed since the dependant last saw it, the parent is queued for
-- `resolve_dependants`.
PROCEDURE import_edge (parent, child, met, cause) BEGIN
  INSERT INTO $edges
  SELECT NEW.parent, NEW.child, NEW.met WHERE NOT NEW.met OR EXISTS (SELECT 1 FROM $jobs WHERE key = NEW.parent)
  ON CONFLICT DO NOTHING;
  UPDATE $jobs SET special = 1 WHERE key = NEW.parent AND special IS NULL;
  INSERT INTO $chores SELECT NEW.parent, 0
  WHERE NOT NEW.met AND (NEW.cause = NEW.parent OR NOT EXISTS (SELECT 1 FROM $jobs WHERE key = NEW.parent AND state IN $UNFINISHED))
  ON CONFLICT DO UPDATE SET told = 0;
END;

-- Takes the optional fields of an `ExportedJob` as JSON, and stores them with the job's timer, edges and lane.
PROCEDURE import_details (key, job) WHEN NEW.job IS NOT NULL BEGIN
  UPDATE $jobs
  SET lane = NEW.job ->> 'lane', uniq = NEW.job ->> 'unique', alias = NEW.job ->> 'alias', due = NEW.job ->> 'due',
      expires = NEW.job ->> 'expires', parents = NEW.job -> 'after', cause = NEW.job ->> 'cause',
      history = NEW.job ->> 'history', progress = NEW.job ->> 'progress', tags = NEW.job -> 'tags',
      awaits = NEW.job -> 'awaits', caller = NEW.job ->> 'caller', tolerant = NEW.job ->> 'tolerant',
      unique_for = NEW.job ->> 'unique_for', output_bytes = NEW.job ->> 'output_bytes',
      special = iif(
        EXISTS (SELECT 1 FROM json_each(NEW.job) WHERE key IN ('lane', 'unique', 'after', 'heads', 'created', 'caller', 'output_bytes')), 1, NULL
      )
  WHERE key = NEW.key;
  UPDATE $jobs SET timer = CASE
    WHEN state = $SCHEDULED THEN min(due, ifnull(iif(history IS NULL, expires, NULL), due))
    WHEN state IN $UNCLAIMED AND history IS NULL THEN expires
  END
  WHERE key = NEW.key;
  INSERT INTO import_edge
  SELECT value, NEW.key, value NOT IN (SELECT value FROM json_each(NEW.job, '$.unmet')), NEW.job ->> 'cause'
  FROM json_each(NEW.job, '$.after');
  INSERT INTO import_edge SELECT NEW.job ->> 'caller', NEW.key, true, NULL WHERE NEW.job -> 'caller' IS NOT NULL;
  INSERT INTO add_tags VALUES (NEW.key, NEW.key, NEW.job -> 'tags');
  INSERT INTO $created SELECT NEW.key, NEW.job ->> 'created' WHERE NEW.job -> 'created' IS NOT NULL;
  INSERT INTO $heads SELECT NEW.key, NEW.job ->> 'heads' WHERE NEW.job -> 'heads' IS NOT NULL;
  INSERT INTO refresh_lane VALUES ((SELECT line FROM $jobs WHERE key = NEW.key), NEW.job ->> 'lane');
END;

-- Stores one job under its old key and in its old state. It does nothing if the key exists, so an import can be
-- repeated.
PROCEDURE import_job (key, line, state, priority, finished, body, result, details)
WHEN NOT EXISTS (SELECT 1 FROM $jobs WHERE key = NEW.key) BEGIN
  INSERT INTO add_line VALUES (NEW.line);
  INSERT INTO $jobs (key, line, state, priority, bytes, since, result) VALUES (
    NEW.key, (SELECT line FROM $lines WHERE name = NEW.line), NEW.state, NEW.priority,
    length(NEW.body) + ifnull(length(NEW.result), 0) + ifnull(NEW.details ->> 'output_bytes', 0), NEW.finished, NEW.result
  );
  INSERT INTO $bodies VALUES (NEW.key, NEW.body);
  UPDATE $tallies SET jobs = jobs + 1, bytes = bytes + (SELECT bytes FROM $jobs WHERE key = NEW.key)
  WHERE state = NEW.state AND line = (SELECT line FROM $lines WHERE name = NEW.line);
  UPDATE $meta SET last_key = max(last_key, NEW.key), bell = bell + 1;
  INSERT INTO import_details VALUES (NEW.key, NEW.details);
END;

-- Imports each job in the JSON array `jobs`. An item has the arguments of `import_job`, with spans in `blobs` for the
-- body and the result. Then it adds the steps that are missing. `steps` is JSON: [[key, name, span in `blobs`], ...].
PROCEDURE import_jobs (jobs, steps, blobs) BEGIN
  INSERT INTO import_job
  SELECT value ->> 0, value ->> 1, value ->> 2, value ->> 3, value ->> 4,
         ifnull(substr(NEW.blobs, (value ->> 5 >> $SPAN_BITS) + 1, value ->> 5 & $SPAN_MASK), x''),
         nullif(substr(NEW.blobs, (value ->> 6 >> $SPAN_BITS) + 1, value ->> 6 & $SPAN_MASK), x''), value ->> 7
  FROM json_each(NEW.jobs);
  INSERT OR IGNORE INTO $steps
  SELECT value ->> 0, value ->> 1, ifnull(substr(NEW.blobs, (value ->> 2 >> $SPAN_BITS) + 1, value ->> 2 & $SPAN_MASK), x'')
  FROM json_each(NEW.steps);
  UPDATE $jobs SET special = 1 WHERE key IN (SELECT value ->> 0 FROM json_each(NEW.steps)) AND special IS NULL;
END;

-- Imports a pipe's claims, and stages those that have no job yet. It keeps existing claims. `claims` is JSON: [[id,
-- number, job, members], ...].
PROCEDURE import_claims (pipe, claims) BEGIN
  INSERT INTO $pipe_claims
  SELECT NEW.pipe, value ->> 0, iif(value ->> 2, value ->> 1, 0), value ->> 2, value -> 3 FROM json_each(NEW.claims) WHERE true
  ON CONFLICT DO NOTHING;
  INSERT INTO stage_batch
  SELECT 'pipe', NEW.pipe, json_group_array(id) FROM $pipe_claims
  WHERE pipe = NEW.pipe AND number = 0 AND id IN (SELECT value ->> 0 FROM json_each(NEW.claims));
  UPDATE $pipe_claims SET number = (SELECT number FROM $staged WHERE kind = 'pipe' AND name = NEW.pipe)
  WHERE pipe = NEW.pipe AND number = 0 AND id IN (SELECT value ->> 0 FROM json_each(NEW.claims));
END;
