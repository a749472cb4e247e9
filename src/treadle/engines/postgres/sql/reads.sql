-- Reading jobs. A read takes no lock, and sees the store as it was at one moment.

-- The state that users see.
CREATE FUNCTION shown(_state state) RETURNS state LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE _state WHEN 'in_lane' THEN 'pending' WHEN 'retained' THEN 'completed' ELSE _state END
$$;

CREATE FUNCTION find(_alias text, _otherwise bigint) $READS AS $$ BEGIN
  RETURN reply(to_json(coalesce((SELECT key FROM details WHERE alias = _alias), (SELECT key FROM jobs WHERE key = _otherwise))));
END $$;

CREATE FUNCTION find_all(_aliases json) $READS AS $$ BEGIN
  RETURN reply(to_json(ARRAY(SELECT (SELECT key FROM details WHERE alias = wanted) FROM json_array_elements_text(_aliases) AS wanted)));
END $$;

-- Reads one piece of jobs, with at most `_result_bytes` of each result. It gives how many keys it has dealt with and a
-- row for each job that exists. The blobs are each job's body and result in turn.
CREATE FUNCTION read_jobs(_keys bigint[], _with_bodies boolean, _result_bytes int) $READS AS $$
DECLARE _key bigint; _found record; _rows json[] := '{}'; _blobs bytea[] := '{}'; _handled int := 0; _bytes bigint := 0;
BEGIN
  FOREACH _key IN ARRAY _keys LOOP
    EXIT WHEN _bytes >= $MAX_BATCH_BYTES;
    _handled := _handled + 1;
    SELECT
      json_build_array(
        key, (SELECT name FROM lines WHERE line = job.line), shown(state), -rank, created, session, claimed,
        body_bytes + coalesce(octet_length(result), 0) + coalesce(output_bytes, 0),
        json_strip_nulls(json_build_object(
          'alias', alias, 'due', due, 'history', history, 'progress', progress, 'finished', finished, 'lane', lane,
          'unique', "unique", 'expires', expires, 'after', after, 'cause', cause, 'caller', caller, 'tolerant', tolerant,
          'unique_for', unique_for, 'awaits', awaits, 'output_bytes', output_bytes, 'tags', tags_of(key)
        ))
      ) AS row,
      CASE WHEN _with_bodies THEN (SELECT body FROM jobs WHERE key = _key) ELSE '' END AS body,
      substr(result, 1, _result_bytes) AS result,
      coalesce(octet_length(history), 0) AS history_bytes
    INTO _found FROM job LEFT JOIN LATERAL (SELECT result FROM places WHERE ctid = job.place LIMIT 1) AS stored ON true
    WHERE key = _key;
    CONTINUE WHEN NOT FOUND;
    _rows := array_append(_rows, _found.row);
    _blobs := array_append(_blobs, _found.body);
    _blobs := array_append(_blobs, _found.result);
    _bytes := _bytes + octet_length(_found.body) + coalesce(octet_length(_found.result), 0) + _found.history_bytes;
  END LOOP;
  RETURN reply_with_blobs(json_build_array(_handled, _rows), _blobs);
END $$;

-- Gives those of the jobs that have finished or are gone.
CREATE FUNCTION ended_among(_keys bigint[]) RETURNS bigint[] LANGUAGE plpgsql STABLE AS $$ BEGIN
  RETURN ARRAY(
    SELECT wanted FROM unnest(_keys) AS wanted WHERE (
      SELECT (
        SELECT true FROM places WHERE state IN $FINISHED AND line = jobs.line AND rank = jobs.rank AND key = jobs.key LIMIT 1
      ) IS TRUE
      FROM jobs WHERE key = wanted
    ) IS NOT FALSE
  );
END $$;

CREATE FUNCTION read_dependants(_key bigint, _limit bigint) $READS AS $$ BEGIN
  RETURN reply(to_json(ARRAY(SELECT child FROM edges WHERE parent = _key ORDER BY child LIMIT _limit)));
END $$;

CREATE FUNCTION read_unmet(_key bigint) $READS AS $$ BEGIN
  RETURN reply(to_json(ARRAY(SELECT parent FROM edges WHERE child = _key AND NOT met ORDER BY parent + 0)));
END $$;

