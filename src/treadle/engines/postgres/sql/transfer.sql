-- Exporting jobs, and storing those that come from another store. States stay as they were.

-- Gives a `JobSummary` for each of the first `_limit` jobs after the key `_after`.
CREATE FUNCTION list_jobs(_after bigint, _limit int) $READS AS $$ BEGIN
  RETURN reply(to_json(ARRAY(
    SELECT json_build_array(
      key,
      coalesce((SELECT bytes FROM places WHERE ctid = job.place), body_bytes) + coalesce(octet_length(progress), 0),
      ARRAY(SELECT parent FROM edges WHERE child = job.key AND NOT met ORDER BY parent + 0),
      (SELECT quota FROM heads WHERE key = job.key),
      (SELECT true FROM steps WHERE key = job.key LIMIT 1) IS TRUE
    )
    FROM job WHERE key > _after ORDER BY key LIMIT _limit
  )));
END $$;

CREATE FUNCTION finished_since(_time bigint) $READS AS $$ BEGIN
  RETURN reply((
    SELECT coalesce(json_object_agg(key, finished), '{}')
    FROM (SELECT key, finished FROM endings, jobs_of(endings) WHERE finished >= _time ORDER BY finished) AS ended
  ));
END $$;

-- Gives the key of the first job of a source's last batch, or NULL if the batch `_number` has not passed its fence.
CREATE FUNCTION first_key_behind(_source bytea, _number bigint) $READS AS $$ BEGIN
  RETURN reply(to_json((SELECT key FROM fences WHERE source = short(_source) AND number >= _number)));
END $$;

-- Gives each `KeptName` of the first `_limit` after the name `_after`.
CREATE FUNCTION list_kept_names(_after text, _limit int) $READS AS $$ BEGIN
  RETURN reply(to_json(ARRAY(SELECT json_build_array(name, key, until) FROM kept_names WHERE name > _after ORDER BY name LIMIT _limit)));
END $$;

-- An `ExportedJob`, without its body, result and steps.
CREATE TYPE exported_job AS (
  key bigint, line text, state state, priority bigint, created bigint, finished bigint, due bigint, expires bigint,
  cause bigint, alias text, lane text, "unique" text, after bigint[], history text, progress text, unmet bigint[], heads text,
  caller bigint, tolerant boolean, unique_for bigint, awaits text[], output_bytes int, tags text[]
);

-- Imports one dependency. If the parent may have changed since the dependant last saw it, that becomes a chore.
CREATE FUNCTION import_edge(_parent bigint, _child bigint, _met boolean, _cause bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _state state := state_of(_parent);
BEGIN
  INSERT INTO edges SELECT _parent, _child, _met WHERE NOT _met OR _state <> 'deleted' ON CONFLICT DO NOTHING;
  IF NOT _met AND (_cause = _parent OR _state NOT IN $UNFINISHED) THEN
    PERFORM add_chores(ARRAY[_parent]);
  END IF;
END $$;

-- Stores each job whose key is new, and then the steps that are missing. `_steps` is JSON: [[key, name], ...].
CREATE FUNCTION import_jobs(_json json, _bodies bytea[], _results bytea[], _steps json, _values bytea[]) $WRITES AS $$
DECLARE _now bigint := begin_write($JOBS_AREA); _jobs exported_job[]; _positions int[];
BEGIN
  SELECT array_agg(job), array_agg(position) INTO _jobs, _positions
  FROM (SELECT json_populate_recordset(NULL::exported_job, _json) AS job, generate_series(1, cardinality(_bodies)) AS position) AS given
  WHERE (SELECT true FROM jobs WHERE key = (job).key) IS NULL;
  PERFORM line_named(line) FROM (SELECT DISTINCT line FROM unnest(_jobs)) AS named;
  PERFORM setval('keys', greatest(nextval('keys'), max(key))) FROM unnest(_jobs);
  PERFORM add_jobs(ARRAY(
    SELECT (
      key, coalesce(created, key), -coalesce(priority, 0), (SELECT line FROM lines WHERE name = job.line),
      CASE WHEN state = 'pending' AND lane IS NOT NULL THEN 'in_lane' ELSE state END,
      finished, due, expires, cause, alias, lane, job.unique, nullif(after, '{}'), history, progress,
      _bodies[_positions[ordinality]], nullif(_results[_positions[ordinality]], ''),
      caller, tolerant, unique_for, awaits, output_bytes, tags
    )::new_job
    FROM unnest(_jobs) WITH ORDINALITY AS job
  ), _now);
  PERFORM import_edge(parent, key, parent <> ALL(coalesce(unmet, '{}')), cause) FROM unnest(_jobs), unnest(after) AS parent;
  INSERT INTO heads SELECT key, job.heads FROM unnest(_jobs) AS job WHERE job.heads IS NOT NULL;
  INSERT INTO steps
  SELECT (step ->> 0)::bigint, step ->> 1, _values[position] FROM json_array_elements(_steps) WITH ORDINALITY AS given (step, position)
  ON CONFLICT DO NOTHING;
  RETURN reply(NULL);
END $$;

-- Stores each `StoredSchedule` of a JSON array.
CREATE FUNCTION import_schedules(_json json) $WRITES AS $$ BEGIN
  PERFORM begin_write($JOBS_AREA), wake_workers();
  INSERT INTO schedules SELECT given ->> 0, given ->> 1, (given ->> 2)::bigint, (given ->> 3)::bigint FROM json_array_elements(_json) AS given
  ON CONFLICT (name) DO UPDATE SET text = excluded.text, due = excluded.due, last_job = excluded.last_job;
  RETURN reply(NULL);
END $$;

-- Stores each `KeptName` of a JSON array.
CREATE FUNCTION import_kept_names(_json json) $WRITES AS $$ BEGIN
  PERFORM begin_write($JOBS_AREA);
  INSERT INTO kept_names SELECT given ->> 0, (given ->> 1)::bigint, (given ->> 2)::bigint FROM json_array_elements(_json) AS given
  ON CONFLICT (name) DO UPDATE SET key = excluded.key, until = excluded.until;
  RETURN reply(NULL);
END $$;

CREATE FUNCTION import_output(_key bigint, _positions bigint[], _blocks bytea[]) $WRITES AS $$ BEGIN
  PERFORM begin_write($JOBS_AREA);
  INSERT INTO output SELECT _key, unnest(_positions), unnest(_blocks) ON CONFLICT DO NOTHING;
  RETURN reply(NULL);
END $$;
