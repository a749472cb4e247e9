-- Timers and retention. Each call does a bounded piece of the work.

-- Gives the jobs that a row of `endings` stands for.
CREATE FUNCTION jobs_of(_ending endings) RETURNS TABLE (place tid, key bigint, bytes int) LANGUAGE sql STABLE AS $$
  SELECT ctid, key, bytes FROM places
  WHERE state = _ending.state AND line = _ending.line AND rank = _ending.rank
    AND key BETWEEN _ending.low AND _ending.high AND finished = _ending.finished
  ORDER BY key
$$;

-- Deletes the rows of `endings` that have lost their last jobs. The jobs that have left ended between these times, and
-- have keys in this range.
CREATE FUNCTION drop_endings(_earliest bigint, _latest bigint, _low bigint, _high bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  DELETE FROM endings
  WHERE finished BETWEEN _earliest AND _latest AND low BETWEEN _low - (1 << $ENDING_BITS) AND _high AND high >= _low
    AND (SELECT true FROM jobs_of(endings) LIMIT 1) IS NULL;
END $$;

-- Moves completed jobs into the state `retained`, or back out of it. A job that comes back may be in two rows of
-- `endings`, which only makes one piece of pruning smaller.
CREATE FUNCTION move_completed(_places tid[], _from state, _to state) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  WITH moved AS (UPDATE places SET state = _to WHERE ctid = ANY(_places) RETURNING line, rank, key, finished, bytes),
  noted AS (INSERT INTO endings SELECT finished, key, key, rank, line, _to FROM moved WHERE _to = 'completed')
  INSERT INTO tally_changes SELECT change.state, line, sign * count(*), sign * sum(bytes)
  FROM moved, (VALUES (_from, -1), (_to, 1)) AS change (state, sign) GROUP BY change.state, sign, line;
END $$;

-- Makes pending those of the jobs that only a delay was holding back.
CREATE FUNCTION end_delays(_keys bigint[], _now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _first record;
BEGIN
  FOR _first IN
    WITH due AS (
      SELECT key, place FROM job
      WHERE key = ANY(_keys) AND state = 'scheduled' AND num_nonnulls(expires, lane, "unique", after) = 0
    ), stopped AS (
      UPDATE details SET timer = NULL WHERE key = ANY(ARRAY(SELECT key FROM due))
    ), moved AS (
      UPDATE places SET state = 'pending', expiring = NULL WHERE ctid = ANY(ARRAY(SELECT place FROM due)) RETURNING line, rank, key
    )
    SELECT line, count(*) AS jobs, min(ARRAY[rank, key]) AS front, array_agg(key) AS keys, min(key) AS low, max(key) AS high
    FROM moved GROUP BY line
  LOOP
    INSERT INTO tally_changes VALUES ('scheduled', _first.line, -_first.jobs, 0), ('pending', _first.line, _first.jobs, 0);
    PERFORM extend_front(_first.line, _first.front[1], _first.front[2]), move_in_tags(_first.keys, _first.low, _first.high, 'pending', _now);
  END LOOP;
END $$;

-- Fires a bounded number of the timers that are due, earliest first. An expired job is cancelled, a retained job can be
-- pruned again, and a job that was held back is placed anew.
CREATE FUNCTION fire_timers(_now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  _keys bigint[] := ARRAY(SELECT key FROM details WHERE timer <= _now ORDER BY timer LIMIT $TIMERS_AT_ONCE);
  _key bigint; _job job;
BEGIN
  PERFORM end_delays(_keys, _now);
  FOR _key IN SELECT key FROM details WHERE key = ANY(_keys) AND timer + 0 <= _now ORDER BY timer + 0, key LIMIT $JOBS_AT_ONCE LOOP
    _job := load(_key);
    IF _job.state IN $UNCLAIMED AND _job.history IS NULL AND _job.expires <= _now THEN
      PERFORM cancel(_job, $EXPIRED, _now);
    ELSIF _job.state IN $UNCLAIMED THEN
      PERFORM place(_job, _now);
    ELSE
      UPDATE details SET timer = NULL WHERE key = _key;
      PERFORM move_completed(ARRAY[_job.place], 'retained', 'completed') WHERE _job.state = 'retained';
    END IF;
  END LOOP;
END $$;

-- Takes the fields of a `Retention`, and gives up to `_most` of the oldest jobs that are past it and finished at or
-- after `_since`.
CREATE FUNCTION past_retention(_age bigint, _jobs bigint, _bytes bigint, _keep_after bigint, _since bigint, _most int, _now bigint)
RETURNS TABLE (place tid, key bigint, state state, finished bigint) LANGUAGE sql STABLE AS $$
  WITH extra AS MATERIALIZED (
    SELECT coalesce(sum(jobs), 0)::bigint - _jobs AS jobs, coalesce(sum(bytes), 0)::bigint - _bytes AS bytes
    FROM tally_parts WHERE state IN ('completed', 'cancelled')
  )
  SELECT place, key, state, finished FROM extra, LATERAL (
    SELECT *, row_number() OVER oldest AS number, sum(bytes) OVER oldest - bytes AS bytes_before
    FROM endings, jobs_of(endings)
    WHERE finished BETWEEN _since
      AND least(_keep_after, CASE WHEN extra.jobs > 0 OR extra.bytes > 0 THEN $NO_LIMIT ELSE _now - _age END)
    WINDOW oldest AS (ORDER BY finished ROWS UNBOUNDED PRECEDING) ORDER BY finished LIMIT _most
  ) AS oldest
  WHERE (finished <= _now - _age OR number <= extra.jobs OR bytes_before < extra.bytes) AND bytes_before < $MAX_CLAIM_BYTES
$$;

-- Says whether any job is past retention, or any kept name has expired. It is a read, so it holds up no writer.
CREATE FUNCTION needs_pruning(_age bigint, _jobs bigint, _bytes bigint, _keep_after bigint, _since bigint) $READS AS $$
DECLARE _now bigint := store_time();
BEGIN
  RETURN reply(to_json(
    EXISTS (SELECT FROM past_retention(_age, _jobs, _bytes, _keep_after, _since, 1, _now))
    OR EXISTS (SELECT FROM kept_names WHERE until <= _now)
  ));
END $$;

-- Deletes a piece of the oldest jobs that are past retention, and gives the time at which the last of them finished.
-- A job that a dependant may still need is retained instead, with a timer to look at it again. It also deletes a
-- piece of the kept names that have expired.
CREATE FUNCTION prune(_age bigint, _jobs bigint, _bytes bigint, _keep_after bigint, _since bigint) $WRITES AS $$
DECLARE _now bigint := begin_write($JOBS_AREA); _old record; _needed record; _deleted bigint[];
BEGIN
  DELETE FROM kept_names WHERE ctid = ANY(ARRAY(SELECT ctid FROM kept_names WHERE until <= _now LIMIT $MAX_BATCH_JOBS));
  SELECT array_agg(place) AS places, array_agg(key) AS keys, min(key) AS low, max(key) AS high,
         min(finished) AS earliest, max(finished) AS latest
  INTO _old FROM past_retention(_age, _jobs, _bytes, _keep_after, _since, $MAX_BATCH_JOBS, _now);
  IF EXISTS (SELECT FROM edges WHERE parent BETWEEN _old.low AND _old.high) THEN
    SELECT array_agg(ctid) AS places, array_agg(key) AS keys INTO _needed FROM places AS old
    WHERE ctid = ANY(_old.places) AND state::text = 'completed'
      AND (SELECT true FROM edges WHERE parent = old.key AND state_of(child) NOT IN $SUCCEEDED LIMIT 1);
    PERFORM move_completed(_needed.places, 'completed', 'retained');  -- This gives their rows new addresses.
    INSERT INTO details (key, timer) SELECT unnest(_needed.keys), _now + greatest($SOONEST_RECHECK, least(_age, $LATEST_RECHECK))
    ON CONFLICT (key) DO UPDATE SET timer = excluded.timer;
  END IF;
  WITH deleted AS (DELETE FROM places WHERE ctid = ANY(_old.places) RETURNING state, line, key, bytes),
  tallied AS (INSERT INTO tally_changes SELECT state, line, -count(*), -sum(bytes) FROM deleted GROUP BY state, line)
  SELECT array_agg(key) INTO _deleted FROM deleted;
  PERFORM drop_endings(_old.earliest, _old.latest, _old.low, _old.high);
  PERFORM erase(_deleted, _old.low, _old.high), follow_ends(_deleted, _old.low, _old.high, 'deleted', _now, false);
  RETURN reply(to_json(_old.latest));
END $$;