-- Gives the names of a job's steps, or only `_name`, and as many of their values as fit in a piece.
CREATE FUNCTION read_steps(_key bigint, _name text) $READS AS $$ BEGIN
  RETURN (
    SELECT reply_with_blobs(coalesce(json_agg(name), '[]'), array_agg(CASE WHEN _name IS NOT NULL OR upto <= $MAX_BATCH_BYTES THEN value END))
    FROM (
      SELECT name, value, sum(octet_length(value)) OVER (ORDER BY name) AS upto FROM steps
      WHERE key = _key AND name BETWEEN coalesce(_name, '') AND coalesce(_name, chr(1114111))
    ) AS wanted
  );
END $$;

-- Gives the positions of one piece of a job's output blocks, with the blocks as blobs.
CREATE FUNCTION read_output(_key bigint, _after bigint) $READS AS $$ BEGIN
  RETURN (
    SELECT reply_with_blobs(coalesce(json_agg(upto), '[]'), array_agg(data)) FROM (
      SELECT upto, data, sum(octet_length(data)) OVER (ORDER BY upto ROWS UNBOUNDED PRECEDING) - octet_length(data) AS bytes_before
      FROM output WHERE key = _key AND upto > _after ORDER BY upto LIMIT $MAX_BATCH_JOBS
    ) AS blocks
    WHERE bytes_before < $MAX_BATCH_BYTES
  );
END $$;

CREATE FUNCTION read_schedules(_name text, _due_only boolean, _offset bigint, _limit bigint) $READS AS $$
DECLARE _now bigint := store_time();
BEGIN
  RETURN reply(json_build_array(_now, ARRAY(
    SELECT json_build_array(name, text, due, last_job) FROM (
      SELECT * FROM schedules WHERE name = _name
      UNION ALL (
        SELECT * FROM schedules WHERE _name IS NULL AND due <= CASE WHEN _due_only THEN _now ELSE $NO_LIMIT END
        ORDER BY due, name OFFSET _offset LIMIT _limit
      )
    ) AS wanted
  )));
END $$;

-- How many jobs each line has in each state that users see.
CREATE VIEW counts AS
SELECT shown(state) AS state, line, sum(jobs)::bigint AS jobs FROM (
  SELECT state, line, jobs FROM tally_parts
  UNION ALL SELECT 'processing', line, cardinality(keys) FROM claims
  UNION ALL SELECT 'pending', line, -cardinality(keys) FROM claims
) AS parts
GROUP BY 1, 2 HAVING sum(jobs) > 0;

CREATE FUNCTION read_tallies() $READS AS $$ BEGIN
  RETURN reply(json_build_array(
    ARRAY(SELECT json_build_array(name_of(line), state, jobs) FROM counts), ARRAY(SELECT queue FROM paused)
  ));
END $$;

-- Each tag of each job, with the state that users see.
CREATE VIEW tagged_jobs AS
SELECT tag, key, rank, line, state AS tallied_as,
       CASE WHEN state = 'pending' AND key IN (SELECT key FROM running) THEN 'processing' ELSE state END AS state
FROM tagged;

-- How many jobs with this tag each of these states has. It reads an index entry for each. The `|| ''` makes the
-- planner look a running job up by its key, and not among all of the tag's jobs.
CREATE FUNCTION tag_counts(_tag text, _states state[]) RETURNS TABLE (state state, jobs bigint) LANGUAGE sql STABLE AS $$
  SELECT wanted, (SELECT count(*) FROM tagged WHERE tag = _tag AND state = wanted)
    + CASE wanted WHEN 'processing' THEN started WHEN 'pending' THEN -started ELSE 0 END
  FROM unnest(_states) AS wanted,
    (SELECT count(*) AS started FROM running WHERE (SELECT true FROM tagged WHERE key = running.key AND tag || '' = _tag)) AS own
$$;

CREATE FUNCTION count_tagged(_tag text) $READS AS $$ BEGIN
  RETURN reply((SELECT coalesce(json_object_agg(state, jobs), '{}') FROM tag_counts(_tag, enum_range(NULL::state)) WHERE jobs > 0));
END $$;

-- Does what `select_jobs` does, for a `Query` that has a tag. A page in order of age is merged from the start of each
-- state's range of the index.
CREATE FUNCTION select_tagged(
  _tag text, _states state[], _queue text, _task text, _sort text, _descending boolean, _offset bigint, _limit bigint
) $READS AS $$
DECLARE
  _lines int[] := ARRAY(SELECT line FROM lines WHERE queue = coalesce(_queue, queue) AND task = coalesce(_task, task));
  _ranges state[] := ARRAY(SELECT DISTINCT tallied(unnest(_states)));
  _keys bigint[];
