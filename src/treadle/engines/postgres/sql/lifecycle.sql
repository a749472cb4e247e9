-- Every change of one job's state, and what follows from it. Such a change loads a `job`, alters it, and saves it.
-- Inserts, claims, completions and pruning move many jobs in one statement, and then call the same follow-ups.

-- All that is stored about a job, but its body and result. `was` is the state that it had when it was loaded.
CREATE VIEW job AS
SELECT jobs.key, jobs.line, jobs.rank, jobs.created, octet_length(jobs.body) AS body_bytes,
       coalesce(place.state, 'processing') AS state, coalesce(place.state, 'processing') AS was,
       place.ctid AS place, place.finished, claim.session, claim.claimed,
       due, expires, cause, alias, detail.lane, "unique", after, history, progress,
       caller, tolerant, unique_for, awaits, output_bytes
FROM jobs
LEFT JOIN LATERAL (
  SELECT ctid, state, finished FROM places
  WHERE state IN $PLACED AND line = jobs.line AND rank = jobs.rank AND key = jobs.key LIMIT 1
) AS place ON true
LEFT JOIN LATERAL (
  SELECT session, claimed FROM claims
  WHERE place.state IS NULL AND block = jobs.key >> $BLOCK_BITS AND jobs.key = ANY(keys) LIMIT 1
) AS claim ON true
LEFT JOIN LATERAL (SELECT * FROM details WHERE key = jobs.key LIMIT 1) AS detail ON true;

CREATE FUNCTION load(_key bigint) RETURNS job LANGUAGE plpgsql STABLE AS $$
DECLARE _job job;
BEGIN
  SELECT * INTO _job FROM job WHERE key = _key;
  RETURN _job;
END $$;

CREATE FUNCTION state_of(_key bigint) RETURNS state LANGUAGE plpgsql STABLE AS $$ BEGIN
  RETURN coalesce((SELECT state FROM job WHERE key = _key), 'deleted');
END $$;

CREATE FUNCTION name_of(_line int) RETURNS text LANGUAGE plpgsql STABLE AS $$ BEGIN
  RETURN (SELECT name FROM lines WHERE line = _line);
END $$;

-- When the store must next look at a job: when it is due, or when it expires if it has had no attempt.
CREATE FUNCTION timer_of(_state state, _due bigint, _expires bigint, _history text, _now bigint) RETURNS bigint
LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN _state IN $UNCLAIMED THEN least(
    CASE WHEN _state = 'scheduled' OR _state = 'waiting' AND _due > _now THEN _due END,
    CASE WHEN _history IS NULL THEN _expires END
  ) END
$$;

-- Takes note of a pending job with no lane. Workers are woken only if it is the first of its line, since those that
-- have left an earlier job there are busy or held back by a limit.
CREATE FUNCTION extend_front(_line int, _rank bigint, _key bigint, _wakes boolean DEFAULT true)
RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  IF NOT EXISTS (SELECT FROM fronts WHERE line = _line AND (rank, key) <= (_rank, _key)) THEN
    INSERT INTO fronts SELECT line, queue, task, _rank, _key, false, EXISTS (SELECT FROM listeners) FROM lines WHERE line = _line
    ON CONFLICT (line) DO UPDATE SET rank = _rank, key = _key;
    PERFORM wake_workers(name_of(_line)) WHERE _wakes;
  END IF;
END $$;

-- Makes a lane's row agree with the lane's first job, and unparks the lane. A new lane gets `_turn`, or else goes last.
CREATE FUNCTION refresh_lane(_line int, _lane text, _turn bigint DEFAULT NULL) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _rank bigint := (SELECT rank FROM places WHERE line = _line AND lane = _lane ORDER BY rank LIMIT 1);
BEGIN
  IF _rank IS NULL THEN
    DELETE FROM lanes WHERE line = _line AND lane = _lane;
    RETURN;
  END IF;
  INSERT INTO lanes AS old VALUES (_line, _lane, _rank, coalesce(_turn, nextval('keys')))
  ON CONFLICT (line, lane) DO UPDATE SET rank = _rank, parked = NULL, timer = NULL
  WHERE old.rank <> _rank OR old.parked IS NOT NULL;
  IF FOUND THEN
    INSERT INTO fronts SELECT line, queue, task, NULL, NULL, true, EXISTS (SELECT FROM listeners) FROM lines WHERE line = _line
    ON CONFLICT (line) DO UPDATE SET laned = true WHERE NOT fronts.laned;
    PERFORM wake_workers(name_of(_line));
  END IF;
