-- Storing jobs. The engine calls `insert_plain`, `insert_jobs`, `save_step` and `add_output`.

-- Gives the number of the line with this name, which is a queue and a task joined by a tab. It creates a new line.
CREATE FUNCTION line_named(_name text) RETURNS int LANGUAGE plpgsql AS $$
DECLARE _line int := (SELECT line FROM lines WHERE name = _name);
BEGIN
  IF _line IS NULL THEN
    INSERT INTO lines (name, queue, task) VALUES (_name, split_part(_name, E'\t', 1), split_part(_name, E'\t', 2))
    RETURNING line INTO _line;
  END IF;
  RETURN _line;
END $$;

-- Keys follow each other closely, so that many share a row of `claims`. They also keep up with the clock, so that none is
-- used again after the database is restored from a backup.
CREATE FUNCTION new_key(_now bigint) RETURNS bigint LANGUAGE sql
RETURN CASE WHEN nextval('keys') < _now - $MICRO THEN setval('keys', _now) ELSE currval('keys') END;

-- Gives the first of `_count` consecutive new keys.
CREATE FUNCTION new_keys(_count int, _now bigint) RETURNS bigint LANGUAGE sql
RETURN setval('keys', new_key(_now) + _count - 1) - _count + 1;

-- Stores pending jobs that share a line and a priority and have no other options. Its whole reply is their first key, as
-- eight bytes.
CREATE FUNCTION insert_plain(_name text, _priority bigint, _bodies bytea[]) $WRITES AS $$
DECLARE
  _now bigint := begin_write($JOBS_AREA);
  _line int := line_named(_name);
  _count int := cardinality(_bodies);
  _first bigint := new_keys(_count, _now);
BEGIN
  WITH new AS (
    INSERT INTO jobs SELECT generate_series(_first, _first + _count - 1), _now, -_priority, _line, unnest(_bodies)
    RETURNING key, octet_length(body) AS bytes
  ), placed AS (
    INSERT INTO places SELECT 'pending', _line, -_priority, key, bytes FROM new
  )
  INSERT INTO tally_changes VALUES ('pending', _line, _count, 0);
  PERFORM extend_front(_line, -_priority, _first);
  PERFORM publish('enqueued', ARRAY(SELECT generate_series(_first, _first + _count - 1)), _now)
  WHERE EXISTS (SELECT FROM listeners);
  RETURN int8send(_first);
END $$;

-- A `Placement`. An option that has its default value is NULL.
CREATE TYPE placement AS (
  line $NAME, priority bigint, delay bigint, at bigint, alias $NAME, on_conflict text, lane $NAME, "unique" $NAME,
  debounce bigint, max_wait bigint, expires bigint, after bigint[], caller bigint, tolerant boolean, unique_for bigint,
  tags text[]
);

-- A job that is about to be stored. Its fields are those of `jobs`, `places`, `details` and `tagged`.
CREATE TYPE new_job AS (
  key bigint, created bigint, rank bigint, line int, state state, finished bigint, due bigint, expires bigint,
  cause bigint, alias $NAME, lane $NAME, "unique" $NAME, after bigint[], history text, progress text, body bytea, result bytea,
  caller bigint, tolerant boolean, unique_for bigint, awaits text[], output_bytes int, tags text[]
);

