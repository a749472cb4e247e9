-- Pausing and listing lanes, and the index of failed jobs.

-- Has claims try these lanes again, in every line.
CREATE FUNCTION unpark_named(_lanes text[]) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  UPDATE lanes SET parked = NULL, timer = NULL
  WHERE line = ANY(ARRAY(SELECT line FROM fronts WHERE laned)) AND lane = ANY(_lanes) AND parked IS NOT NULL;
  PERFORM wake_workers();
END $$;

CREATE FUNCTION unpark_lanes(_lanes json) $WRITES AS $$ BEGIN
  PERFORM begin_write($JOBS_AREA);
  PERFORM unpark_named(ARRAY(SELECT json_array_elements_text(_lanes)));
  RETURN reply(NULL);
END $$;

-- Pauses a lane, or makes its pause longer. Workers are woken so that they learn when it ends.
CREATE FUNCTION pause_lane(_lane text, _duration bigint) $WRITES AS $$
DECLARE _until bigint := begin_write($JOBS_AREA) + _duration;
BEGIN
  INSERT INTO paused_lanes AS old VALUES (_lane, _until)
  ON CONFLICT (lane) DO UPDATE SET until = _until WHERE _until IS NULL OR _until > old.until;
  PERFORM wake_workers();
  RETURN reply(NULL);
END $$;

CREATE FUNCTION resume_lane(_lane text) $WRITES AS $$ BEGIN
  PERFORM begin_write($JOBS_AREA);
  DELETE FROM paused_lanes WHERE lane = _lane;
  PERFORM unpark_named(ARRAY[_lane]);
  RETURN reply(NULL);
END $$;

-- Resumes a bounded number of the lanes whose pauses have ended.
CREATE FUNCTION end_pauses(_now bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _lanes text[] := ARRAY(SELECT lane FROM paused_lanes WHERE until <= _now LIMIT $MAX_BATCH_JOBS);
BEGIN
  IF _lanes <> '{}' THEN
    DELETE FROM paused_lanes WHERE lane = ANY(_lanes);
    PERFORM unpark_named(_lanes);
  END IF;
END $$;

CREATE FUNCTION read_paused_lanes() $READS AS $$
DECLARE _now bigint := store_time();
BEGIN
  RETURN reply((SELECT coalesce(json_object_agg(lane, until), '{}') FROM paused_lanes WHERE coalesce(until > _now, true)));
END $$;

-- Gives a `LaneBacklog` for each of the first lanes after this one.
CREATE FUNCTION read_backlogs(_line text, _lane text) $READS AS $$
DECLARE _number int := coalesce((SELECT line FROM lines WHERE name = _line), 0);
BEGIN
  RETURN reply(to_json(ARRAY(
    SELECT json_build_array(
      name_of(line), lane,
      (SELECT count(*) FROM places WHERE line = page.line AND lane = page.lane),
      (SELECT key FROM places WHERE line = page.line AND lane = page.lane ORDER BY rank, key LIMIT 1)
    )
    FROM (SELECT line, lane FROM lanes WHERE (line, lane) > (_number, _lane) ORDER BY line, lane LIMIT $MAX_BATCH_JOBS) AS page
  )));
END $$;

CREATE FUNCTION oldest_without_lane(_line text) $READS AS $$
DECLARE _number int := (SELECT line FROM lines WHERE name = _line);
BEGIN
  RETURN reply(to_json(least(
    (SELECT min(key) FROM places WHERE state = 'pending' AND line = _number AND rank = 0),
    (SELECT min(key) FROM places WHERE state = 'pending' AND line = _number AND rank <> 0)
  )));
END $$;

-- Gives a `QuotaUse` for each name in a JSON array.
CREATE FUNCTION read_quota_use(_quotas json) $READS AS $$
DECLARE _now bigint := store_time();
BEGIN
  RETURN reply(to_json(ARRAY(
    SELECT json_build_array(
      (SELECT count(*) FROM holds WHERE quota = wanted),
      (SELECT count(*) FROM starts WHERE quota = wanted AND until + 0 > _now),
      (SELECT key FROM heads WHERE quota = wanted)
    )
    FROM json_array_elements_text(_quotas) AS wanted
  )));
END $$;

CREATE FUNCTION shorten_starts(_quotas json, _by bigint, _longest bigint) $WRITES AS $$
DECLARE _latest bigint := begin_write($JOBS_AREA) + _longest;
BEGIN
  UPDATE starts SET until = least(until - _by, _latest)
  WHERE quota = ANY(ARRAY(SELECT json_array_elements_text(_quotas))) AND until + 0 > _latest;
  PERFORM wake_workers();
  RETURN reply(NULL);
END $$;

-- Puts a failed job that is in no group into the group `_name`.
CREATE FUNCTION file_failure(_key bigint, _name text, _time bigint) RETURNS void LANGUAGE plpgsql AS $$ BEGIN
  WITH counted AS (
    INSERT INTO failure_groups AS old (jobs, name) VALUES (1, _name) ON CONFLICT (name) DO UPDATE SET jobs = old.jobs + 1
    RETURNING number
  )
  INSERT INTO failures SELECT _key, number, _time FROM counted;
END $$;

-- Takes a job out of its group, if it has one.
CREATE FUNCTION unfile_failure(_key bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE _number bigint;
BEGIN
  DELETE FROM failures WHERE key = _key RETURNING number INTO _number;
  UPDATE failure_groups SET jobs = jobs - 1 WHERE number = _number;
  DELETE FROM failure_groups WHERE number = _number AND jobs = 0;
END $$;

-- It takes a JSON array of `Filing`s.
CREATE FUNCTION file_failures(_filings json) $WRITES AS $$ BEGIN
  PERFORM begin_write($JOBS_AREA);
  PERFORM file_failure((filing ->> 0)::bigint, filing ->> 1, (filing ->> 2)::bigint) FROM json_array_elements(_filings) AS filing
  WHERE state_of((filing ->> 0)::bigint) = 'failed' AND (SELECT true FROM failures WHERE key = (filing ->> 0)::bigint) IS NULL;
  RETURN reply(NULL);
END $$;

CREATE FUNCTION read_failure_tallies() $READS AS $$ BEGIN
  RETURN reply(json_build_array(
    ARRAY(
      SELECT json_build_array(name, jobs, (SELECT min(time) FROM failures WHERE number = own.number), last.time, last.key)
      FROM failure_groups AS own, LATERAL (
        SELECT time, key FROM failures WHERE number = own.number ORDER BY time DESC, key DESC LIMIT 1
      ) AS last
    ),
    (SELECT coalesce(sum(jobs), 0) FROM tally_parts WHERE state = 'failed')
  ));
END $$;

CREATE FUNCTION read_failed_keys(_name text, _offset bigint, _limit bigint) $READS AS $$ BEGIN
  RETURN reply(to_json(ARRAY(
    SELECT key FROM failures WHERE number = (SELECT number FROM failure_groups WHERE name = _name)
    ORDER BY time DESC, key DESC OFFSET _offset LIMIT _limit
  )));
END $$;