END $$;

-- Lets the lanes and lines go on that were waiting for these quotas, which have just been freed.
CREATE FUNCTION unpark(_quotas text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _any_lane boolean;
BEGIN
  IF cardinality(_quotas) > 0 THEN
    UPDATE lanes SET parked = NULL, timer = NULL WHERE parked = ANY(_quotas);
    _any_lane := FOUND;
    DELETE FROM awaited_quotas WHERE quota = ANY(_quotas);
    IF FOUND OR _any_lane THEN
      PERFORM wake_workers();
    END IF;
  END IF;
END $$;

-- Whether a job has any of the steps that it awaits.
CREATE FUNCTION has_awaited_step(_job job) RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN
  RETURN _job.awaits IS NOT NULL AND EXISTS (SELECT FROM steps WHERE key = _job.key AND name = ANY(_job.awaits));
END $$;

-- Lets the oldest waiting job with this unique name go ahead, if no other job has the name now.
CREATE FUNCTION wake_successor(_name text, _now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _key bigint := (SELECT min(key + 0) FROM uniques WHERE name = _name AND state_of(key) = 'waiting');
BEGIN
  IF _key IS NOT NULL THEN
    PERFORM place(load(_key), _now);
  END IF;
END $$;

-- The jobs whose end concerns other rows.
CREATE VIEW linked (key, by_tag) AS
SELECT parent, false FROM edges UNION ALL SELECT key, false FROM heads UNION ALL SELECT key, false FROM uniques
UNION ALL SELECT key, false FROM steps UNION ALL SELECT key, true FROM tagged;

-- Frees what these jobs held, now that they have finished in this state or been deleted, and tells those who wait.
-- No key is below `_low` or above `_high`. One look at that range spares plain jobs a search of five indexes each.
-- Unless it `_is_news`, the dependants are left alone. That of a cancelled job may be a child that has been retried.
CREATE FUNCTION follow_ends(_keys bigint[], _low bigint, _high bigint, _state state, _now bigint, _is_news boolean DEFAULT true)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE _names text[];
BEGIN
  PERFORM announce_ends(_keys);
  IF NOT EXISTS (SELECT FROM linked WHERE key BETWEEN _low AND _high) THEN
    RETURN;
  END IF;
  PERFORM move_in_tags(_keys, _low, _high, _state, _now);
  IF NOT EXISTS (SELECT FROM linked WHERE key BETWEEN _low AND _high AND NOT by_tag) THEN
    RETURN;
  END IF;
  PERFORM add_chores(_keys) WHERE _is_news;
  INSERT INTO discarded_steps
  SELECT ended FROM unnest(_keys) AS ended, LATERAL (SELECT FROM steps WHERE key = ended LIMIT 1) AS has_steps
  WHERE _state IN ('completed', 'deleted') ON CONFLICT DO NOTHING;
  WITH freed AS (DELETE FROM heads WHERE key = ANY(_keys) RETURNING quota) SELECT array_agg(quota) INTO _names FROM freed;
  PERFORM unpark(_names);
  WITH freed AS (
    DELETE FROM uniques WHERE key = ANY(_keys) RETURNING name, key, (SELECT unique_for FROM details WHERE key = uniques.key)
  ), kept AS (
    INSERT INTO kept_names SELECT name, key, _now + unique_for FROM freed WHERE _state = 'completed' AND unique_for IS NOT NULL
    ON CONFLICT (name) DO UPDATE SET key = excluded.key, until = excluded.until
  )
  SELECT array_agg(name) INTO _names FROM freed;
  PERFORM wake_successor(name, _now) FROM unnest(_names) AS name;
END $$;

-- The `bytes` of a job that has no result.
CREATE FUNCTION bytes_of(_job job) RETURNS int LANGUAGE sql IMMUTABLE
RETURN _job.body_bytes + coalesce(octet_length(_job.history), 0) + coalesce(_job.output_bytes, 0);

-- Writes a job that is neither processing nor completed, and has no row in `places`.
CREATE FUNCTION store(_job job, _now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  _bytes int := bytes_of(_job);
  _timer bigint := timer_of(_job.state, _job.due, _job.expires, _job.history, _now);
BEGIN
  INSERT INTO places VALUES (
    _job.state, _job.line, _job.rank, _job.key, _bytes, _timer IS NOT NULL, _job.finished,
    CASE WHEN _job.state = 'in_lane' THEN _job.lane END
  );
  IF _job.state = 'cancelled' THEN
    INSERT INTO endings VALUES (_job.finished, _job.key, _job.key, _job.rank, _job.line, _job.state);
  END IF;
  INSERT INTO tally_changes VALUES (tallied(_job.state), _job.line, 1, _bytes);
  INSERT INTO details VALUES (
    _job.key, _timer, _job.due, _job.expires, _job.cause, _job.alias, _job.lane, _job.unique, _job.after, _job.history,
    _job.progress, _job.caller, _job.tolerant, _job.unique_for, _job.awaits, _job.output_bytes
  )
  ON CONFLICT (key) DO UPDATE SET
    timer = _timer, due = _job.due, expires = _job.expires, cause = _job.cause, history = _job.history, progress = _job.progress,
    awaits = _job.awaits;
  IF _job.state = 'pending' THEN
    PERFORM extend_front(_job.line, _job.rank, _job.key);
  END IF;
  IF _timer IS NOT NULL THEN
    PERFORM wake_workers(name_of(_job.line));
  END IF;
END $$;

-- Deletes all that is stored about these jobs, but their rows in `places` and `claims`. The range is as above.
CREATE FUNCTION erase(_keys bigint[], _low bigint, _high bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  DELETE FROM jobs WHERE key = ANY(_keys);
  IF EXISTS (SELECT FROM details WHERE key BETWEEN _low AND _high) THEN
    WITH gone AS (DELETE FROM details WHERE key = ANY(_keys) RETURNING key, output_bytes)
    INSERT INTO discarded_steps SELECT key FROM gone WHERE output_bytes IS NOT NULL ON CONFLICT DO NOTHING;
    DELETE FROM edges WHERE child = ANY(_keys);
  END IF;
END $$;

-- Moves a loaded job to its new state, or deletes it. If it was processing, `let_go` must have been called for it.
-- If it has failed, `_failure` says why, as in a `Settlement`.
CREATE FUNCTION save(_job job, _now bigint, _failure text DEFAULT '') RETURNS void LANGUAGE plpgsql AS $$
DECLARE _old_bytes int;
BEGIN
  IF _job.state = 'pending' AND _job.lane IS NOT NULL THEN
    _job.state := 'in_lane';
  END IF;
  DELETE FROM places WHERE ctid = _job.place RETURNING bytes INTO _old_bytes;
  IF _job.was IN ('completed', 'cancelled') THEN
    PERFORM drop_endings(_job.finished, _job.finished, _job.key, _job.key);
  END IF;
  _job.finished := CASE WHEN _job.state IN $UNSUCCESSFUL THEN _now END;
  INSERT INTO tally_changes VALUES (tallied(_job.was), _job.line, -1, -coalesce(_old_bytes, 0));
  IF _job.state = 'deleted' THEN
    PERFORM erase(ARRAY[_job.key], _job.key, _job.key);
  ELSE
    PERFORM store(_job, _now);
  END IF;

  IF _job.was = 'failed' THEN
    PERFORM unfile_failure(_job.key);
  END IF;
  IF _job.state = 'failed' THEN
    PERFORM file_failure(_job.key, task || E'\t' || coalesce(_failure, ''), _now) FROM lines WHERE line = _job.line;
  END IF;
  IF 'in_lane' IN (_job.was, _job.state) THEN
    PERFORM refresh_lane(_job.line, _job.lane);
  END IF;
  IF _job.state NOT IN $UNFINISHED THEN
    PERFORM follow_ends(ARRAY[_job.key], _job.key, _job.key, _job.state, _now, (_job.was, _job.state) <> ('cancelled', 'deleted'));
    RETURN;
  END IF;
  PERFORM move_in_tags(ARRAY[_job.key], _job.key, _job.key, _job.state, _now);
  IF _job.was IN $UNSUCCESSFUL THEN
    INSERT INTO uniques SELECT _job.key, _job.unique WHERE _job.unique IS NOT NULL;
    PERFORM add_chores(ARRAY[_job.key]);
  ELSIF _job.unique IS NOT NULL AND tallied(_job.was) = 'pending' AND _job.state NOT IN $READY THEN
    PERFORM wake_successor(_job.unique, _now);
  END IF;
END $$;

-- Whether another job has this one's unique name. The head of an ordered lane keeps the name while it backs off,
-- because otherwise the head and its successor would wait for each other. The name of a tag's end is also taken while
-- that tag is busy.
CREATE FUNCTION name_is_taken(_name text, _key bigint) RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN
  RETURN split_part(_name, E'\t', 1) = '$TAG_END' AND is_busy(split_part(_name, E'\t', 2)) OR EXISTS (
    SELECT FROM uniques AS other WHERE name = _name AND key <> _key AND CASE tallied(state_of(key))
      WHEN 'pending' THEN true
      WHEN 'scheduled' THEN (SELECT true FROM heads WHERE key = other.key)
    END
  );
END $$;

-- Saves a job that is not running, in the state that follows from its parents, its due time and its unique name.
CREATE FUNCTION place(_job job, _now bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  _job.cause := NULL;
  _job.state := CASE WHEN _job.due > _now THEN 'scheduled' ELSE 'pending' END;
  IF _job.after IS NOT NULL THEN
    _job.cause := (SELECT parent FROM dead_parents WHERE child = _job.key LIMIT 1);
    IF _job.cause IS NOT NULL THEN
      _job.state := CASE state_of(_job.cause) WHEN 'failed' THEN 'failed' ELSE 'cancelled' END;
      PERFORM publish(_job.state::text, ARRAY[_job.key], _now);
    ELSIF EXISTS (SELECT FROM edges WHERE child = _job.key AND NOT met) THEN
      _job.state := 'waiting';
    END IF;
  ELSIF _job.state = 'pending' AND _job.unique IS NOT NULL AND name_is_taken(_job.unique, _job.key) THEN
    _job.state := 'waiting';
  END IF;
  PERFORM save(_job, _now);
END $$;

-- Takes those of the jobs that the session holds out of `claims`, and gives each with its position in `_keys`.
-- The join is a full one because only that rules out a nested loop, whatever the planner guesses of the sizes.
CREATE FUNCTION let_go(_session text, _keys bigint[])
RETURNS TABLE ("position" int, key bigint, line int, rank bigint, bytes int, claimed bigint) LANGUAGE plpgsql AS $$
#variable_conflict use_column
BEGIN
  RETURN QUERY WITH old AS (
    DELETE FROM claims
    WHERE block = ANY(ARRAY(SELECT DISTINCT unnest(_keys) >> $BLOCK_BITS)) AND session = _session RETURNING *
  ), matched AS MATERIALIZED (
    SELECT held.*, position
    FROM (SELECT block, rank, claimed, line, unnest(keys) AS key, unnest(sizes) AS bytes FROM old) AS held
    FULL JOIN (SELECT unnest(_keys) AS key, generate_series(1, cardinality(_keys)) AS position) AS ended ON ended.key = held.key
  ), kept AS (
    INSERT INTO claims SELECT block, rank, claimed, line, _session, array_agg(key), array_agg(bytes)
    FROM matched WHERE position IS NULL GROUP BY block, rank, claimed, line
  )
  SELECT position, key, line, rank, bytes, claimed FROM matched WHERE position IS NOT NULL AND key IS NOT NULL;
END $$;