-- Stores jobs in the states that they are given, and lets workers know of them.
CREATE FUNCTION add_jobs(_jobs new_job[], _now bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  WITH new AS MATERIALIZED (
    SELECT *, timer_of(state, due, expires, history, _now) AS timer,
           octet_length(body) + coalesce(octet_length(result), 0) + coalesce(octet_length(history), 0)
             + coalesce(output_bytes, 0) AS bytes
    FROM unnest(_jobs)
  ), stored AS (
    INSERT INTO jobs SELECT key, created, rank, line, body FROM new
  ), placed AS (
    INSERT INTO places
    SELECT state, line, rank, key, bytes, timer IS NOT NULL, finished, CASE WHEN state = 'in_lane' THEN lane END, result FROM new
  ), noted AS (
    INSERT INTO endings SELECT finished, key, key, rank, line, state FROM new WHERE state IN ('completed', 'cancelled')
  ), detailed AS (
    INSERT INTO details
    SELECT key, timer, due, expires, cause, alias, lane, "unique", after, history, progress, caller, tolerant, unique_for, awaits,
           output_bytes
    FROM new WHERE num_nonnulls(due, expires, cause, alias, lane, "unique", after, history, progress, caller, output_bytes) > 0
  ), listed AS (
    INSERT INTO tagged SELECT key, rank, line, tallied(state), unnest(tags) FROM new
  ), called AS (
    INSERT INTO edges SELECT caller, key, true FROM new WHERE caller IS NOT NULL
  ), named AS (
    INSERT INTO uniques SELECT key, "unique" FROM new WHERE "unique" IS NOT NULL AND state IN $UNFINISHED
  )
  INSERT INTO tally_changes SELECT tallied(state), line, count(*), sum(bytes) FROM new GROUP BY 1, 2;

  PERFORM CASE
    WHEN state = 'in_lane' THEN refresh_lane(line, lane, min(key))
    WHEN state = 'pending' THEN extend_front(line, (min(ARRAY[rank, key]))[1], (min(ARRAY[rank, key]))[2])
  END, CASE WHEN count(coalesce(due, expires)) > 0 THEN wake_workers(name_of(line)) END
  FROM unnest(_jobs) GROUP BY state, line, lane;
END $$;

-- Frees a custom id for a new job, or else gives the unfinished job that keeps the id.
CREATE FUNCTION claim_alias(_placement placement, _now bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE _holder job := load((SELECT key FROM details WHERE alias = _placement.alias));
BEGIN
  IF _holder.state IN $UNFINISHED THEN
    CASE _placement.on_conflict
      WHEN 'error' THEN RAISE EXCEPTION USING ERRCODE = '$DUPLICATE', MESSAGE = _placement.alias;
      WHEN 'replace' THEN PERFORM cancel(_holder, NULL, _now);
      ELSE RETURN _holder.key;
    END CASE;
  END IF;
  UPDATE details SET alias = NULL WHERE key = _holder.key;
  RETURN NULL;
END $$;

-- Gives the job that a request for a unique job is merged into, if there is one. A debounce gives that job the
-- request's body, and postpones it. A job that has started counts only if it keeps its name or the request has
-- `unique_for`.
CREATE FUNCTION merge_unique(_placement placement, _body bytea, _now bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE _job job;
BEGIN
  SELECT other.* INTO _job FROM uniques, load(uniques.key) AS other
  WHERE name = _placement.unique AND state IN $UNCLAIMED AND history IS NULL AND coalesce(expires > _now, true)
  ORDER BY other.key DESC LIMIT 1;
  IF FOUND AND _placement.debounce IS NOT NULL THEN
    UPDATE jobs SET body = _body WHERE key = _job.key;
    _job.body_bytes := octet_length(_body);
    _job.due := least(_now + _placement.debounce, least(_job.created, _now) + _placement.max_wait);
    _job.expires := greatest(_now, _job.due) + _placement.expires;
    PERFORM place(_job, _now);
  END IF;
  RETURN coalesce(
    _job.key,
    (
      SELECT max(other.key) FROM uniques, load(uniques.key) AS other
      WHERE _placement.unique_for IS NOT NULL AND name = _placement.unique AND (state = 'processing' OR history IS NOT NULL)
    ),
    (SELECT key FROM kept_names WHERE name = _placement.unique AND until + 0 > _now)
  );
END $$;

-- Makes a new job depend on its parents. It says whether the job is right to be waiting, as it was stored.
CREATE FUNCTION link(_key bigint, _parents bigint[], _tolerant boolean) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE _parent bigint; _state state; _waits boolean := false; _is_doomed boolean := false;
BEGIN
  FOREACH _parent IN ARRAY coalesce(_parents, '{}') LOOP
    _state := state_of(_parent);
    IF _state = 'deleted' THEN
      RAISE EXCEPTION USING ERRCODE = '$MISSING_PARENT', MESSAGE = _parent;
    END IF;
    INSERT INTO edges VALUES (_parent, _key, _state IN $SUCCEEDED OR _tolerant AND _state IN $UNSUCCESSFUL) ON CONFLICT DO NOTHING;
    _waits := _waits OR _state IN $UNFINISHED;
    _is_doomed := _is_doomed OR _state IN $UNSUCCESSFUL;
  END LOOP;
  RETURN _waits AND NOT _is_doomed;
END $$;

-- Stores the jobs of an insert that follow the first `_done`, given that no two of them share a custom id or a unique
-- name. `_keys` has the key of every job of the insert. Where an existing job stands for a new one, its key goes there.
CREATE FUNCTION insert_run(INOUT _keys bigint[], _first bigint, _done int, _placements placement[], _bodies bytea[], _now bigint)
LANGUAGE plpgsql AS $$
DECLARE _position int; _jobs new_job[]; _job new_job;
BEGIN
  FOR _position IN
    SELECT ordinality FROM unnest(_placements) WITH ORDINALITY AS wanted
    WHERE wanted.alias IS NOT NULL AND (SELECT true FROM details WHERE alias = wanted.alias)
      OR wanted.unique IS NOT NULL AND (
        (SELECT true FROM uniques WHERE name = wanted.unique LIMIT 1) OR (SELECT true FROM kept_names WHERE name = wanted.unique)
      )
  LOOP
    _keys[_done + _position] := coalesce(
      claim_alias(_placements[_position], _now),
      merge_unique(_placements[_position], _bodies[_position], _now),
      _keys[_done + _position]
    );
  END LOOP;

  -- A job that has parents, or whose unique name may be in use, is stored as waiting. It is placed once it is linked.
  _jobs := ARRAY(
    SELECT (
      key, _now, -coalesce(priority, 0), (SELECT line FROM lines WHERE name = wanted.line),
      CASE
        WHEN after IS NOT NULL OR starts_with(wanted.unique, '$TAG_END' || E'\t')
          OR wanted.unique IS NOT NULL AND (SELECT true FROM uniques WHERE name = wanted.unique LIMIT 1) THEN 'waiting'
        WHEN due > _now THEN 'scheduled'
        WHEN lane IS NULL THEN 'pending'
        ELSE 'in_lane'
      END::state,
      NULL, due, greatest(_now, due) + expires, NULL, alias, lane, wanted.unique,
      CASE WHEN after IS NOT NULL THEN ARRAY(SELECT CASE WHEN parent > 0 THEN parent ELSE _keys[-parent] END FROM unnest(after) AS parent) END,
      NULL, NULL, _bodies[ordinality], NULL, caller, tolerant, unique_for, NULL, NULL, tags
    )::new_job
    FROM unnest(_placements) WITH ORDINALITY AS wanted, LATERAL (
      SELECT _keys[_done + ordinality] AS key,
             CASE WHEN debounce IS NULL THEN coalesce(_now + delay, at) ELSE _now + least(debounce, max_wait) END AS due
    ) AS derived
    WHERE key = _first + _done + ordinality - 1
  );
  IF cardinality(_jobs) > 0 THEN
    PERFORM add_jobs(_jobs, _now), publish('enqueued', ARRAY(SELECT key FROM unnest(_jobs)), _now);
    FOR _job IN SELECT * FROM unnest(_jobs) WHERE state = 'waiting' LOOP
      IF NOT link(_job.key, _job.after, _job.tolerant IS TRUE) THEN
        PERFORM place(load(_job.key), _now);
      END IF;
    END LOOP;
  END IF;
END $$;

-- Raises an error unless the session holds the job.
CREATE FUNCTION check_held(_session text, _key bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  IF NOT EXISTS (SELECT FROM claims WHERE block = _key >> $BLOCK_BITS AND session = _session AND _key = ANY(keys)) THEN
    RAISE EXCEPTION USING ERRCODE = '$CONDITION_FAILED', MESSAGE = 'The session no longer holds the job.';
  END IF;
END $$;

-- Takes the fields of a `SaveStep`, and saves the value with the job if the step's terms hold.
CREATE FUNCTION save_step(_session text, _key bigint, _name text, _value bytea, _once boolean) $WRITES AS $$
DECLARE _now bigint := begin_write($JOBS_AREA); _job job;
BEGIN
  IF _session IS NULL THEN
    _job := load(_key);
  ELSE
    PERFORM check_held(_session, _key);
  END IF;
  IF _session IS NULL AND (_job.state IN $UNFINISHED OR _job.state IN $UNSUCCESSFUL AND NOT _once) IS NOT TRUE
    OR _once AND EXISTS (SELECT FROM steps WHERE key = _key AND name = _name) THEN
    RAISE EXCEPTION USING ERRCODE = '$CONDITION_FAILED', MESSAGE = 'The job has finished, or has the step already.';
  END IF;
  INSERT INTO steps VALUES (_key, _name, _value) ON CONFLICT (key, name) DO UPDATE SET value = excluded.value;
  IF _job.state = 'scheduled' AND _name = ANY(_job.awaits) THEN
    PERFORM wake_job(_job, _now);
  END IF;
  RETURN reply(NULL);
END $$;

-- Takes the fields of a `NewOutput`, and stores the block unless it is there already.
CREATE FUNCTION add_output(_session text, _key bigint, _offset int, _count int, _data bytea) $WRITES AS $$ BEGIN
  PERFORM begin_write($JOBS_AREA), check_held(_session, _key);
  IF _offset = coalesce((SELECT output_bytes FROM details WHERE key = _key), 0) THEN
    INSERT INTO output VALUES (_key, _count + coalesce((SELECT max(upto) FROM output WHERE key = _key), 0), _data);
    INSERT INTO details (key, output_bytes) VALUES (_key, _offset + octet_length(_data))
    ON CONFLICT (key) DO UPDATE SET output_bytes = excluded.output_bytes;
    UPDATE claims SET sizes[array_position(keys, _key)] = sizes[array_position(keys, _key)] + octet_length(_data)
    WHERE block = _key >> $BLOCK_BITS AND _key = ANY(keys);
  END IF;
  RETURN reply(NULL);
END $$;

-- Takes a `SwapSchedule` and the last job that came with it, and replaces or deletes the schedule.
CREATE FUNCTION swap_schedule(_swap jsonb, _job bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  IF (SELECT text FROM schedules WHERE name = _swap ->> 'name') IS DISTINCT FROM _swap ->> 'expected' THEN
    RAISE EXCEPTION USING ERRCODE = '$CONDITION_FAILED', MESSAGE = 'Another worker has changed the schedule.';
  ELSIF _swap ->> 'text' IS NULL THEN
    DELETE FROM schedules WHERE name = _swap ->> 'name';
  ELSE
    INSERT INTO schedules AS old VALUES (_swap ->> 'name', _swap ->> 'text', (_swap -> 'due')::bigint, _job)
    ON CONFLICT (name) DO UPDATE SET text = excluded.text, due = excluded.due, last_job = coalesce(_job, old.last_job);
  END IF;
  PERFORM wake_workers();
END $$;

-- Stores jobs with any options, or none of them, under an optional `Condition`. `_blob` is the value of the condition's
-- step, or the source of its fence. `_run_ends` splits the jobs into runs for `insert_run`.
--
-- It gives the first new key and every job's key. A job is new if its key is the first plus its position. If a fence
-- keeps the jobs out, it gives NULL and the first key of the batch that passed last.
CREATE FUNCTION insert_jobs(_json json, _bodies bytea[], _run_ends int[], _given_condition json, _blob bytea) $WRITES AS $$
DECLARE
  _now bigint := begin_write($JOBS_AREA);
  _condition jsonb := _given_condition;
  _placements placement[] := ARRAY(SELECT json_populate_recordset(NULL::placement, _json));
  _first bigint := new_keys(greatest(cardinality(_bodies), 1), _now);
  _keys bigint[] := ARRAY(SELECT generate_series(_first, _first + cardinality(_bodies) - 1));
  _done int := 0;
  _end int;
  _passed bigint;
  _caller bigint;
BEGIN
  IF _condition ->> 'type' = 'fence' THEN
    SELECT key INTO _passed FROM fences WHERE source = short(_blob) AND number >= (_condition -> 'number')::bigint;
    IF FOUND THEN
      RETURN reply(json_build_array(NULL, ARRAY[_passed]));
    END IF;
  END IF;
  PERFORM line_named(line) FROM (SELECT DISTINCT line FROM unnest(_placements)) AS named;
  FOR _caller IN SELECT DISTINCT caller FROM unnest(_placements) WHERE caller IS NOT NULL LOOP
    IF NOT EXISTS (SELECT FROM jobs WHERE key = _caller) THEN
      RAISE EXCEPTION USING ERRCODE = '$MISSING_PARENT', MESSAGE = _caller;
    END IF;
  END LOOP;
  FOREACH _end IN ARRAY _run_ends LOOP
    _keys := insert_run(_keys, _first, _done, _placements[_done + 1 : _end], _bodies[_done + 1 : _end], _now);
    _done := _end;
  END LOOP;
  CASE _condition ->> 'type'
    WHEN 'fence' THEN
      INSERT INTO fences SELECT short(_blob), (_condition -> 'number')::bigint, _keys[1] WHERE _done > 0
      ON CONFLICT (source) DO UPDATE SET number = excluded.number, key = excluded.key;
    WHEN 'step' THEN PERFORM save_step(
      _condition ->> 'session', (_condition -> 'key')::bigint, _condition ->> 'name', _blob, (_condition -> 'once')::boolean
    );
    WHEN 'schedule' THEN PERFORM swap_schedule(_condition, _keys[cardinality(_keys)]);
    ELSE NULL;
  END CASE;
  IF do_chores(_now) THEN
    PERFORM wake_workers();
  END IF;
  RETURN reply(json_build_array(_first, _keys));
END $$;