BEGIN
  EXECUTE format($query$
    SELECT ARRAY(
      SELECT key FROM unnest($1) AS range, LATERAL (
        SELECT rank, key FROM tagged_jobs WHERE tag = $2 AND tallied_as = range AND state = ANY($3) AND line = ANY($4)
        ORDER BY %1$s LIMIT $5 + $6
      ) AS job
      ORDER BY %1$s OFFSET $5 LIMIT $6
    )
  $query$, order_of(_sort, _descending)) INTO _keys USING _ranges, _tag, _states, _lines, _offset, _limit;
  RETURN reply(json_build_array(_keys, CASE
    WHEN coalesce(_queue, _task) IS NULL THEN (SELECT coalesce(sum(jobs), 0) FROM tag_counts(_tag, _states))
    ELSE (SELECT count(*) FROM tagged_jobs WHERE tag = _tag AND tallied_as = ANY(_ranges) AND state = ANY(_states) AND line = ANY(_lines))
  END));
END $$;

-- The ORDER BY terms for the `sort` of a `Query`.
CREATE FUNCTION order_of(_sort text, _descending boolean) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE _sort
    WHEN 'created' THEN CASE WHEN _descending THEN 'key DESC' ELSE 'key' END
    ELSE CASE WHEN _descending THEN 'rank, key' ELSE 'rank DESC, key DESC' END
  END
$$;

-- Takes the fields of a `Query`, and gives the keys of one page and how many jobs match in all.
--
-- Each state and line is a range of an index. The page is merged from the start of each range, and one in the second
-- half is read backwards from the end.
CREATE FUNCTION select_jobs(_states state[], _queue text, _task text, _sort text, _descending boolean, _offset bigint, _limit bigint)
$READS AS $$
DECLARE _matching record; _is_reversed boolean; _keys bigint[];
BEGIN
  SELECT array_agg(state) AS states, array_agg(line) AS lines, coalesce(sum(jobs), 0)::bigint AS total INTO _matching FROM counts
  WHERE state = ANY(_states)
    AND (SELECT queue = coalesce(_queue, queue) AND task = coalesce(_task, task) FROM lines WHERE line = counts.line);
  _limit := least(_limit, _matching.total - _offset);
  IF _limit <= 0 THEN
    RETURN reply(json_build_array('[]'::json, _matching.total));
  END IF;
  _is_reversed := 2 * _offset > _matching.total;
  IF _is_reversed THEN
    _offset := _matching.total - _offset - _limit;
  END IF;
  EXECUTE format($query$
    SELECT ARRAY(
      SELECT key FROM (
        SELECT job.* FROM unnest($1, $2) AS range (state, line), unnest(enum_range(NULL::state)) AS stored, LATERAL (
          (SELECT rank, key FROM places WHERE state = stored AND line = range.line AND rank = 0 ORDER BY %1$s LIMIT $3 + $4)
          UNION ALL
          (SELECT rank, key FROM places WHERE state = stored AND line = range.line AND rank <> 0 ORDER BY %1$s LIMIT $3 + $4)
        ) AS job
        WHERE shown(stored) = range.state
        UNION ALL
        SELECT rank, key FROM running
        WHERE line IN (SELECT line FROM unnest($1, $2) AS range (state, line) WHERE state = 'processing')
      ) AS matching
      ORDER BY %1$s OFFSET $3 LIMIT $4
    )
  $query$, order_of(_sort, _descending <> _is_reversed)) INTO _keys USING _matching.states, _matching.lines, _offset, _limit;
  IF _is_reversed THEN
    _keys := ARRAY(SELECT key FROM unnest(_keys) WITH ORDINALITY AS found (key, position) ORDER BY position DESC);
  END IF;
  RETURN reply(json_build_array(_keys, _matching.total));
END $$;

CREATE FUNCTION read_sessions() $READS AS $$
DECLARE _now bigint := store_time();
BEGIN
  RETURN reply(to_json(ARRAY(
    SELECT json_build_array(name, expires - _now, expires, coalesce(jobs, 0), profile) FROM sessions
    LEFT JOIN (SELECT session AS name, sum(cardinality(keys)) AS jobs FROM claims GROUP BY session) AS holding USING (name)
  )));
END $$;

-- Gives what a process polls for if it cannot listen: the bell, and which of these jobs have ended.
CREATE FUNCTION read_wakeups(_keys bigint[]) $READS AS $$ BEGIN
  RETURN reply(json_build_array(
    (SELECT last_value + is_called::int FROM bell), ended_among(_keys)
  ));
END $$;
